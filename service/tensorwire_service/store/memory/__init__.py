"""Copy-on-write buffers, and the count of the memory that they take."""
