"""Sums, extremes and the other reductions of segments, and of bags of a table's rows."""
