"""What the loops that reduce segments share: their arguments, and the way down a tile's rows.

With one column, vectors run along a segment. Otherwise they lie across a tile of columns, whose
running results stay in the first-level cache while a few rows at a time are taken into them.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tensorwire._core.dtypes import INT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING, Tuning
from ...layout import NO_ROWS, EvenSegments, Pieces, Segments, cut
from ..parallel.regions import run_loop
from ..parallel.split import ROW_COST, SEGMENT_COST
from ..simd.addresses import address_of
from ..simd.emitting import CACHE_LINE, I64, for_steps, is_set, least, prefetch_at
from ..simd.memory import Memory
from ..simd.vectors import Vector

_WIDEST_TILE = Tuning().reduce_tile_columns
ACROSS_LANES = 16
_ROWS_AT_ONCE = 4
# Listed rows are prefetched at least so many rows ahead, and narrow ones so many bytes ahead.
_ROWS_AHEAD, _BYTES_AHEAD, _MOST_ROWS_AHEAD = 8, 4096, 48
# Hardware prefetchers stop at each page's end.
_SCAN_DISTANCE = 4096


class Reducing(NamedTuple):
    """A loop's arguments."""

    x: Any
    inner: Any
    # This is 0 if every segment has `length` rows.
    offsets: Any
    length: Any
    # Unless this is 0, the segments are runs of this list of rows, which ends at `last_listed`.
    listed: Any
    last_listed: Any
    ahead: Any
    tile_width: Any
    tiles: Any
    out: Any
    # This is 0, or has an item for each result: an extreme's position, a product's exponent, or
    # the mean that deviations are taken from.
    beside: Any
    # These tell sums whether to divide by the length, and whether to round to x's dtype.
    divides: Any
    rounds: Any


def piece_rows(inner: int) -> int:
    """The size follows from the shape alone, so that sums do not depend on the thread count."""
    return max(TUNING.reduce_piece_rows, TUNING.reduce_piece_items // inner)


def pieces_of(ctx: ExecContext, segments: Segments | EvenSegments) -> Pieces | None:
    longest = piece_rows(segments.inner or 1)
    if isinstance(segments, Segments):
        return cut(ctx, segments.offsets, longest)
    if segments.length <= longest or not segments.batch:
        return None
    shifts = np.arange(0, segments.length, longest)
    ctx.budget.reserve(3 * shifts.nbytes * segments.batch)
    starts = np.arange(segments.batch + 1)[:, None] * segments.length + shifts
    count = segments.batch * len(shifts)
    all_shifts = (starts - starts[:, :1]).ravel()[:count]
    return Pieces(starts.ravel()[: count + 1], np.arange(0, count + 1, len(shifts)), all_shifts)


def loop_for(
    loops: Mapping[str, int], segments: Segments | EvenSegments, listed: Tensor = NO_ROWS
) -> int:
    return loops["across" if segments.inner > 1 or len(listed) else "along"]


def reduce_by(
    ctx: ExecContext,
    loop: int,
    segments: Segments | EvenSegments,
    listed: Tensor,
    out: Tensor,
    beside: Tensor = NO_ROWS,
    *,
    divides: bool = False,
    rounds: bool = False,
) -> None:
    """The matrix is contiguous. `listed` is empty, unless the segments are runs of it."""
    matrix, inner = segments.matrix, segments.inner
    tiles, row_bytes = -(-inner // TUNING.reduce_tile_columns), inner * matrix.itemsize
    row_cost = 2 * row_bytes + ROW_COST if len(listed) else row_bytes
    segment_cost = out.itemsize * inner + SEGMENT_COST
    cost_before: Callable[[int], float] | None = None
    if isinstance(segments, EvenSegments):
        bounds = 0, segments.length
        rows = segments.batch * segments.length
    else:
        offsets = segments.offsets
        bounds, rows = (address_of(offsets), 0), offsets.item(-1)

        def cost_before(unit: int) -> float:
            segment, tile = divmod(unit, tiles)
            first, end = offsets.item(segment), offsets.item(segment + bool(tile))
            return float((first + (end - first) * tile / tiles) * row_cost + segment * segment_cost)

    ahead = max(min(_BYTES_AHEAD // row_bytes, _MOST_ROWS_AHEAD), _ROWS_AHEAD)
    runs = len(listed) and address_of(listed), len(listed) - 1, ahead
    results = address_of(out), len(beside) and address_of(beside), divides, rounds
    arguments = (
        address_of(matrix),
        inner,
        *bounds,
        *runs,
        TUNING.reduce_tile_columns,
        tiles,
        *results,
    )
    cost, arrays = rows * row_cost + len(out) * segment_cost, (segments, listed, out, beside)
    run_loop(ctx, loop, len(out) * tiles, cost, arrays, arguments, cost_before)


def rows_of(context: Any, builder: Any, given: Reducing, segment: Any) -> tuple[Any, Any]:
    """Gives the rows at which a segment starts and ends."""
    first = builder.mul(segment, given.length)
    cells = [cgutils.alloca_once(builder, I64) for _ in range(2)]
    for cell, bound in zip(cells, (first, builder.add(first, given.length)), strict=True):
        builder.store(bound, cell)
    with builder.if_then(is_set(builder, given.offsets)):
        offsets = Memory(context, builder, given.offsets, INT64, 1)
        for step, cell in enumerate(cells):
            builder.store(offsets.item(builder.add(segment, I64(step))), cell)
    return builder.load(cells[0]), builder.load(cells[1])


def fetch_ahead(x: Memory, at: Any) -> None:
    """Prefetches for a long scan that is reading the vector at `at`."""
    builder = x.builder
    first = builder.bitcast(x.pointer(at), cgutils.voidptr_t)
    for line in range(0, x.lanes * x.dtype.itemsize, CACHE_LINE):
        prefetch_at(builder, builder.gep(first, [I64(_SCAN_DISTANCE + line)]))


class Columns(NamedTuple):
    """A vector across a tile."""

    # Its running results start here in the tile's scratch.
    slot: Any
    first: Any
    # This is None for a whole vector.
    width: Any


class Tile:
    """Some columns of one segment."""

    def __init__(
        self, context: Any, builder: Any, given: Reducing, unit: Any, dtype: DType
    ) -> None:
        self._context, self._builder, self._given = context, builder, given
        segment = builder.udiv(unit, given.tiles)
        self._column = builder.mul(builder.urem(unit, given.tiles), given.tile_width)
        self._width = least(builder, given.tile_width, builder.sub(given.inner, self._column))
        self._x = Memory(context, builder, given.x, dtype, ACROSS_LANES)
        self.first, self.end = rows_of(context, builder, given, segment)
        # The tile's first result has this position.
        self.place = builder.add(builder.mul(segment, given.inner), self._column)

    def scratch(self, dtype: DType) -> Memory:
        """Allocates an item for each column, with room for whole vectors."""
        size = _WIDEST_TILE * dtype.itemsize
        room = cgutils.alloca_once(self._builder, ir.IntType(8), size)
        room.align = CACHE_LINE
        address = self._builder.ptrtoint(room, I64)
        return Memory(self._context, self._builder, address, dtype, ACROSS_LANES)

    def for_columns(self, body: Callable[[Columns], None]) -> None:
        """The last vector overlaps the one before, which is quicker than masking it."""
        builder = self._builder
        last = builder.sub(self._width, I64(ACROSS_LANES))

        def whole(slot: Any) -> None:
            body(Columns(slot, least(builder, slot, last), None))

        with builder.if_else(builder.icmp_signed("<", last, I64(0))) as (narrow, wide):
            with narrow:
                body(Columns(I64(0), I64(0), self._width))
            with wide:
                for_steps(builder, I64(0), self._width, ACROSS_LANES, whole)

    def row(self, position: Any) -> Memory:
        builder, given = self._builder, self._given
        number = cgutils.alloca_once(builder, I64)
        builder.store(position, number)
        with builder.if_then(is_set(builder, given.listed)):
            listed = Memory(self._context, builder, given.listed, INT64, 1)
            builder.store(listed.item(least(builder, position, given.last_listed)), number)
        start = builder.add(builder.mul(builder.load(number), given.inner), self._column)
        return self._x._replace(address=builder.ptrtoint(self._x.pointer(start), I64))

    def for_bands(self, first: Any, body: Callable[[Any, list[Vector], Any], None]) -> None:
        """Emit body(position, entries, slot) for each few rows and each vector across."""
        builder = self._builder

        def band(size: int, top: Any) -> None:
            positions = [builder.add(top, I64(step)) for step in range(size)]
            rows = [self.row(each) for each in positions]
            later = [self.row(builder.add(each, self._given.ahead)) for each in positions]

            def fetch(column: Any) -> None:
                for each in later:
                    for item in range(0, ACROSS_LANES, CACHE_LINE // self._x.dtype.itemsize):
                        prefetch_at(builder, each.pointer(builder.add(column, I64(item))))

            def across(columns: Columns) -> None:
                fetch(columns.first)
                body(top, [row.load(columns.first, columns.width) for row in rows], columns.slot)

            self.for_columns(across)
            for each in later:  # A row that starts within a line ends in one more.
                prefetch_at(builder, each.pointer(builder.sub(self._width, I64(1))))

        spare = builder.and_(builder.sub(self.end, first), I64(_ROWS_AT_ONCE - 1))
        last = builder.sub(self.end, spare)
        for_steps(builder, first, last, _ROWS_AT_ONCE, lambda top: band(_ROWS_AT_ONCE, top))
        for_steps(builder, last, self.end, 1, lambda top: band(1, top))
