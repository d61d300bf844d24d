"""Vector code and raw memory access, which Numba lacks. LLVM lowers both for any CPU."""
