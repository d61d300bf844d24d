"""Puts rows into groups, runs and bins, and reduces groups."""
