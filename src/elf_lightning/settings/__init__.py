"""Settings: stacked from YAML files and flags as plain mappings, and then parsed once into typed objects."""
