"""Cuts NumPy's work into chunks. A call of NumPy cannot be stopped, so none may be long.

`ctx.split` cuts a range evenly, and checks the deadline before each chunk. These build on it,
for work that is uneven, or of which one row could be too much.
"""

from bisect import bisect_left
from collections.abc import Callable
from math import ceil
from mmap import PAGESIZE
from typing import Any

from tensorwire._core.dtypes import Shape, Tensor

from ....resources.context import ExecContext, Task
from ....resources.tuning import TUNING
from ..jit import Counts, inline

# Each segment costs a read of its offsets, and the start of its loop.
SEGMENT_COST = 16
# A row that is found by its position costs a cache miss.
ROW_COST = 32
_ENOUGH_SLABS = 16


def split_slabs(ctx: ExecContext, task: Callable[[Any], None], shape: Shape, cost: float) -> None:
    """Call task(index) so as to cover an array: with `...`, or with a slice for each axis."""
    if shape and ctx.is_worth_splitting(cost):
        _cut_slab(ctx, task, (slice(None),) * len(shape), shape, cost)
    else:
        ctx.time_slice.spend(cost)
        task(...)


def _cut_slab(
    ctx: ExecContext,
    task: Callable[[Any], None],
    index: tuple[slice, ...],
    shape: Shape,
    cost: float,
) -> None:
    long_enough = (axis for axis, size in enumerate(shape) if size >= _ENOUGH_SLABS)
    axis = next(long_enough, shape.index(max(shape)))
    thinnest, thinnest_cost = (*shape[:axis], 1, *shape[axis + 1 :]), cost / shape[axis]

    def slab(start: int, stop: int) -> None:
        task((*index[:axis], slice(start, stop), *index[axis + 1 :]))

    def cut_further(start: int, stop: int) -> None:
        for at in range(start, stop):
            thin = (*index[:axis], slice(at, at + 1), *index[axis + 1 :])
            _cut_slab(ctx, task, thin, thinnest, thinnest_cost)

    is_too_thick = thinnest_cost > TUNING.max_chunk_cost and max(thinnest) > 1
    ctx.split(cut_further if is_too_thick else slab, shape[axis], cost)


def split_uneven(
    ctx: ExecContext, task: Task, count: int, cost_before: Callable[[int], float]
) -> None:
    """Does `ctx.split`, where the first n of the `count` items cost `cost_before(n)` in all."""
    cost = ceil(cost_before(count))
    if count and not ctx.is_worth_splitting(cost):
        ctx.time_slice.spend(cost)
        task(0, count)
        return

    def chunk(least: float, most: float) -> None:
        start, stop = (bisect_left(range(count), each, key=cost_before) for each in (least, most))
        if most == cost:  # The last things may cost nothing.
            stop = count
        if start < stop:
            task(start, stop)

    ctx.split(chunk, cost, cost)


def touch_pages(ctx: ExecContext, out: Tensor) -> None:
    """Faults in a fresh, contiguous result that each chunk will write all over.

    A first write makes the system clear a page, of up to 2 MiB. One chunk could pay for them all.
    """
    if out.nbytes > TUNING.fresh_bytes:
        firsts = out.ravel()[:: PAGESIZE // out.itemsize]
        ctx.split(lambda start, stop: firsts[start:stop].fill(0), len(firsts), out.nbytes)


@inline
def segment_at(offsets: Counts, row: int) -> int:
    """Finds the segment that holds a row, for a chunk that may start in the middle of one."""
    segment, above = 0, len(offsets) - 1
    while above - segment > 1:
        middle = (segment + above) // 2
        segment, above = (middle, above) if offsets[middle] <= row else (segment, middle)
    return segment
