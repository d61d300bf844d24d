"""The kernels that keep an index up to date as its table changes."""
