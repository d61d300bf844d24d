"""Casts from float32 and int64 to the usual integers, checking the range in the same pass."""

import numpy as np

from tensorwire._core.dtypes import FLOAT32, INT64, DType, Tensor

from ...resources.work import Work
from .elementwise import contiguous
from .jit import Items, ItemsOut, kernel

_TARGETS = (np.dtype(np.int32), INT64)


def narrowed(work: Work, x: Tensor, dtype: DType) -> Tensor | None:
    """None for other dtypes, and if an entry is at or beyond an end of the range."""
    if x.dtype not in (FLOAT32, INT64) or dtype not in _TARGETS:
        return None
    held, numbers = work.budget.held, contiguous(work, x).ravel()
    out, fits = work.budget.empty((x.size,), dtype), []
    limit = np.array([2 ** (8 * dtype.itemsize - 1)], x.dtype)

    def task(start: int, stop: int) -> None:
        fits.append(_narrow(work, numbers[start:stop], limit, out[start:stop]))

    work.split(task, x.size, x.nbytes + out.nbytes)
    if all(fits):
        return out.reshape(x.shape)
    work.budget.release_to(held)
    return None


@kernel(warm=["float32 float32 int32", "float32 float32 int64", "int64 int64 int32"])
def _narrow(numbers: Items, limit: Items, out: ItemsOut) -> bool:
    low, high, fits = -limit[0], limit[0], True
    for i in range(len(numbers)):
        fits &= (numbers[i] > low) & (numbers[i] < high)
        out[i] = numbers[i]
    return fits
