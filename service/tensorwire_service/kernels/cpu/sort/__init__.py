"""Sorts by the total order, with NumPy's vectorised sort of packed integers."""
