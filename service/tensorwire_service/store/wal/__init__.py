"""The write-ahead log (WAL) of a table with a key."""
