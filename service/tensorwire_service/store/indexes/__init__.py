"""Builds, saves and updates the indexes of stored columns."""
