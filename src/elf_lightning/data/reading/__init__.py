"""Files, folders, tables and hub sets to records."""
