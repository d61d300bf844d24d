"""Finds the k best entries of each fiber: by heaps, by a threshold or by sorting."""
