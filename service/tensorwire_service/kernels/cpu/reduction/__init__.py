"""Sums, means and extremes of segments, and of bags of a table's rows."""
