"""Finds integers among others that lie close together, by a mark for each number in their range."""

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor

from ....resources.context import ExecContext
from ..jit import Counts, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..pointwise.drivers import contiguous
from ..reduction.extent import extent

# So many marks stay in a CPU's second-level cache.
_MOST_MARKS = 1 << 19
# Clearing so many marks takes less time than hashing one number.
_MARKS_A_NUMBER = 64
_LOOK_COST = 16
_UINT8 = np.dtype(np.uint8)


def among_close(ctx: ExecContext, x: Tensor, values: Tensor) -> Tensor | None:
    """Tells which entries of a flat x are among the values. Gives None if marks do not suit."""
    if not (values.size and x.dtype.kind == "i" and values.dtype.kind == "i"):
        return None
    low, high = extent(ctx, values)
    if high - low >= min(_MARKS_A_NUMBER * (x.size + values.size), _MOST_MARKS):
        return None
    # The last mark stands for every number outside the range.
    marks = ctx.budget.empty((high - low + 2,), _UINT8)
    marks.fill(0)
    numbers = contiguous(ctx, values, INT64).reshape(-1)
    parallel_for(ctx, _mark, (numbers, low, marks), len(numbers), _LOOK_COST * len(numbers))
    out = ctx.budget.empty(x.shape, _UINT8)
    parallel_for(ctx, _look_up, (x, low, marks, out), len(x), _LOOK_COST * len(x))
    return out.view(BOOL)


@kernel(warm=["uint8"])
def _mark(numbers: Counts, low: int, marks: ItemsOut, start: int, stop: int) -> None:
    for number in numbers[start:stop]:
        marks[np.uint64(number - low)] = 1


@kernel(warm=["int64 uint8 uint8"])
def _look_up(x: Items, low: int, marks: Items, out: ItemsOut, start: int, stop: int) -> None:
    outside = np.uint64(len(marks) - 1)
    for i in range(start, stop):
        at = np.uint64(i)
        out[at] = marks[min(np.uint64(x[at]) - np.uint64(low), outside)]
