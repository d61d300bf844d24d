"""NumPy's functions that make an array: those named `_like`, and those that take `like=`."""

from typing import Any

import numpy as np

from .. import ops
from .support import DTypeOf, at_least, cast, implements, sizes


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return ops.broadcast_to(cast(fill_value, dtype), sizes(shape))


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 0.0, dtype)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 1.0, dtype)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = cast(fill_value, DTypeOf(a) if dtype is None else dtype)
    return ops.where(np.True_, fill, ops.isnan(a))  # This takes the shape of `a`, ragged too.


implements(np.zeros_like)(lambda a, dtype=None: full_like(a, 0, dtype))
implements(np.ones_like)(lambda a, dtype=None: full_like(a, 1, dtype))


@implements(np.asarray, np.array)
def asarray(a: Any, dtype: Any = None) -> Any:
    return cast(at_least(a, 0), dtype)


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    return cast(ops.arange(start, stop, step), dtype)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Any:
    return cast(ops.arange(N)[:, None] + k == ops.arange(N if M is None else M), dtype or float)


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    span = ops.ensure_rank(ops.multiply(stop, 1.0) - start, rank=0)
    intervals = ops.cast_like(ops.maximum(num - 1 if endpoint else num, 1), span)
    steps = ops.cast_like(ops.arange(num), span)
    points = steps * (span / intervals) + start
    return ops.where(steps == intervals, stop, points)
