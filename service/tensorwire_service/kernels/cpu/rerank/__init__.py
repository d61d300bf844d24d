"""Scores and orders each query's own few candidates."""
