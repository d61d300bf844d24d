"""Late interaction between each query and its own candidates, which are read where they lie.

A pair is a query and one candidate. The query's vectors fill the lanes of a register, so the best
product for each is kept by comparing registers, and no product is ever stored.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT32, FLOAT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, lengths_of, repeated, running_offsets, stretches, tabulated
from ..jit import Counts, Items, ItemsOut, kernel
from ..matmul.interaction import Sequences, extreme_products
from ..matmul.scores import DEEPEST, GROUP_BYTES, STRIP_ROWS, StripOperands, multiply_strip
from ..parallel.regions import parallel_for
from ..parallel.split import segment_at
from ..pointwise.drivers import contiguous
from ..simd.addresses import NULL, address_of, start_of
from ..simd.emitting import CACHE_LINE, I64, for_vectors, load_at, store_at
from ..simd.floats import LANES
from ..simd.intrinsics import fill_items, intrinsic, item_bytes
from ..simd.loops import Group, Loop, call_loop
from ..simd.memory import Memory
from ..simd.vectors import Vector, item_type, where

_MULTIPLICATION_COST = 1 / 8
# A product is one running total, so longer vectors are left to BLAS, which rounds less.
_MAX_DEPTH = 4 * DEEPEST


class Candidates(NamedTuple):
    """Each candidate is a run of the rows of a contiguous matrix."""

    rows: Tensor
    starts: Tensor
    lengths: Tensor
    # Query q has the candidates offsets[q] to offsets[q + 1].
    offsets: Tensor


def maxsim_cost(query_length: Any, document_length: Any, depth: int) -> Any:
    """Gives the cost of a pair, or an array of them. Spare lanes and rows are multiplied too."""
    column_cost = (depth + LANES) * _MULTIPLICATION_COST
    return (query_length + LANES) * column_cost * (document_length + STRIP_ROWS)


def maxsim_scores(ctx: ExecContext, queries: Segments, candidates: Candidates) -> Tensor:
    """Gives a score for each candidate, in the dtype of the queries: float32 or float64."""
    dtype, depth, limit = queries.matrix.dtype, queries.inner, TUNING.max_chunk_cost
    query_lengths = repeated(ctx, lengths_of(ctx, queries.offsets), candidates.offsets)

    def costs_at(part: slice) -> Tensor:
        costs = maxsim_cost(query_lengths[part], candidates.lengths[part], depth)
        return np.asarray(costs.clip(limit + 1 if depth > _MAX_DEPTH else 1, limit + 1), np.int64)

    costs = tabulated(ctx, len(query_lengths), costs_at)
    totals = ctx.budget.empty(costs.shape, FLOAT64)
    _score_small_pairs(ctx, queries, candidates, costs, totals)
    for part in stretches(ctx, len(costs)):
        for pair in part.start + np.flatnonzero(costs[part] > limit):
            totals[pair] = _score_large_pair(ctx, queries, candidates, pair)
    return contiguous(ctx, totals, dtype)


def _score_small_pairs(
    ctx: ExecContext, queries: Segments, candidates: Candidates, costs: Tensor, totals: Tensor
) -> None:
    """Skips each pair that is too costly for one call of the kernel."""
    dtype, depth, rows = queries.matrix.dtype, queries.inner, candidates.rows
    widen = NULL if rows.dtype == dtype else _WIDENING.addresses(ctx, rows.dtype)[dtype.char]
    group = GROUP_BYTES // dtype.itemsize
    room = group + min(depth, _MAX_DEPTH) * (group + STRIP_ROWS)
    ctx.budget.reserve(min(ctx.pool.threads, len(totals)) * (room * dtype.itemsize + CACHE_LINE))
    operands = (
        *(queries.matrix.ravel(), queries.offsets, depth),
        *(address_of(rows), rows.itemsize, widen, *candidates[1:]),
        *(costs, TUNING.max_chunk_cost, totals),
    )
    cost, scratch = running_offsets(ctx, costs).item, (room, dtype)
    parallel_for(ctx, _score_pairs, operands, len(totals), cost, scratch=scratch)


def _score_large_pair(
    ctx: ExecContext, queries: Segments, candidates: Candidates, pair: int
) -> float:
    ctx.deadline.check()
    number = candidates.offsets.searchsorted(pair, "right") - 1
    query = queries.matrix[queries.offsets[number] : queries.offsets[number + 1]]
    rows = candidates.rows[candidates.starts[pair] :][: candidates.lengths[pair]]
    if not (query.size and rows.size):
        return -np.inf if len(query) and not len(rows) else 0.0
    held, document = ctx.budget.held, Sequences(rows, np.array([0, len(rows)]))
    with np.errstate(all="ignore"):
        total = extreme_products(ctx, document, query.T, query.dtype, True).sum(dtype=FLOAT64)
    ctx.budget.release_to(held)
    return float(total)


def _widen(source: DType, target: DType, context: Any, builder: Any, *arguments: Any) -> None:
    origin, to, count = arguments
    items = Memory(context, builder, origin, source, LANES)
    floats = Memory(context, builder, to, target, LANES)
    for_vectors(builder, I64(0), count, LANES, lambda at, n: floats.store(items.load(at, n), at, n))


_WIDENING = Group(
    "maxsim_widening",
    lambda source: {to.char: Loop(3, partial(_widen, source, to)) for to in (FLOAT32, FLOAT64)},
)


class _Strip(NamedTuple):
    address: int
    rows: int
    # So many of the query's vectors are packed.
    lanes: int
    depth: int
    # The stored rows that come next are at this address, with so many bytes an entry.
    later: int
    later_item_bytes: int


@intrinsic
def _keep_best(_: Any, scratch: Any, strip: Any) -> Any:
    """`scratch` starts with the best product so far for each lane, and then the packed query."""
    dtype = np.dtype(scratch.dtype.name)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        first, rows, lanes, depth, later, size = cgutils.unpack_tuple(builder, arguments[1])
        best = context.make_array(scratch)(context, builder, arguments[0]).data

        def keep(totals: list[Vector]) -> None:
            kept = totals[0].holding(load_at(builder, best, totals[0].value.type))
            kept = reduce(lambda x, y: where((y > x) | y.is_nan, y, x), totals, kept)
            store_at(builder, kept.value, best)

        table = builder.inttoptr(first, item_type(dtype).as_pointer())
        query = builder.gep(best, [I64(GROUP_BYTES // dtype.itemsize)])
        ahead = builder.inttoptr(later, cgutils.voidptr_t), builder.mul(size, I64(STRIP_ROWS))
        operands = StripOperands(dtype, table, rows, query, lanes, depth, *ahead)
        multiply_strip(builder, operands, keep)

    return types.void(scratch, strip), emit


@kernel(warm=["float32 float64 float32"])
def _score_pairs(
    queries: Items,
    query_offsets: Counts,
    depth: int,
    documents: int,
    item_size: int,
    widen: int,
    starts: Counts,
    lengths: Counts,
    offsets: Counts,
    costs: Counts,
    max_cost: int,
    totals: ItemsOut,
    scratch: ItemsOut,
    start: int,
    stop: int,
) -> None:
    group, row_bytes = GROUP_BYTES // item_bytes(queries), depth * item_size
    widened = start_of(scratch) + (1 + depth) * GROUP_BYTES
    fill_items(totals, start, stop - start, 0)
    fill_items(scratch, 0, len(scratch), 0)
    for query in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        first, end = max(offsets[query], start), min(offsets[query + 1], stop)
        while first < end and costs[first] > max_cost:
            first += 1
        if first == end:
            continue
        for top in range(query_offsets[query], query_offsets[query + 1], group):
            lanes = min(group, query_offsets[query + 1] - top)
            for lane in range(lanes):
                for i in range(depth):
                    entry = queries[np.uint64((top + lane) * depth + i)]
                    scratch[np.uint64((1 + i) * group + lane)] = entry
            for pair in range(first, end):
                for lane in range(group):
                    scratch[lane] = -np.inf
                following = documents + starts[min(pair + 1, stop - 1)] * row_bytes
                for row in range(0, lengths[pair] * (costs[pair] <= max_cost), STRIP_ROWS):
                    at, left = documents + (starts[pair] + row) * row_bytes, lengths[pair] - row
                    later = at + STRIP_ROWS * row_bytes if left > STRIP_ROWS else following
                    rows = min(left, STRIP_ROWS)
                    if widen != NULL:
                        call_loop(widen, (at, widened, rows * depth))
                        at = widened
                    _keep_best(scratch, _Strip(at, rows, lanes, depth, later, item_size))
                total = totals[pair]
                for lane in range(lanes):
                    total += scratch[lane]
                totals[pair] = total
