"""Loops over checked arrays. Nothing here validates what a caller sent."""
