"""Finds the groups of equal entries, and reduces rows by group."""
