"""Makes sure of gradual underflow, which the bounds and the scores' bits depend on.

A caller of `Embedded` may have set its thread to flush subnormal numbers to zero, as
`torch.set_flush_denormal` does, and every thread that it starts inherits that.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_SUBNORMAL = 5e-324
_LIBC = ctypes.CDLL(None)
# This is FE_DFL_ENV of <fenv.h>, and more bytes than any fenv_t has.
_DEFAULT = _LIBC._FE_DFL_ENV if sys.platform == "darwin" else ctypes.c_void_p(-1)
_ENVIRONMENT_BYTES = 128


def with_gradual_underflow(function: Callable[P, T]) -> Callable[P, T]:
    """On a thread that flushes, it runs in the default floating-point environment."""

    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if _SUBNORMAL + _SUBNORMAL:  # This is zero if either inputs or results are flushed.
            return function(*arguments, **options)
        _LIBC.fegetenv(saved := ctypes.create_string_buffer(_ENVIRONMENT_BYTES))
        try:
            _LIBC.fesetenv(_DEFAULT)
            return function(*arguments, **options)
        finally:
            _LIBC.fesetenv(saved)

    return call
