"""The shapes and dtypes of results, on which the backends and the ops' rules must agree."""

from itertools import accumulate, pairwise

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Shape, Tensor, is_float, promote

_UINT64 = np.dtype(np.uint64)


def sum_dtype(dtype: DType, mean: bool) -> DType:
    if is_float(dtype):
        return dtype
    return FLOAT64 if mean else _UINT64 if dtype.kind == "u" else INT64


def product_dtype(x: DType, y: DType) -> DType:
    """Narrow integers widen as their sums do, or a dot product of a few terms would wrap around."""
    dtype = promote([x, y])
    is_narrow = dtype.kind in "iu" and max(x.itemsize, y.itemsize) <= 2
    return sum_dtype(dtype, mean=False) if is_narrow else dtype


def product_shape(x: Shape, y: Shape) -> Shape:
    batch = np.broadcast_shapes(x[:-2], y[:-2]) if len(x) + len(y) > 4 else ()
    return (*batch, x[-2], y[-1])


def joined_layout(xs: list[Tensor], axis: int) -> tuple[Shape, DType, list[tuple[slice, ...]]]:
    """Gives the shape and dtype of a concatenation, and where each tensor goes in it."""
    bounds = list(accumulate((x.shape[axis] for x in xs), initial=0))
    shape = (*xs[0].shape[:axis], bounds[-1], *xs[0].shape[axis + 1 :])
    places = [(*[slice(None)] * axis, slice(*pair)) for pair in pairwise(bounds)]
    return shape, promote(x.dtype for x in xs), places
