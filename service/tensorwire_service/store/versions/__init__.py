"""Opens a table's versions and their columns, and publishes new generations."""
