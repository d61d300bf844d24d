"""Finds each lane's greatest or least entry and its first position. NaN wins both."""

from functools import partial

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.work import Work
from ..layout import NO_ROWS, Segments, cut
from ..ordering import LOWEST, Order, order_of
from .blocks import BLOCK, scratch
from .chunks import ROW_COST, SEGMENT_COST, split_rows, split_tiles, split_uneven
from .elementwise import flat_bits
from .intrinsics import fill_items, item_bytes, prefetch_ahead, trailing_zeros
from .jit import Counts, CountsOut, Items, ItemsOut, kernel
from .order import highest_key, keep_higher, keys_reaching
from .sweeps import SWEEP_COLUMNS, Sweep, rows_at_once

PIECE_ITEMS = 1 << 18
PIECE_ROWS = 1 << 10
_INT32 = np.dtype(np.int32)


def piece_rows(inner: int) -> int:
    """It follows from the shape alone, so that sums do not depend on the thread count."""
    return max(PIECE_ROWS, PIECE_ITEMS // inner)


def item_cost(segments: Segments, rows: Tensor) -> float:
    """Of reducing an item, in a row that may have to be found by its position."""
    return 2 * segments.matrix.itemsize + (ROW_COST / segments.inner if len(rows) else 0)


def extremes(
    work: Work, segments: Segments, largest: bool, rows: Tensor = NO_ROWS
) -> tuple[Tensor, Tensor]:
    """With `rows`, the segments are runs of that list of rows, and not of the matrix itself."""
    pieces = cut(work, segments.offsets, piece_rows(segments.inner or 1))
    if pieces is None:
        return _extremes(work, segments, largest, rows)
    bests, places = _extremes(work, Segments(segments.matrix, pieces.offsets), largest, rows)
    values, winners = _extremes(work, Segments(bests, pieces.groups), largest, NO_ROWS)

    def place_winners(start: int, stop: int, left: int, right: int) -> None:
        tile = winners[start:stop, left:right]
        # An empty segment's winner is unset.
        piece = (tile + pieces.groups[start:stop, None]).clip(0, len(places) - 1)
        tile[...] = np.take_along_axis(places[:, left:right], piece, 0) + pieces.shifts[piece]

    split_rows(work, place_winners, segments.batch, segments.inner, winners.size * ROW_COST)
    return values, winners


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
        size = matrix.itemsize
        split_uneven(work, task, len(values), lambda n: offsets.item(n) * size + n * SEGMENT_COST)
    else:
        split_tiles(work, sweep, offsets, inner, item_cost(segments, rows))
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
                if key == order.nan_key:  # Nothing beats a NaN.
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
                    sweep = Sweep(
                        first=at,
                        end=min(at + step, end),
                        ahead=step,
                        inner=inner,
                        column=column + block,
                        columns_left=width - block,
                    )
                    keep_higher(bits, rows, sweep, order, keys[block:], steps[block:], first)
            value, place = values[segment * inner + column :], places[segment * inner + column :]
            for j in range(width):
                row = rows[first + steps[j]] if len(rows) else first + steps[j]
                value[j], place[j] = bits[row * inner + column + j], steps[j]
