"""Elementwise arithmetic, with broadcasting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, INT64, DType, Shape, is_float, is_half

from ...resources.context import ExecContext
from .casts import contiguous
from .counts import Counts, count_at, counts
from .runtime import Array, Kernel, device_function, thread_number
from .tensor import AnyTensor, DeviceTensor, empty

# Each variant of the kernel binds its own function here.
_operate: Any = None


def apply_ufunc(
    ctx: ExecContext, ufunc: np.ufunc, operands: Sequence[AnyTensor], shape: Shape, dtype: DType
) -> DeviceTensor:
    # As in NumPy, halves are computed in float32 and rounded once.
    computed_as = FLOAT32 if is_half(dtype) else np.dtype(np.int8) if dtype == BOOL else dtype
    out = empty(ctx, shape, computed_as)
    if out.size:
        x, y = (contiguous(ctx, each, computed_as) for each in operands)
        # Unsigned integers wrap around just as signed ones do.
        arrays = [each.numbers if is_float(dtype) else each.flat for each in (x, y, out)]
        axes = _axes(shape, x.shape, y.shape)
        table = counts(np.array(axes, INT64))
        _KERNELS[ufunc](ctx, out.size, *arrays, table, len(axes), out.size)
    return contiguous(ctx, out, dtype)


def _axes(shape: Shape, *operands: Shape) -> list[list[int]]:
    """Gives each axis's size and its stride in each operand, last first, merged if possible."""
    axes, strides = [[1, 0, 0]], [1, 1]
    for back, size in enumerate(reversed(shape), 1):
        sizes = [each[-back] if back <= len(each) else 1 for each in operands]
        steps = [stride * (n > 1) for stride, n in zip(strides, sizes, strict=True)]
        strides = [stride * n for stride, n in zip(strides, sizes, strict=True)]
        if axes[-1][0] == 1:
            axes[-1] = [size, *steps]
        elif size == 1 or steps == [axes[-1][0] * step for step in axes[-1][1:]]:
            axes[-1][0] *= size
        else:
            axes.append([size, *steps])
    return axes


def _combine(x: Array, y: Array, out: Array, axes: Counts, rank: int, count: int) -> None:
    at = thread_number()
    if at >= count:
        return
    rest, in_x, in_y = at, 0, 0
    for axis in range(rank):
        place = rest
        if axis < rank - 1:
            rest //= count_at(axes, 3 * axis)
            place -= rest * count_at(axes, 3 * axis)
        in_x += place * count_at(axes, 3 * axis + 1)
        in_y += place * count_at(axes, 3 * axis + 2)
    out[at] = _operate(x[in_x], y[in_y])


_OPERATIONS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: lambda x, y: x + y,
    np.subtract: lambda x, y: x - y,
    np.multiply: lambda x, y: x * y,
    np.true_divide: lambda x, y: x / y,
}
_KERNELS = {
    ufunc: Kernel(_combine, variant=f"_{ufunc.__name__}", _operate=device_function(operation))
    for ufunc, operation in _OPERATIONS.items()
}
