"""Looks for a GPU. It stands outside `cuda`, which cannot be imported without one."""

from numba import config, cuda


def device_name() -> str:
    """Raises if there is none. The simulator claims to be available, so that is not asked."""
    if config.ENABLE_CUDASIM:
        return "cuda-simulator"
    cuda.current_context()
    return "cuda"
