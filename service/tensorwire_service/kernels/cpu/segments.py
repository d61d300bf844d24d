"""Cuts segments into tiles for the pool, and transposes them so that lanes are contiguous."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import offsets_of

from ...resources.work import Work
from ..layout import Segments, lengths_of
from .elementwise import flat_bits
from .jit import Counts, Items, ItemsOut, kernel

COLUMN_GROUP = 256
_TRANSPOSE_TILE = 32


def split_tiles(
    work: Work, task: Callable[[int, int, int, int], None], offsets: Tensor, inner: int, cost: int
) -> None:
    """Call task(first segment, end, first column, end), at `cost` an item."""
    count, groups = len(offsets) - 1, inner // COLUMN_GROUP
    if groups <= count:
        work.split_segments(lambda start, stop: task(start, stop, 0, inner), offsets, inner * cost)
        return

    def columns(start: int, stop: int) -> None:
        task(0, count, start * COLUMN_GROUP, inner if stop == groups else stop * COLUMN_GROUP)

    work.split(columns, groups, (int(offsets[-1]) + count) * inner * cost)


def lane_offsets(work: Work, offsets: Tensor, inner: int) -> Tensor:
    if inner == 1:
        return offsets
    work.budget.reserve(16 * inner * len(offsets), "an index of the lanes")
    return offsets_of(lengths_of(work, offsets).repeat(inner))


def to_lanes(work: Work, segments: Segments) -> Segments:
    """The same data with each lane contiguous, as segments of one column."""
    if segments.inner == 1:
        return segments
    lanes = _transposed(work, segments.matrix, segments.offsets, segments.inner, back=False)
    return Segments(lanes.reshape(-1, 1), lane_offsets(work, segments.offsets, segments.inner))


def from_lanes(work: Work, lanes: Tensor, offsets: Tensor, inner: int) -> Tensor:
    """The inverse of `to_lanes`, as a matrix."""
    rows = lanes if inner == 1 else _transposed(work, lanes, offsets, inner, back=True)
    return rows.reshape(int(offsets[-1]), inner)


def _transposed(work: Work, x: Tensor, offsets: Tensor, inner: int, back: bool) -> Tensor:
    out = work.budget.empty((x.size,), x.dtype)
    source, target = flat_bits(work, x), flat_bits(work, out)

    def task(*tile: int) -> None:
        _transpose(work, source, offsets, inner, back, target, *tile)

    split_tiles(work, task, offsets, inner, 16)
    return out


@kernel()
def _transpose(
    source: Items,
    offsets: Counts,
    inner: int,
    back: bool,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    for segment in range(start, stop):
        base, length = offsets[segment] * inner, offsets[segment + 1] - offsets[segment]
        # Lines of the source become columns of the output.
        lines, width = (inner, length) if back else (length, inner)
        first_line, last_line = (left, right) if back else (0, length)
        first, last = (0, length) if back else (left, right)
        for top in range(first_line, last_line, _TRANSPOSE_TILE):
            count = min(_TRANSPOSE_TILE, last_line - top)
            for column in range(first, last):
                run = out[base + column * lines + top :]
                at = base + top * width + column
                for line in range(count):
                    run[line] = source[np.uint64(at + line * width)]
