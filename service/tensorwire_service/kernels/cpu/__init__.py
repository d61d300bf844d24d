"""CPU kernels: serial Numba loops, and the drivers that split them over the pool."""
