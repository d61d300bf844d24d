"""Runs a reducing loop over segments: of a matrix, of listed rows, or of a deferred formula."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...formula import Refused
from ...layout import NO_ROWS, EvenSegments, Pieces, Segments, cut, longest_of
from ...ordering import NOWHERE
from ..jit import Counts, CountsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST, SEGMENT_COST
from ..pointwise.deferred import Deferred
from ..pointwise.interpreter import interpret, prepare
from ..pointwise.loops import GRAIN
from ..simd.addresses import address_of, on_stack, start_of, word_array
from ..simd.calls import call_kernel
from ..simd.emitting import CACHE_LINE
from ..simd.loops import call_loop
from .loops import ROWS_AT_ONCE, STATE_BYTES

# Listed rows are prefetched at least so many rows ahead, and narrow ones so many bytes ahead.
_ROWS_AHEAD, _BYTES_AHEAD, _MOST_ROWS_AHEAD = 8, 4096, 48
# Hardware prefetchers stop at each page's end.
_SCAN_DISTANCE = 4096
# The cuts into so few pieces are cached, since making them would be much of a short call.
_MOST_PIECES_KEPT = 512


def pieces_of(ctx: ExecContext, segments: Segments | EvenSegments) -> Pieces | None:
    """The cuts follow from the shape alone, so that sums do not depend on the thread count."""
    longest = max(TUNING.reduce_piece_rows, TUNING.reduce_piece_items // (segments.inner or 1))
    if isinstance(segments, Segments):
        return cut(ctx, segments.offsets, longest)
    if segments.length <= longest or not segments.batch:
        return None
    count = segments.batch * -(-segments.length // longest)
    ctx.budget.reserve(3 * INT64.itemsize * count)
    make = _few_even_pieces if count <= _MOST_PIECES_KEPT else _even_pieces
    return make(segments.batch, segments.length, longest)


def _even_pieces(batch: int, length: int, longest: int) -> Pieces:
    shifts = np.arange(0, length, longest)
    starts, count = np.arange(batch + 1)[:, None] * length + shifts, batch * len(shifts)
    all_shifts = (starts - starts[:, :1]).ravel()[:count]
    return Pieces(starts.ravel()[: count + 1], np.arange(0, count + 1, len(shifts)), all_shifts)


_few_even_pieces = lru_cache(64)(_even_pieces)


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
    divisor: int = 0,
    rounds: bool = False,
    is_one_fiber: bool = False,
) -> None:
    """The matrix is contiguous. `listed` is empty, unless the segments are runs of it.

    `is_one_fiber` says that they are the pieces of one fiber, of which one may settle the result.
    """
    matrix: Tensor | Deferred = segments.matrix
    inner, itemsize, widest = segments.inner, matrix.itemsize, TUNING.reduce_tile_columns
    offsets, length = (
        (NO_ROWS, segments.length) if isinstance(segments, EvenSegments) else (segments.offsets, 0)
    )
    row_bytes, is_along = inner * itemsize, inner == 1 and not len(listed)
    arguments: tuple[Any, ...]
    if isinstance(matrix, Deferred):
        computing = matrix.formula, matrix.operands, matrix.computed_shape, itemsize
        prepared, addresses, steps = prepare(ctx, *computing)
        formula = interpret.address(ctx, ()), prepared.program, addresses, steps, matrix.size
        tile_bytes, words = TUNING.deferred_tile_bytes, prepared.scratch_words
        sizes = offsets, length, itemsize, tile_bytes, words
        body, arguments, ahead = _reduce_formula, (*formula, _source_of(matrix), *sizes), 0
        items = ROWS_AT_ONCE * (min(inner, widest) + GRAIN)
        if is_along:
            items = length or longest_of(ctx, offsets)
        room = max(items * itemsize, tile_bytes) + GRAIN * itemsize + CACHE_LINE
        scratch = words + room // 8 + 1, INT64
        ctx.budget.reserve(min(ctx.pool.threads, out.size) * scratch[0] * 8)
        row_cost = prepared.cost / len(matrix) + row_bytes
    else:
        ahead = max(min(_BYTES_AHEAD // row_bytes, _MOST_ROWS_AHEAD), _ROWS_AHEAD)
        body, arguments = _reduce, (address_of(matrix), itemsize, _SCAN_DISTANCE * is_along)
        scratch, row_cost = None, 2 * row_bytes + ROW_COST if len(listed) else row_bytes
    bounds = inner, len(offsets) and address_of(offsets, is_read_only=True), length
    runs = len(listed) and address_of(listed, is_read_only=True), len(listed) - 1, ahead
    results = address_of(out), len(beside) and address_of(beside), divisor, rounds
    shared = *bounds, *runs, *results, is_one_fiber, NOWHERE
    segment_cost = out.itemsize * inner + SEGMENT_COST + length * row_cost

    def cost_before(segment: int) -> float:
        return float(offsets.item(segment) * row_cost + segment * segment_cost)

    if parallel_for(
        ctx,
        body,
        (loop, word_array(shared), *arguments),
        len(out),
        cost_before if len(offsets) else len(out) * segment_cost,
        columns=inner,
        width=widest,
        scratch=scratch,
    ):
        raise Refused


def _source_of(x: Deferred) -> int:
    """Gives the address of an operand that is laid out as the result would be, or 0."""
    for each in x.operands:
        if not isinstance(each, np.ndarray):
            continue
        if each.flags.c_contiguous and (each.size, each.itemsize) == (x.size, x.itemsize):
            return address_of(each, is_read_only=True)
    return 0


@kernel(warm=["int64"])
def _reduce(
    loop: int,
    shared: Counts,
    x: int,
    itemsize: int,
    fetch: int,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    x, inner, state = x + left * itemsize, shared[0], on_stack(STATE_BYTES)
    chunk = start_of(shared), start, stop
    call_loop(loop, (*chunk, x, inner, left, right - left, fetch, 0, NOWHERE, state))


@inline
def _first_row(offsets: Counts, length: int, segment: int) -> int:
    return offsets[segment] if len(offsets) else segment * length


@kernel(warm=["int64"])
def _reduce_formula(
    loop: int,
    shared: Counts,
    interpreter: int,
    program: Counts,
    addresses: Counts,
    steps: Counts,
    size: int,
    source: int,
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
    """Computes a few segments or a few rows into a tile, and reduces them there."""
    inner, width = shared[0], right - left
    # Part of a row is computed by itself, and starts a cache line.
    pitch = inner if width == inner else -(-width // GRAIN) * GRAIN
    tile = (start_of(scratch) + 8 * words + CACHE_LINE - 1) & -CACHE_LINE
    most, state = tile_bytes // (pitch * itemsize), on_stack(STATE_BYTES)
    if inner > 1:
        most = max(most & -ROWS_AT_ONCE, ROWS_AT_ONCE)
    top = _first_row(offsets, length, start)
    while start < stop:
        end = min(start + max(most // length, 1), stop) if length else start + 1
        while end < stop and _first_row(offsets, length, end + 1) - top <= most:
            end += 1
        last_row, origin = _first_row(offsets, length, end), tile - top * pitch * itemsize
        bottom = last_row if inner == 1 else min(last_row, top + most)
        rows = max(bottom - top, 1) if width == inner else 1
        for row in range(top, bottom, rows):
            first = row * inner + left
            # The interpreter is quicker on whole vectors, so it does a few entries too many.
            last = min(first - (-rows * width & -GRAIN), size)
            target = origin + (row * pitch - first) * itemsize
            given = program, addresses, steps, target, np.int64(0), scratch
            outcome = call_kernel(interpreter, (given, first, last))
            if outcome:
                return outcome  # type: ignore[no-any-return]
        # The next tile's source is fetched while this one is reduced.
        fetch = source + ((bottom - top) * inner + left) * itemsize - origin if source else 0
        chunk = start_of(shared), start, end
        call_loop(loop, (*chunk, origin, pitch, left, width, fetch, top, bottom, state))
        start, top = end if bottom == last_row else start, bottom
    return 0
