"""Shares a loop among threads.

`regions.parallel_for` shares a kernel, with no Python between its chunks. `split` calls Python for
each chunk, so it is only for work that needs BLAS or NumPy there.
"""
