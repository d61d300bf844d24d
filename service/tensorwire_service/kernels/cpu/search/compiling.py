"""Two more ways to declare what a kernel calls, which keep the scan's compile time down.

Numba optimises a helper by itself, and then again inside each function that calls it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types

from ..simd.intrinsics import intrinsic

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def routine(function: F) -> F:
    """Declare a long function with several callers. It should start with `keep_small()`."""
    return cast(F, numba.njit(forceinline=False, no_cpython_wrapper=True, **_OPTIONS)(function))


def section(function: F) -> F:
    """Declare a long function that is only ever compiled as a part of its caller."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


@intrinsic
def keep_small(_: Any) -> Any:
    """Tell LLVM not to copy the calling function into its callers, nor to unroll its loops."""

    def emit(_context: Any, builder: Any, *_: Any) -> None:
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return types.void(), emit
