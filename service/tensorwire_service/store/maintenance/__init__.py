"""Compaction and garbage collection."""
