"""Finds the best entries of each fiber. A block reads a piece once, and keeps what may count."""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import offsets_of

from ...resources.context import ExecContext
from ..layout import Exclusions, Segments, cut, lengths_of, longest_of, repeated
from ..ordering import LOWEST, NOWHERE
from .casts import contiguous
from .counts import Counts, count_at, counts, is_among, segment_at, span_at
from .moving import pick, take
from .order import Order, beats, key_of, order_of
from .runtime import (
    BUSY_THREADS,
    THREADS,
    Array,
    cuda,
    device_function,
    kernel,
    sized,
    thread_number,
    xp,
)
from .sorting import TILE, sort_shared, sorted_places
from .tensor import DeviceTensor, empty, fetched, segments_of

# Half of the tile holds the candidates so far, and the other half takes new ones.
_ROUND = TILE // 2
_SHORTEST_CUT = sized(16, 3) * TILE
# One thread keeps up to so many entries of a short fiber in order, by inserting each.
_FEW = sized(32, 2)


def best_entries(
    ctx: ExecContext,
    segments: Segments,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[DeviceTensor, DeviceTensor]:
    segments = segments_of(contiguous(ctx, segments.matrix), segments.offsets)
    if exclusions is None:
        places = _best_places(ctx, segments, slots, largest)
    else:
        found = exclusions.widened(ctx, slots)
        places = _best_places(ctx, segments, found, largest)
        places = take(ctx, places, kept(ctx, exclusions, places, found, slots))
    return pick(ctx, segments, places, slots), places


def _best_places(
    ctx: ExecContext, segments: Segments, slots: Tensor, largest: bool
) -> DeviceTensor:
    (matrix, offsets), most = segments, longest_of(ctx, slots)
    is_short = longest_of(ctx, offsets) <= TILE
    if most > (_FEW if is_short else _ROUND) or not (most and segments.inner):
        return sorted_places(ctx, segments, slots, largest)
    if is_short:
        return _inserted(ctx, segments, slots, largest)
    # Fibers are cut only to keep the device busy.
    longest = max(_SHORTEST_CUT, 2 * int(offsets[-1]) * segments.inner * THREADS // BUSY_THREADS)
    wanted, pieces = lengths_of(ctx, slots), cut(ctx, offsets, longest)
    if pieces is None:
        return _selected(ctx, segments, np.zeros(len(wanted), INT64), slots, largest)
    room = np.minimum(repeated(ctx, wanted, pieces.groups), lengths_of(ctx, pieces.offsets))
    piece_slots = offsets_of(room)
    places = _selected(ctx, Segments(matrix, pieces.offsets), pieces.shifts, piece_slots, largest)
    values = pick(ctx, Segments(matrix, pieces.offsets[:-1] - pieces.shifts), places, piece_slots)
    # Candidates stand in the order of their pieces, so a tie still goes to the lower position.
    groups = piece_slots[pieces.groups]
    chosen = _best_places(ctx, segments_of(values, groups), slots, largest)
    return pick(ctx, segments_of(places, groups), chosen, slots)


def _inserted(ctx: ExecContext, segments: Segments, slots: Tensor, largest: bool) -> DeviceTensor:
    matrix, inner = contiguous(ctx, segments.matrix), segments.inner
    out, fibers = empty(ctx, (int(slots[-1]), inner), INT64), segments.batch * inner
    source = (matrix.pointer(), inner, order_of(matrix.dtype, largest))
    _insert(ctx, fibers, *source, counts(segments.offsets), counts(slots), fibers, out.pointer())
    return out


@kernel()
def _insert(
    bits: Array, inner: int, order: Order, offsets: Counts, slots: Counts, fibers: int, out: Array
) -> None:
    keys = cuda.local.array(_FEW, np.int64)
    places = cuda.local.array(_FEW, np.int32)
    fiber = thread_number()
    if fiber >= fibers:
        return
    segment, column = fiber // inner, fiber % inner
    (first, length), (slot, wanted) = span_at(offsets, segment), span_at(slots, segment)
    floor = LOWEST
    for at in range(length if wanted else 0):
        key = key_of(bits[(first + at) * inner + column], order)
        if at < wanted or key > floor:
            rank = min(at, wanted - 1)
            while rank > 0 and key > keys[np.uint64(rank - 1)]:
                above, here = np.uint64(rank - 1), np.uint64(rank)
                keys[here], places[here] = keys[above], places[above]
                rank -= 1
            keys[rank], places[rank] = key, at
            floor = keys[min(at, wanted - 1)]
    for rank in range(wanted):
        out[(slot + rank) * inner + column] = places[rank]


def _selected(
    ctx: ExecContext, segments: Segments, shifts: Tensor, slots: Tensor, largest: bool
) -> DeviceTensor:
    matrix, inner = contiguous(ctx, segments.matrix), segments.inner
    out = empty(ctx, (int(slots[-1]), inner), INT64)
    source = (matrix.pointer(), inner, order_of(matrix.dtype, largest))
    bounds = map(counts, (segments.offsets, shifts, slots))
    _select(ctx, segments.batch * inner * THREADS, *source, *bounds, out.pointer())
    return out


@kernel(shared_items=2 * TILE + 1)
def _select(
    bits: Array,
    inner: int,
    order: Order,
    offsets: Counts,
    shifts: Counts,
    slots: Counts,
    out: Array,
) -> None:
    shared, counter = cuda.shared.array(0, INT64), 2 * TILE
    own, segment, column = cuda.threadIdx.x, cuda.blockIdx.x // inner, cuda.blockIdx.x % inner
    (first, length), (first_slot, wanted) = span_at(offsets, segment), span_at(slots, segment)
    length = length if wanted else 0
    floor, floor_place = LOWEST, NOWHERE
    if own == 0:
        shared[counter] = 0
    # Sorting costs more than reading, so a short first round and early sorts keep each one small.
    start, stop, most_held = (
        0,
        min(max(wanted, THREADS), length),
        min(2 * wanted + THREADS // 2, _ROUND),
    )
    while start < length:
        top, last = LOWEST, stop - 1
        for n in range(_ROUND // THREADS):  # These reads have no branch, so they wait together.
            at = min(start + own + n * THREADS, last)
            top = max(top, key_of(bits[(first + at) * inner + column], order))
        cuda.syncthreads()
        if top >= floor:
            for at in range(start + own, stop, THREADS):
                key = key_of(bits[(first + at) * inner + column], order)
                if beats(key, at, floor, floor_place):
                    slot = cuda.atomic.add(shared, counter, 1)
                    shared[slot], shared[TILE + slot] = key, at
        cuda.syncthreads()
        held = shared[counter]
        if start == 0 or held > most_held or stop == length:
            _sort_candidates(shared, held)
            floor, floor_place = shared[wanted - 1], shared[TILE + wanted - 1]
            if own == 0:
                shared[counter] = wanted
        start, stop = stop, min(stop + _ROUND, length)
    for rank in range(own, wanted, THREADS):
        out[(first_slot + rank) * inner + column] = shared[TILE + rank] + count_at(shifts, segment)


@device_function
def _sort_candidates(shared: Array, held: int) -> None:
    width = 1
    while width < held:
        width <<= 1
    for at in range(held + cuda.threadIdx.x, width, THREADS):
        shared[at], shared[TILE + at] = LOWEST, NOWHERE
    sort_shared(shared, width, width)


def kept(
    ctx: ExecContext, exclusions: Exclusions, places: DeviceTensor, found: Tensor, slots: Tensor
) -> DeviceTensor:
    """Does the CPU's `kept`: it marks each candidate, counts earlier marks, and moves it up."""
    marks, out = empty(ctx, (places.size,), INT64), empty(ctx, (int(slots[-1]),), INT64)
    fibers = (counts(found), len(found) - 1, marks.size)
    excluded = fetched(exclusions.positions).flat, counts(exclusions.offsets)
    if out.size:
        _mark(ctx, marks.size, places.flat, fibers, *excluded, marks.flat)
        _keep(ctx, marks.size, marks.flat, xp.cumsum(marks.flat), fibers, counts(slots), out.flat)
    return out


@kernel()
def _mark(places: Array, fibers: Any, excluded: Array, bounds: Counts, marks: Array) -> None:
    at, (found, batch, count) = thread_number(), fibers
    if at < count:
        start, length = span_at(bounds, segment_at(found, batch, at))
        marks[at] = not is_among(excluded, start, start + length, places[at])


@kernel()
def _keep(marks: Array, totals: Array, fibers: Any, slots: Counts, out: Array) -> None:
    at, (found, batch, count) = thread_number(), fibers
    if at < count and marks[at]:
        fiber = segment_at(found, batch, at)
        first, (slot, room) = count_at(found, fiber), span_at(slots, fiber)
        rank = totals[at] - totals[first] + marks[first] - 1
        if rank < room:
            out[slot + rank] = at
