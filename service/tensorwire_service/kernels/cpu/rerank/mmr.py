"""Maximal marginal relevance, evaluated lazily.

A candidate's value can only fall as more are chosen, so its last value is an upper bound. It is
compared with the newer choices only while that bound could still win the round. No cosine is
computed twice, and most never are.
"""

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT64, INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, lengths_of, running_offsets, tabulated
from ..indexing.gather import take_runs
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST, SEGMENT_COST
from ..pointwise.drivers import fill_rows
from ..simd.addresses import address_of, record_dtype, records
from ..simd.emitting import I64, address, for_vectors
from ..simd.intrinsics import intrinsic, item_bytes
from ..simd.memory import Memory
from ..simd.vectors import Variable, Vector, zeros

_LANES = 16
# A float64 vector whose squares would leave this range is scaled by a power of two.
_LEAST_SQUARES, _MOST_SQUARES, _SCALE = 1e-280, 1e280, 2.0**600
_UNMEASURED = -1
_BOUND_COST = 8


class _Candidate:
    # Its scaled vector has this length. A zero vector is given 1, so its cosines are 0.
    length: float
    # Its greatest cosine with the first `compared` of those chosen.
    closest: float
    compared: int


_candidate_at = records(_Candidate)


def mmr_cost(candidates: float, chosen: float, row_bytes: int) -> float:
    """Assumes that each candidate meets a few of those chosen, and is looked at in every round."""
    return candidates * (min(chosen, 4) * (row_bytes + ROW_COST) + chosen * _BOUND_COST)


def mmr_choices(
    ctx: ExecContext, scores: Tensor, vectors: Segments, k: int, diversity: float
) -> tuple[Tensor, Tensor]:
    """Gives the positions and their offsets. Scores are float64, and vectors that or float32."""
    matrix, offsets = vectors
    lengths = lengths_of(ctx, offsets)
    slots = running_offsets(ctx, tabulated(ctx, len(lengths), lambda p: lengths[p].clip(max=k)))
    chosen = ctx.budget.empty((slots.item(-1),), INT64)
    counts = ctx.budget.empty(lengths.shape, INT64)
    scales, bounds = ctx.budget.empty((2, len(scores)), FLOAT64)
    states = ctx.budget.empty(scores.shape, record_dtype(_Candidate))
    operands = (
        *(scores, matrix.ravel(), vectors.inner, offsets, np.array([diversity], FLOAT64)),
        *(address_of(states), scales, bounds, slots, chosen, counts, TUNING.max_chunk_cost),
    )
    fill_rows(ctx, counts, None, np.array(0))
    fill_rows(ctx, states["compared"], None, np.array(_UNMEASURED))
    rounds = len(chosen) / max(len(lengths), 1)
    each = mmr_cost(1, rounds, vectors.inner * matrix.itemsize)

    def cost_before(number: int) -> float:
        return float(offsets.item(number) * each + number * SEGMENT_COST)

    while parallel_for(ctx, _choose, operands, len(lengths), cost_before):
        ctx.time_slice.spend(TUNING.max_chunk_cost)
        ctx.deadline.check()
    filled = running_offsets(ctx, counts)
    if filled.item(-1) < len(chosen):
        chosen = take_runs(ctx, chosen, slots[:-1], filled)
    return chosen, filled


@intrinsic
def _dots(_: Any, vectors: Any, _depth: Any, scales: Any, _row: Any, others: Any) -> Any:
    """Multiplies a row by each of a tuple of others, in float64, which holds float32's products."""
    dtype, result = np.dtype(vectors.dtype.name), types.UniTuple(types.float64, len(others))

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, depth, factors, row, rows = arguments
        totals = [Variable(zeros(builder, FLOAT64, _LANES)) for _ in others]

        def entries(number: Any, at: Any, count: Any) -> Vector:
            first = address(context, builder, vectors, array, builder.mul(number, depth), depth)
            items = Memory(context, builder, builder.ptrtoint(first, I64), dtype, _LANES)
            loaded = items.load(at, count).astype(FLOAT64)
            scale = builder.load(address(context, builder, scales, factors, number, I64(1)))
            return loaded * loaded.filled(scale) if dtype == FLOAT64 else loaded

        def add(at: Any, count: Any) -> None:
            left = entries(row, at, count)
            for other, total in zip(cgutils.unpack_tuple(builder, rows), totals, strict=True):
                total.set(left.times_plus(entries(other, at, count), total.get()))

        for_vectors(builder, I64(0), depth, _LANES, add)
        sums = [total.get().folded(operator.add).item() for total in totals]
        return context.make_tuple(builder, result, sums)

    return result(vectors, types.int64, scales, types.int64, others), emit


@inline
def _measure(vectors: Items, depth: int, scales: ItemsOut, states: int, row: int) -> bool:
    """Starts a candidate's state, and tells whether its vector is finite."""
    scales[row] = 1
    squares = _dots(vectors, depth, scales, row, (row,))[0]
    if item_bytes(vectors) == 8 and not _LEAST_SQUARES < squares < _MOST_SQUARES:
        scales[row] = _SCALE if squares < 1 else 1 / _SCALE
        squares = _dots(vectors, depth, scales, row, (row,))[0]
    state = _candidate_at(states, row)
    state.length, state.closest, state.compared = np.sqrt(squares) if squares else 1.0, -1.0, 0
    return bool(squares < np.inf)


@inline
def _compare(
    vectors: Items, depth: int, scales: Items, states: int, row: int, others: tuple[int, ...]
) -> int:
    """Compares a candidate with the next few of those chosen, and gives the cost."""
    state, dots = _candidate_at(states, row), _dots(vectors, depth, scales, row, others)
    for i in range(len(others)):
        cosine = dots[i] / (state.length * _candidate_at(states, others[i]).length)
        state.closest = max(state.closest, min(cosine, 1))
    state.compared += len(others)
    return len(others) * (depth * int(item_bytes(vectors)) + ROW_COST)


@inline
def _value(score: float, closest: float, diversity: float) -> float:
    # An infinite score times zero would be NaN.
    return ((1 - diversity) * score if diversity < 1 else 0.0) - diversity * closest


@inline
def _place_of_greatest(bounds: Items, first: int, end: int) -> int:
    place, greatest = first, -np.inf
    for row in range(first, end):
        bound = bounds[np.uint64(row)]
        if bound > greatest:
            place, greatest = row, bound
    return place


@kernel(warm=["float64 float32 float64 float64 float64"])
def _choose(
    scores: Items,
    vectors: Items,
    depth: int,
    offsets: Counts,
    settings: Items,
    states: int,
    scales: ItemsOut,
    bounds: ItemsOut,
    slots: Counts,
    chosen: CountsOut,
    counts: CountsOut,
    allowance: int,
    start: int,
    stop: int,
) -> bool:
    """Works until the allowance is spent, and gives whether any work is left.

    A round may be left at any point, since what it learnt is in `bounds`. A candidate whose bound
    is NaN is out: it has been chosen, or never can be.
    """
    diversity = settings[0]
    for number in range(start, stop):
        first, end, slot = offsets[number], offsets[number + 1], slots[number]
        for count in range(counts[number], slots[number + 1] - slot):
            if allowance <= 0:
                return True
            best, greatest = end, -np.inf
            # Trying the likeliest first rules most others out, whatever their order.
            likeliest = _place_of_greatest(bounds, first, end) if count else first
            for step in range(first - 1, end):
                row = likeliest if step < first else step
                value, state = bounds[np.uint64(row)], _candidate_at(states, row)
                if count == 0:
                    if state.compared == _UNMEASURED:
                        if allowance <= 0:
                            return True
                        allowance -= depth * item_bytes(vectors) + ROW_COST
                        is_finite = _measure(vectors, depth, scales, states, row)
                        is_in = is_finite and not np.isnan(scores[row])
                        value = bounds[row] = np.inf if is_in else np.nan
                    value = value if np.isnan(value) else scores[row]
                while value > greatest or (value == greatest and row < best):
                    if state.compared == count:
                        best, greatest = row, value
                        break
                    if allowance <= 0:
                        return True
                    at = slot + state.compared
                    if count - state.compared >= 4:  # These share each load of the row.
                        a, b, c, d = chosen[at], chosen[at + 1], chosen[at + 2], chosen[at + 3]
                        four = first + a, first + b, first + c, first + d
                        allowance -= _compare(vectors, depth, scales, states, row, four)
                    else:
                        one = (first + chosen[at],)
                        allowance -= _compare(vectors, depth, scales, states, row, one)
                    value = bounds[row] = _value(scores[row], state.closest, diversity)
            if best == end:
                break
            allowance -= (end - first) * _BOUND_COST
            chosen[slot + count], counts[number], bounds[best] = best - first, count + 1, np.nan
    return False
