"""Reduces fibers. A team of threads shares a tile of columns, and meets in shared memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BFLOAT16, FLOAT64, INT64, DType, Tensor, is_float, is_half

from ...resources.context import ExecContext
from ..layout import NO_ROWS, EvenSegments, Segments, cut, lengths_of, with_offsets
from ..ordering import LOWEST, NOWHERE
from ..results import sum_dtype
from .arithmetic import apply_ufunc
from .casts import contiguous, widened
from .counts import Counts, count_at, counts
from .moving import pick
from .order import Order, beats, key_of, order_of
from .runtime import (
    THREADS,
    Array,
    Kernel,
    cuda,
    device_function,
    kernel,
    power_of_two,
    sized,
    thread_number,
)
from .tensor import AnyTensor, DeviceTensor, empty, segments_of

_WARP = sized(32, 2)
_MOST_ROWS_A_THREAD = sized(32, 2)
_FEWEST_ROWS_A_THREAD = sized(8, 1)
# Each variant of the kernel that adds binds its own function here.
_as_number: Any = None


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


def _teams(segments: Segments) -> Teams:
    batch, inner = segments.batch, segments.inner
    usual_length = int(segments.offsets[-1]) // max(batch, 1)
    most = THREADS // min(power_of_two(inner), _WARP)
    down = min(power_of_two(usual_length // _FEWEST_ROWS_A_THREAD), most)
    across = min(power_of_two(inner), THREADS // down)
    return Teams(batch, inner, down, across, -(-inner // across))


@device_function
def _post(teams: Any) -> Any:
    """Gives this thread's segment and column, its row in the team, and whether the fiber exists."""
    batch, inner, down, across, tiles = teams
    team, member = thread_number() // (down * across), cuda.threadIdx.x % (down * across)
    segment, column = team // tiles, team % tiles * across + member % across
    return segment, column, member // across, segment < batch and column < inner


def extremes(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    largest: bool,
    rows: AnyTensor = NO_ROWS,
    *,
    wants_places: bool = True,
) -> tuple[DeviceTensor, DeviceTensor]:
    segments = with_offsets(ctx, segments)
    teams, offsets = _teams(segments), segments.offsets
    pieces = cut(ctx, offsets, teams.down * _MOST_ROWS_A_THREAD) if teams.inner else None
    shifts = np.zeros(teams.batch, INT64) if pieces is None else pieces.shifts
    teams, matrix = teams._replace(batch=len(shifts)), contiguous(ctx, segments.matrix)
    values, places = (empty(ctx, teams[:2], dtype) for dtype in (matrix.dtype, INT64))
    source = (matrix.flat, _listed(rows), order_of(matrix.dtype, largest, True))
    bounds = counts(offsets if pieces is None else pieces.offsets), counts(shifts)
    _extremes(ctx, teams.threads, *source, *bounds, tuple(teams), values.flat, places.flat)
    if pieces is None:
        return values, places
    values, winners = extremes(ctx, segments_of(values, pieces.groups), largest)
    if not wants_places:
        return values, winners
    # An empty segment has no pieces, and its result is overwritten, so any place will do.
    starts = np.minimum(pieces.groups, len(places) - 1)
    return values, pick(ctx, segments_of(places, starts), winners, np.arange(len(starts)))


def _listed(rows: AnyTensor) -> Counts:
    """An empty list stands for every row in order."""
    return counts(rows if len(rows) else np.arange(2))


@kernel(shared_items=2 * THREADS)
def _extremes(
    bits: Array,
    rows: Counts,
    order: Order,
    offsets: Counts,
    shifts: Counts,
    teams: Any,
    values: Array,
    places: Array,
) -> None:
    shared = cuda.shared.array(0, places.dtype)
    _, inner, down, across, _ = teams
    segment, column, depth, exists = _post(teams)
    own, best, best_at = cuda.threadIdx.x, LOWEST, NOWHERE
    if exists:
        for at in range(count_at(offsets, segment) + depth, count_at(offsets, segment + 1), down):
            key = key_of(bits[count_at(rows, at) * inner + column], order)
            if beats(key, at, best, best_at):
                best, best_at = key, at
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
        places[fiber] = 0
        if best_at != NOWHERE:
            places[fiber] = best_at - count_at(offsets, segment) + count_at(shifts, segment)
            values[fiber] = bits[count_at(rows, best_at) * inner + column]


def extent(ctx: ExecContext, x: AnyTensor) -> tuple[Any, Any]:
    fiber = segments_of(contiguous(ctx, x).reshape(x.size, 1), np.array([0, x.size]))
    low, high = (np.asarray(extremes(ctx, fiber, largest)[0]).item() for largest in (False, True))
    return low, high


def sums(
    ctx: ExecContext, segments: Segments | EvenSegments, mean: bool, rows: AnyTensor = NO_ROWS
) -> DeviceTensor:
    segments = with_offsets(ctx, segments)
    totals = add_up(ctx, segments, accumulator(segments.matrix.dtype, mean), rows)
    return finish(ctx, totals, segments.offsets, segments.matrix.dtype, mean)


def accumulator(dtype: DType, mean: bool) -> DType:
    return FLOAT64 if mean or is_float(dtype) else INT64


def finish(
    ctx: ExecContext, totals: DeviceTensor, offsets: Tensor, dtype: DType, mean: bool
) -> DeviceTensor:
    """Gives the sums or the means, from the totals of the segments of `offsets`."""
    if mean:
        operands = (totals, lengths_of(ctx, offsets)[:, None])
        totals = apply_ufunc(ctx, np.true_divide, operands, totals.shape, FLOAT64)
    result = sum_dtype(dtype, mean)
    return contiguous(ctx, totals, result) if is_float(result) else totals.view(result)


def add_up(
    ctx: ExecContext, segments: Segments, wide: DType, rows: AnyTensor = NO_ROWS
) -> DeviceTensor:
    teams, matrix = _teams(segments), contiguous(ctx, segments.matrix)
    pieces = cut(ctx, segments.offsets, teams.down * _MOST_ROWS_A_THREAD) if teams.inner else None
    offsets = segments.offsets if pieces is None else pieces.offsets
    teams = teams._replace(batch=len(offsets) - 1)
    out = empty(ctx, teams[:2], wide)
    # uint64 wraps around as int64 does, and Numba would add the two as floats.
    numbers = matrix.flat if wide == INT64 and matrix.itemsize == 8 else matrix.numbers
    add = _add_halves if is_half(matrix.dtype) else _add_numbers
    source = (numbers, matrix.dtype == BFLOAT16, _listed(rows))
    add(ctx, teams.threads, *source, counts(offsets), tuple(teams), out.numbers)
    return out if pieces is None else add_up(ctx, segments_of(out, pieces.groups), wide)


def _add(
    items: Array, is_bfloat16: bool, rows: Counts, offsets: Counts, teams: Any, out: Array
) -> None:
    totals = cuda.shared.array(0, out.dtype)
    _, inner, down, across, _ = teams
    segment, column, depth, exists = _post(teams)
    own = cuda.threadIdx.x
    totals[own] = 0
    if exists:
        total = totals[own]
        for at in range(count_at(offsets, segment) + depth, count_at(offsets, segment + 1), down):
            total += _as_number(items[count_at(rows, at) * inner + column], is_bfloat16)
        totals[own] = total
    while down > 1:
        cuda.syncthreads()
        down >>= 1
        if depth < down:
            totals[own] += totals[own + down * across]
    if exists and depth == 0:
        out[segment * inner + column] = totals[own]


def _adder(as_number: Callable[[Any, bool], Any]) -> Kernel:
    return Kernel(
        _add,
        THREADS,
        as_number.__name__.removeprefix("_add"),
        _as_number=device_function(as_number),
    )


@_adder
def _add_numbers(item: Any, _is_bfloat16: bool) -> Any:
    return item


@_adder
def _add_halves(item: Any, is_bfloat16: bool) -> Any:
    return np.int32(widened(item, is_bfloat16)).view(np.float32)
