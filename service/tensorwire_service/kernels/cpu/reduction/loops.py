"""What the loops that reduce segments share: their arguments, and the way down a tile's rows.

With one column, vectors run along a segment. Otherwise they lie across a tile of columns, whose
running results stay in the first-level cache while a few rows at a time are taken into them.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tensorwire._core.dtypes import INT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING, Tuning
from ...formula import Refused
from ...layout import NO_ROWS, EvenSegments, Pieces, Segments, cut, longest_of
from ..jit import Counts, CountsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST, SEGMENT_COST
from ..pointwise.deferred import Deferred
from ..pointwise.interpreter import interpret, prepare
from ..simd.addresses import address_of, start_of
from ..simd.calls import call_kernel
from ..simd.emitting import CACHE_LINE, I64, for_steps, is_set, least, prefetch_at
from ..simd.loops import Loop, call_loop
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
    """A loop's arguments. The first four differ from chunk to chunk."""

    # The chunk's columns start here in row 0, and its rows are `pitch` items apart.
    x: Any
    pitch: Any
    left: Any
    width: Any
    inner: Any
    # This is 0 if every segment has `length` rows.
    offsets: Any
    length: Any
    # Unless this is 0, the segments are runs of this list of rows, which ends at `last_listed`.
    listed: Any
    last_listed: Any
    ahead: Any
    out: Any
    # This is 0, or has an item for each result: an extreme's position, a product's exponent, or
    # the mean that deviations are taken from.
    beside: Any
    # These tell sums whether to divide by the length, and whether to round to x's dtype.
    divides: Any
    rounds: Any


def over_segments(body: Callable[[Any, Any, Reducing, Any], None]) -> Loop:
    """Makes a loop that emits body(context, builder, arguments, segment) over a chunk."""

    def emit(context: Any, builder: Any, address: Any, start: Any, stop: Any, *own: Any) -> None:
        shared = Memory(context, builder, address, INT64, 1)
        fields = (shared.item(I64(at)) for at in range(len(Reducing._fields) - len(own)))
        for_steps(builder, start, stop, 1, partial(body, context, builder, Reducing(*own, *fields)))

    return Loop(7, emit)


def pieces_of(ctx: ExecContext, segments: Segments | EvenSegments) -> Pieces | None:
    """The cuts follow from the shape alone, so that sums do not depend on the thread count."""
    longest = max(TUNING.reduce_piece_rows, TUNING.reduce_piece_items // (segments.inner or 1))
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
    matrix: Tensor | Deferred = segments.matrix
    inner, itemsize, widest = segments.inner, matrix.itemsize, TUNING.reduce_tile_columns
    offsets, length = (
        (NO_ROWS, segments.length) if isinstance(segments, EvenSegments) else (segments.offsets, 0)
    )
    ahead = max(min(_BYTES_AHEAD // (inner * itemsize), _MOST_ROWS_AHEAD), _ROWS_AHEAD)
    bounds = inner, len(offsets) and address_of(offsets), length
    runs = len(listed) and address_of(listed), len(listed) - 1, ahead
    results = address_of(out), len(beside) and address_of(beside), divides, rounds
    shared = np.array((*bounds, *runs, *results), INT64)
    arguments: tuple[Any, ...]
    if isinstance(matrix, Deferred):
        computing = matrix.formula, matrix.operands, matrix.computed_shape, itemsize
        prepared, addresses, steps = prepare(ctx, *computing)
        formula = prepared.program, addresses, steps
        longest = (length or longest_of(ctx, offsets)) * min(inner, widest) * itemsize
        tile_bytes, words = TUNING.deferred_tile_bytes, prepared.scratch_words
        sizes = offsets, length, itemsize, tile_bytes, words
        body, arguments = _reduce_formula, (interpret.address(ctx, ()), *formula, *sizes)
        scratch = (max(longest, tile_bytes) + CACHE_LINE) // 8 + words + 1, INT64
        ctx.budget.reserve(min(ctx.pool.threads, len(out) * -(-inner // widest)) * scratch[0] * 8)
        row_cost = prepared.cost / len(matrix) + inner * itemsize
    else:
        body, arguments, scratch = _reduce, (address_of(matrix), itemsize), None
        row_cost = 2 * inner * itemsize + ROW_COST if len(listed) else inner * itemsize
    segment_cost = out.itemsize * inner + SEGMENT_COST

    def cost_before(segment: int) -> float:
        rows = offsets.item(segment) if len(offsets) else segment * length
        return float(rows * row_cost + segment * segment_cost)

    if parallel_for(
        ctx,
        body,
        (loop, shared, *arguments),
        len(out),
        cost_before,
        columns=inner,
        width=widest,
        scratch=scratch,
        holding=(segments, listed, out, beside),
    ):
        raise Refused


@kernel(warm=["int64"])
def _reduce(
    loop: int, shared: Counts, x: int, itemsize: int, start: int, stop: int, left: int, right: int
) -> None:
    x += left * itemsize
    call_loop(loop, (start_of(shared), start, stop, x, shared[0], left, right - left))


@inline
def _first_row(offsets: Counts, length: int, segment: int) -> int:
    return offsets[segment] if len(offsets) else segment * length  # type: ignore[no-any-return]


@kernel(warm=["int64"])
def _reduce_formula(
    loop: int,
    shared: Counts,
    interpreter: int,
    program: Counts,
    addresses: Counts,
    steps: Counts,
    offsets: Counts,
    length: int,
    itemsize: int,
    tile_bytes: int,
    words: int,
    scratch: CountsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> int:
    """Computes a few whole segments into a tile, and reduces them there. Stops at a refusal."""
    inner, width = shared[0], right - left
    tile, row_bytes = (
        (start_of(scratch) + 8 * words + CACHE_LINE - 1) & -CACHE_LINE,
        width * itemsize,
    )
    while start < stop:
        top, most = _first_row(offsets, length, start), tile_bytes // row_bytes
        end = min(start + max(most // length, 1), stop) if length else start + 1
        while end < stop and _first_row(offsets, length, end + 1) - top <= most:
            end += 1
        bottom, origin = _first_row(offsets, length, end), tile - top * row_bytes
        rows = max(bottom - top, 1) if width == inner else 1
        for row in range(top, bottom, rows):
            first = row * inner + left
            target = origin + row * row_bytes - first * itemsize
            given = program, addresses, steps, target, 0, scratch, first, first + rows * width
            if outcome := call_kernel(interpreter, given):
                return outcome  # type: ignore[no-any-return]
        call_loop(loop, (start_of(shared), start, end, origin, width, left, width))
        start = end
    return 0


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
        self, context: Any, builder: Any, given: Reducing, segment: Any, dtype: DType
    ) -> None:
        self._context, self._builder, self._given = context, builder, given
        self._width = given.width
        self._x = Memory(context, builder, given.x, dtype, ACROSS_LANES)
        self.first, self.end = rows_of(context, builder, given, segment)
        # The tile's first result has this position.
        self.place = builder.add(builder.mul(segment, given.inner), given.left)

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
        start = builder.mul(builder.load(number), given.pitch)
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
