"""Maximal marginal relevance, evaluated lazily.

A candidate's value can only fall as more are chosen, so its last value is an upper bound. It is
compared with the newer choices only while that bound could still win the round. No cosine is
computed twice, and most never are.
"""

from typing import Any

import numpy as np
from numba import types

from tensorwire._core.dtypes import FLOAT64, INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, lengths_of, running_offsets, tabulated
from ..indexing.gather import take_runs
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.split import ROW_COST, SEGMENT_COST, split_uneven
from ..simd.addresses import address_of, record_dtype, records
from ..simd.emitting import I64, address, for_vectors
from ..simd.intrinsics import intrinsic, item_bytes
from ..simd.memory import Memory
from ..simd.vectors import Variable, Vector, zeros

_LANES = 32
# A float64 vector whose squares would leave this range is scaled by a power of two.
_LEAST_SQUARES, _MOST_SQUARES, _SCALE = 1e-280, 1e280, 2.0**600
_UNMEASURED = -1
_BOUND_COST = 8


class _Candidate:
    # Its vector times `scale` has this length. A zero vector is given 1, so its cosines are 0.
    scale: float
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
    bounds = ctx.budget.empty(scores.shape, FLOAT64)
    states = ctx.budget.empty(scores.shape, record_dtype(_Candidate))
    operands = (
        *(scores, matrix.ravel(), vectors.inner, offsets, np.array([diversity], FLOAT64)),
        *(address_of(states), bounds, slots, chosen, counts, TUNING.max_chunk_cost),
    )

    def task(start: int, stop: int) -> None:
        counts[start:stop] = 0
        states["compared"][offsets[start] : offsets[stop]] = _UNMEASURED
        while (start := _choose(ctx, *operands, start, stop)) < stop:
            ctx.time_slice.spend(TUNING.max_chunk_cost)
            ctx.deadline.check()

    rounds = len(chosen) / max(len(lengths), 1)
    each = mmr_cost(1, rounds, vectors.inner * matrix.itemsize)
    split_uneven(ctx, task, len(lengths), lambda n: offsets.item(n) * each + n * SEGMENT_COST)
    filled = running_offsets(ctx, counts)
    if filled.item(-1) < len(chosen):
        chosen = take_runs(ctx, chosen, slots[:-1], filled)
    return chosen, filled


@intrinsic
def _dot(_: Any, vectors: Any, _depth: Any, _x: Any, _x_scale: Any, _y: Any, _y_scale: Any) -> Any:
    """Multiplies two rows in float64, where the products of float32 are exact."""
    dtype = np.dtype(vectors.dtype.name)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, depth, x, x_scale, y, y_scale = arguments
        total = Variable(zeros(builder, FLOAT64, _LANES))

        def entries(row: Any, scale: Any, at: Any, count: Any) -> Vector:
            first = address(context, builder, vectors, array, builder.mul(row, depth), depth)
            items = Memory(context, builder, builder.ptrtoint(first, I64), dtype, _LANES)
            loaded = items.load(at, count)
            return loaded * loaded.filled(scale) if dtype == FLOAT64 else loaded.astype(FLOAT64)

        def add(at: Any, count: Any) -> None:
            left, right = entries(x, x_scale, at, count), entries(y, y_scale, at, count)
            total.set(left.times_plus(right, total.get()))

        for_vectors(builder, I64(0), depth, _LANES, add)
        return total.get().folded(lambda low, high: low + high).item()

    row = (types.int64, types.float64)
    return types.float64(vectors, types.int64, *row, *row), emit


@inline
def _measure(vectors: Items, depth: int, row: int, state: _Candidate) -> bool:
    """Starts a candidate's state, and tells whether its vector is finite."""
    scale = 1.0
    squares = _dot(vectors, depth, row, scale, row, scale)
    if item_bytes(vectors) == 8 and not _LEAST_SQUARES < squares < _MOST_SQUARES:
        scale = _SCALE if squares < 1 else 1 / _SCALE
        squares = _dot(vectors, depth, row, scale, row, scale)
    state.scale, state.length = scale, np.sqrt(squares) if squares else 1.0
    state.closest, state.compared = -1.0, 0
    return bool(squares < np.inf)


@inline
def _value(score: float, closest: float, diversity: float) -> float:
    # An infinite score times zero would be NaN.
    return ((1 - diversity) * score if diversity < 1 else 0.0) - diversity * closest


@kernel(warm=["float64 float32 float64 float64"])
def _choose(
    scores: Items,
    vectors: Items,
    depth: int,
    offsets: Counts,
    settings: Items,
    states: int,
    bounds: ItemsOut,
    slots: Counts,
    chosen: CountsOut,
    counts: CountsOut,
    allowance: int,
    start: int,
    stop: int,
) -> int:
    """Works until the allowance is spent, and gives the list to go on with.

    A round may be left at any point, since what it learnt is in `bounds`. A candidate whose bound
    is NaN is out: it has been chosen, or never can be.
    """
    diversity, dot_cost = settings[0], depth * item_bytes(vectors) + ROW_COST
    for number in range(start, stop):
        first, end, slot = offsets[number], offsets[number + 1], slots[number]
        for count in range(counts[number], slots[number + 1] - slot):
            if allowance <= 0:
                return number
            best, greatest = -1, -np.inf
            for row in range(first, end):
                value, state = bounds[np.uint64(row)], _candidate_at(states, row)
                if count == 0:
                    if state.compared == _UNMEASURED:
                        if allowance <= 0:
                            return number
                        allowance -= dot_cost
                        is_in = _measure(vectors, depth, row, state) and not np.isnan(scores[row])
                        value = bounds[row] = np.inf if is_in else np.nan
                    value = value if np.isnan(value) else scores[row]
                while value > greatest or (best < 0 and value == greatest):
                    if state.compared == count:
                        best, greatest = row, value
                        break
                    if allowance <= 0:
                        return number
                    allowance -= dot_cost
                    other_row = first + chosen[slot + state.compared]
                    other = _candidate_at(states, other_row)
                    dot = _dot(vectors, depth, row, state.scale, other_row, other.scale)
                    state.closest = max(state.closest, min(dot / (state.length * other.length), 1))
                    state.compared += 1
                    value = bounds[row] = _value(scores[row], state.closest, diversity)
            if best < 0:
                break
            allowance -= (end - first) * _BOUND_COST
            chosen[slot + count], counts[number], bounds[best] = best - first, count + 1, np.nan
    return stop
