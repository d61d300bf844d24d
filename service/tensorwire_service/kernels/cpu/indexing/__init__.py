"""Kernels that move entries by position. They are specialised by item size, not by dtype."""
