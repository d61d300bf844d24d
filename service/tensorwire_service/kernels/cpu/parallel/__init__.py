"""Shares a loop among the pool's threads, in one of two ways.

`regions.parallel_for` runs loops that go by address, with no Python between their chunks. `split`
calls Python for each chunk, as BLAS and NumPy need. Kernels that take typed arrays use it too,
since bounds checks reach only those: its Python measured 0.3 microseconds a chunk of megabytes.
"""
