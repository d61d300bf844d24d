"""Finds each lane's greatest or least entry and its first position. NaN wins both."""

from functools import partial

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.work import Work
from ..layout import NO_ROWS, Segments, cut
from .blocks import BLOCK, scratch
from .elementwise import flat_bits
from .intrinsics import fill_items, item_bytes, prefetch_ahead, trailing_zeros
from .jit import Counts, CountsOut, Items, ItemsOut, Order, kernel
from .order import LOWEST, highest_key, keep_higher, keys_reaching, order_of
from .segments import split_tiles
from .sweeps import SWEEP_COLUMNS, rows_at_once

PIECE_ITEMS = 1 << 18
PIECE_ROWS = 1 << 10
_INT32 = np.dtype(np.int32)


def piece_rows(inner: int) -> int:
    """It follows from the shape alone, so that sums do not depend on the thread count."""
    return max(PIECE_ROWS, PIECE_ITEMS // inner)


def extremes(
    work: Work, segments: Segments, largest: bool, rows: Tensor = NO_ROWS
) -> tuple[Tensor, Tensor]:
    """Values and positions, each (segments, inner); an empty segment's are left unset.

    With `rows`, the segments are runs of that list of rows, and not of the matrix itself.
    """
    pieces = cut(work, segments.offsets, piece_rows(segments.inner or 1))
    if pieces is None:
        return _extremes(work, segments, largest, rows)
    bests, places = _extremes(work, Segments(segments.matrix, pieces.offsets), largest, rows)
    places += pieces.shifts[:, None]
    values, winners = _extremes(work, Segments(bests, pieces.groups), largest, NO_ROWS)
    winners += pieces.groups[:-1, None]
    return values, np.take_along_axis(places, winners.clip(0, len(places) - 1), 0)


def _extremes(work: Work, segments: Segments, largest: bool, rows: Tensor) -> tuple[Tensor, Tensor]:
    matrix, offsets = segments
    inner = segments.inner
    values = work.budget.empty((segments.batch, inner), matrix.dtype)
    places = work.budget.empty(values.shape, INT64)
    if not values.size or not offsets.item(-1):
        return values, places
    bits, order = flat_bits(work, matrix), order_of(matrix.dtype, not largest, nan_wins=True)
    outputs = (flat_bits(work, values), places.ravel())

    def sweep(*tile: int) -> None:
        bests = [scratch(min(inner, SWEEP_COLUMNS), dtype) for dtype in (bits.dtype, _INT32)]
        _sweep_rows(work, bits, inner, rows, offsets, order, *bests, *outputs, *tile)

    if inner == 1 and not len(rows):
        task = partial(_scan_lanes, work, bits, offsets, order, *outputs)
        work.split_segments(task, offsets, matrix.itemsize)
    else:
        split_tiles(work, sweep, offsets, inner, 2 * matrix.itemsize)
    return values, places


@kernel()
def _scan_lanes(
    bits: Items,
    offsets: Counts,
    order: Order,
    values: ItemsOut,
    places: CountsOut,
    start: int,
    stop: int,
) -> None:
    for i in range(start, stop):
        lane = bits[offsets[i] : offsets[i + 1]]
        if len(lane) == 0:
            continue
        best, best_block = LOWEST, 0
        for block in range(0, len(lane), BLOCK):
            prefetch_ahead(lane, block, BLOCK)
            key = highest_key(lane, block, order)
            if key > best:
                best, best_block = key, block
                if key == order[3]:  # Nothing beats a NaN.
                    break
        place = best_block + trailing_zeros(keys_reaching(lane, best_block, order, best))
        values[i], places[i] = lane[place], place


@kernel(warm=["int32", "int64 int64 int32 int64"])
def _sweep_rows(
    bits: Items,
    inner: int,
    rows: Counts,
    offsets: Counts,
    order: Order,
    keys: ItemsOut,
    steps: ItemsOut,
    values: ItemsOut,
    places: CountsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    for segment in range(start, stop):
        first, end = offsets[segment], offsets[segment + 1]
        for column in range(left, right if end > first else left, len(keys)):
            width = min(len(keys), right - column)
            fill_items(keys, 0, width, -1 << (8 * item_bytes(keys) - 1))
            fill_items(steps, 0, width, 0)
            step = rows_at_once(width)
            for at in range(first, end, step):
                for block in range(0, width, BLOCK):
                    extent = (at, min(at + step, end), step, inner, column + block, width - block)
                    keep_higher(bits, rows, extent, order, keys[block:], steps[block:], first)
            value, place = values[segment * inner + column :], places[segment * inner + column :]
            for j in range(width):
                row = rows[first + steps[j]] if len(rows) else first + steps[j]
                value[j], place[j] = bits[row * inner + column + j], steps[j]
