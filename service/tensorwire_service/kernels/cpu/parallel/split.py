"""Cuts a driver's work into chunks. A kernel cannot be stopped, so no call of one may be long.

`ctx.split` cuts a range evenly, and checks the deadline before each chunk. These build on it,
for work that is uneven, or of which one row or one segment could be too much.
"""

from bisect import bisect_left
from collections.abc import Callable
from math import ceil
from mmap import PAGESIZE
from typing import Any, TypeAlias

from tensorwire._core.dtypes import Shape, Tensor

from ....resources.context import ExecContext, Task
from ....resources.tuning import TUNING
from ..jit import Counts, inline

# A task takes the first row or segment, their end, the first column, and their end.
TileTask: TypeAlias = Callable[[int, int, int, int], None]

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


def split_rows(
    ctx: ExecContext, task: TileTask, rows: int, inner: int, cost: float, band: int = 1
) -> None:
    """Cover a matrix with whole bands of `band` rows or, if those are wide, with parts of one."""
    if rows and not ctx.is_worth_splitting(cost):
        ctx.time_slice.spend(cost)
        task(0, rows, 0, inner)
        return
    band = min(band, rows) or 1
    width = max(TUNING.max_band_items // band, 1)
    if inner <= width:
        bands = -(-rows // band)
        ctx.split(lambda a, b: task(a * band, min(b * band, rows), 0, inner), bands, cost)
        return
    across = -(-inner // width)

    def tiles(start: int, stop: int) -> None:
        for down, along in (divmod(tile, across) for tile in range(start, stop)):
            top, left = down * band, along * width
            task(top, min(top + band, rows), left, min(left + width, inner))

    ctx.split(tiles, -(-rows // band) * across, cost)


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


def split_tiles(
    ctx: ExecContext, task: TileTask, offsets: Tensor, inner: int, item_cost: float
) -> None:
    """Cover segments and their columns. A segment is never cut short, so `cut` long ones first."""
    count, groups = len(offsets) - 1, inner // TUNING.column_group

    def cost_before(segment: int) -> float:
        # Each segment has a row of results, even an empty one.
        rows: int = offsets.item(segment) + segment
        return rows * inner * item_cost + segment * SEGMENT_COST

    if not ctx.is_worth_splitting(cost := cost_before(count)):
        split_rows(ctx, task, count, inner, cost)
        return

    def by_columns(start: int, stop: int) -> None:
        def columns(first: int, end: int) -> None:
            task(
                start,
                stop,
                first * TUNING.column_group,
                inner if end == groups else end * TUNING.column_group,
            )

        ctx.split(columns, groups, cost_before(stop) - cost_before(start))

    def by_segments(start: int, stop: int) -> None:
        if groups > 1 and cost_before(stop) - cost_before(start) > TUNING.max_chunk_cost:
            by_columns(start, stop)
        else:
            task(start, stop, 0, inner)

    if groups > count and cost <= groups * TUNING.max_chunk_cost:
        by_columns(0, count)
    else:
        split_uneven(ctx, by_segments, count, cost_before)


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
