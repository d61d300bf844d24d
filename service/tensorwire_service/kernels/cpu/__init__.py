"""CPU kernels: serial Numba loops, and the drivers that split them over the pool.

`jit`, `simd/` and `parallel/` serve all. Each other folder is one family of kernels.
"""
