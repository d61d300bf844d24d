"""Reduces fibers. A team of threads shares a tile of columns, and meets in shared memory."""

from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, INT64, DType, is_float, is_half

from ...resources.context import ExecContext
from ..layout import NO_ROWS, EvenSegments, Pieces, Segments, cut, lengths_of, with_offsets
from ..ordering import LOWEST, NOWHERE
from ..results import sum_dtype
from .casts import contiguous
from .counts import Counts, count_at, counts, multiples, quotient, span_at
from .encoding import as_float32, dtype_code
from .interpreter import computed
from .moving import pick
from .order import Order, beats, key_of, order_of
from .runtime import (
    BUSY_THREADS,
    THREADS,
    Array,
    Kernel,
    Pointer,
    cuda,
    device_function,
    kernel,
    power_of_two,
    sized,
    thread_number,
)
from .tensor import AnyTensor, DeviceTensor, empty, fetched, segments_of

_WARP = sized(32, 2)
_ROWS_A_THREAD = sized(32, 2)
_FEWEST_ROWS_A_THREAD = sized(8, 1)
# Each variant of the kernel that adds binds its own function and dtype here.
_as_number: Any = None
_WIDE: Any = None


class Teams(NamedTuple):
    """A team is `down` rows by `across` columns of threads. A segment is `tiles` teams wide."""

    batch: int
    inner: int
    down: int
    across: int
    tiles: int

    @property
    def threads(self) -> int:
        return self.batch * self.tiles * self.down * self.across


def _teams(segments: Segments | EvenSegments) -> Teams:
    batch, inner = segments.batch, segments.inner
    most = THREADS // min(power_of_two(inner), _WARP)
    down = min(power_of_two(_rows_of(segments) // max(batch, 1) // _FEWEST_ROWS_A_THREAD), most)
    across = min(power_of_two(inner), THREADS // down)
    return Teams(batch, inner, down, across, -(-inner // across))


def _rows_of(segments: Segments | EvenSegments) -> int:
    if isinstance(segments, EvenSegments):
        return segments.batch * segments.length
    return int(segments.offsets[-1])


def _shared_out(
    ctx: ExecContext, segments: Segments | EvenSegments
) -> tuple[Teams, Counts, Pieces | None]:
    """Gives the teams and their rows' offsets. Segments are cut only to keep the device busy."""
    teams = _teams(segments)
    entries = _rows_of(segments) * teams.tiles * teams.across
    longest = teams.down * max(_ROWS_A_THREAD, -(-2 * entries // BUSY_THREADS))
    if isinstance(segments, EvenSegments) and segments.length <= longest:
        return teams, multiples(segments.length), None
    offsets = with_offsets(ctx, segments).offsets
    if not teams.inner or (pieces := cut(ctx, offsets, longest)) is None:
        return teams, counts(offsets), None
    return teams._replace(batch=len(pieces.shifts)), counts(pieces.offsets), pieces


def _listed(rows: AnyTensor) -> tuple[Pointer, bool]:
    """An empty list stands for every row in order."""
    return fetched(rows).pointer(), len(rows) > 0


@device_function
def _post(teams: Any) -> Any:
    """Gives this thread's segment and column, its row in the team, and whether the fiber exists."""
    batch, inner, down, across, tiles = teams
    team, member = quotient(thread_number(), down * across), cuda.threadIdx.x & (down * across - 1)
    segment = quotient(team, tiles)
    column = (team - segment * tiles) * across + (member & (across - 1))
    return segment, column, quotient(member, across), segment < batch and column < inner


@device_function
def _share(offsets: Counts, segment: int, depth: int, down: int) -> Any:
    """Gives a thread's first row, and how many it has, which lie `down` apart."""
    start, length = span_at(offsets, segment)
    return start + depth, quotient(length - depth + down - 1, down)


def extremes(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    largest: bool,
    rows: AnyTensor = NO_ROWS,
    *,
    wants_places: bool = True,
) -> tuple[DeviceTensor, DeviceTensor]:
    """An empty segment's value and place are 0."""
    (teams, offsets, pieces), matrix = _shared_out(ctx, segments), contiguous(ctx, segments.matrix)
    values, places = (empty(ctx, teams[:2], dtype) for dtype in (matrix.dtype, INT64))
    source = matrix.pointer(), *_listed(rows), order_of(matrix.dtype, largest, True)
    shifts = multiples(0) if pieces is None else counts(pieces.shifts)
    results = values.pointer(), places.pointer()
    _extremes(ctx, teams.threads, *source, offsets, shifts, teams, *results)
    if pieces is None:
        return values, places
    values, winners = extremes(ctx, segments_of(values, pieces.groups), largest)
    if not wants_places:
        return values, winners
    # An empty segment has no pieces, and its result is overwritten, so any place will do.
    starts = np.minimum(pieces.groups, len(places) - 1)
    return values, pick(ctx, segments_of(places, starts), winners, np.arange(len(starts)))


@kernel(shared_items=2 * THREADS)
def _extremes(
    bits: Array,
    rows: Array,
    is_listed: bool,
    order: Order,
    offsets: Counts,
    shifts: Counts,
    teams: Any,
    values: Array,
    places: Array,
) -> None:
    shared = cuda.shared.array(0, INT64)
    _, inner, down, across, _ = teams
    segment, column, depth, exists = _post(teams)
    own, best, best_at = cuda.threadIdx.x, LOWEST, NOWHERE
    if exists:
        first, count = _share(offsets, segment, depth, down)
        winner = 0
        # A plain loop has no branch, so the compiler unrolls it and its reads wait together.
        for n in range(0 if is_listed else count):
            key = key_of(bits[(first + n * down) * inner + column], order)
            best, winner = max(key, best), n if key > best else winner
        for n in range(count if is_listed else 0):
            key = key_of(bits[rows[first + n * down] * inner + column], order)
            best, winner = max(key, best), n if key > best else winner
        best_at = first + winner * down if count else NOWHERE
    while down > 1:
        shared[own], shared[THREADS + own] = best, best_at
        cuda.syncthreads()
        down >>= 1
        if depth < down:
            key, at = shared[own + down * across], shared[THREADS + own + down * across]
            if beats(key, at, best, best_at):
                best, best_at = key, at
        cuda.syncthreads()
    if exists and depth == 0:
        fiber = segment * inner + column
        values[fiber], places[fiber] = 0, 0
        if best_at != NOWHERE:
            places[fiber] = best_at - count_at(offsets, segment) + count_at(shifts, segment)
            values[fiber] = bits[(rows[best_at] if is_listed else best_at) * inner + column]


def sums(
    ctx: ExecContext, segments: Segments | EvenSegments, mean: bool, rows: AnyTensor = NO_ROWS
) -> DeviceTensor:
    totals = add_up(ctx, segments, accumulator(segments.matrix.dtype, mean), rows)
    return finish(ctx, totals, segments, segments.matrix.dtype, mean)


def accumulator(dtype: DType, mean: bool) -> DType:
    return FLOAT64 if mean or is_float(dtype) else INT64


def finish(
    ctx: ExecContext, totals: DeviceTensor, of: Segments | EvenSegments, dtype: DType, mean: bool
) -> DeviceTensor:
    """Gives the sums or the means, from the totals of these segments."""
    result = sum_dtype(dtype, mean)
    if mean:
        lengths = (
            of.length if isinstance(of, EvenSegments) else lengths_of(ctx, of.offsets)[:, None]
        )
        return computed(ctx, ("true_divide", totals, lengths), totals.shape, result, FLOAT64)
    return contiguous(ctx, totals, result) if is_float(result) else totals.view(result)


def add_up(
    ctx: ExecContext, segments: Segments | EvenSegments, wide: DType, rows: AnyTensor = NO_ROWS
) -> DeviceTensor:
    (teams, offsets, pieces), matrix = _shared_out(ctx, segments), contiguous(ctx, segments.matrix)
    out, dtype = empty(ctx, teams[:2], wide), matrix.dtype
    # uint64 wraps around as int64 does, and Numba would add the two as floats.
    stays_bits = is_half(dtype) or dtype == BOOL or (wide == INT64 and dtype.itemsize == 8)
    source = matrix.pointer(None if stays_bits else dtype), dtype_code(dtype), *_listed(rows)
    add = _ADDERS[is_half(dtype), wide]
    add(ctx, teams.threads, *source, offsets, teams, out.pointer(wide))
    return out if pieces is None else add_up(ctx, segments_of(out, pieces.groups), wide)


def _add(
    items: Array, dtype: int, rows: Array, is_listed: bool, offsets: Counts, teams: Any, out: Array
) -> None:
    totals = cuda.shared.array(0, _WIDE)
    _, inner, down, across, _ = teams
    segment, column, depth, exists = _post(teams)
    own = cuda.threadIdx.x
    totals[own] = 0
    if exists:
        (first, count), total = _share(offsets, segment, depth, down), totals[own]
        for n in range(0 if is_listed else count):
            total += _as_number(items[(first + n * down) * inner + column], dtype)
        for n in range(count if is_listed else 0):
            total += _as_number(items[rows[first + n * down] * inner + column], dtype)
        totals[own] = total
    while down > 1:
        cuda.syncthreads()
        down >>= 1
        if depth < down:
            totals[own] += totals[own + down * across]
    if exists and depth == 0:
        out[segment * inner + column] = totals[own]


@device_function
def _itself(item: Any, _dtype: int) -> Any:
    return item


# These go by whether the items are halves, and by the dtype of the totals.
_ADDERS = {
    (is_halves, wide): Kernel(_add, THREADS, variant, _as_number=as_number, _WIDE=wide)
    for is_halves, wide, variant, as_number in (
        (False, INT64, "_integers", _itself),
        (False, FLOAT64, "_floats", _itself),
        (True, FLOAT64, "_halves", as_float32),
    )
}
