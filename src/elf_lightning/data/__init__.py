"""Files and hub sets to rows of tokens, the order of those rows, and the DataModules."""
