"""Scores a block's rows at once where the bounds leave many of them undecided.

Queries that want much the same rows share a tile, which is several times faster than scoring each
pair alone. This is what limits the time of a search on data that defeats the bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..jit import always_inline, inline, noinline
from ..simd.addresses import Address, float32_at, float64_at, int64_at, prefetch, record_dtype
from ..simd.blocks import BLOCK, load_first
from ..simd.emitting import CACHE_LINE, I32, I64, for_steps, load_at, store_at
from ..simd.intrinsics import bit_count, intrinsic, keep_small
from ..simd.vectors import register_bytes
from . import collector
from .conversion import FLOAT32_CODE, FLOAT64_CODE, convert_losslessly
from .exact import PARTIAL_SUMS, cosine_of, list_rows, score_rows, squares_of, to_keys
from .records import (
    COSINE,
    SQEUCLIDEAN,
    Query,
    Scan,
    Table,
    Thread,
    params_at,
    progress_at,
    query_at,
    table_at,
)

# A tile has so many queries, and so many rows.
_SIDE = 4
_QUERY_BYTES = record_dtype(Query).itemsize


def _emit_tile(builder: Any, lanes: int, is_distance: bool, *arguments: Any) -> None:
    """The sums of `exact`, in its order. A loop takes the partial sums that fill one register."""
    rows, vectors, width, out = arguments
    sums, items = (ir.VectorType(each, lanes) for each in (ir.DoubleType(), ir.FloatType()))
    whole = builder.and_(width, I64(-PARTIAL_SUMS))
    # With narrow registers there are also fewer of them, so a loop takes fewer rows.
    height = lanes // 2

    def partial_sums(some: list[Any], lane: int) -> list[list[Any]]:
        totals = [[cgutils.alloca_once_value(builder, sums(None)) for _ in some] for _ in vectors]

        def add(start: Any, count: Any = I64(lanes)) -> None:  # noqa: B008
            loaded = (load_first(builder, builder.gep(row, [start]), items, count) for row in some)
            entries = [builder.fpext(each, sums) for each in loaded]
            for vector, own in zip(vectors, totals, strict=True):
                q = load_at(builder, builder.gep(vector, [start]), sums)
                for x, total in zip(entries, own, strict=True):
                    # A product of two float32 numbers is exact, so fusing it changes no bit.
                    flags = [] if is_distance else ["contract"]
                    factors = [builder.fsub(q, x)] * 2 if is_distance else [q, x]
                    term = builder.fmul(*factors, flags=flags)
                    builder.store(builder.fadd(builder.load(total), term, flags=flags), total)

        for_steps(builder, I64(lane), whole, PARTIAL_SUMS, add)
        last = builder.add(whole, I64(lane))
        with builder.if_then(builder.icmp_signed("<", last, width)):
            add(last, builder.sub(width, last))
        return [[builder.load(each) for each in own] for own in totals]

    by_query: list[list[Any]] = [[] for _ in vectors]
    for top in range(0, _SIDE, height):
        parts = np.array(
            [partial_sums(rows[top : top + height], e) for e in range(0, PARTIAL_SUMS, lanes)]
        )
        while half := len(parts) // 2:
            parts = np.frompyfunc(builder.fadd, 2, 1)(parts[:half], parts[half:])
        for own, more in zip(by_query, parts[0], strict=True):
            own += [*more]

    def picked(a: Any, b: Any, places: list[int]) -> Any:
        return builder.shuffle_vector(a, b, ir.VectorType(I32, len(places))(places))

    # Two vectors are folded into one, until each lane holds a whole sum.
    folded, half = [each for own in by_query for each in own], lanes
    while half := half // 2:
        sides = [[at for at in range(2 * lanes) if at // half % 2 == side] for side in (0, 1)]
        pairs = zip(folded[::2], folded[1::2], strict=True)
        folded = [builder.fadd(*(picked(*pair, side) for side in sides)) for pair in pairs]
    for query in range(_SIDE):
        number, at = divmod(query * _SIDE, lanes)
        own = picked(folded[number], folded[number], [*range(at, at + _SIDE)])
        store_at(builder, own, builder.gep(out, [I64(query * BLOCK)]))


@intrinsic
def _tile(_: Any, _is_distance: Any, rows: Any, vectors: Any, _width: Any, out: Any) -> Any:
    """Writes each query's sums with the rows, BLOCK numbers after those of the last query."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        tuples = [cgutils.unpack_tuple(builder, each) for each in arguments[1:3]]
        lanes = register_bytes(context) // 8
        with builder.if_else(arguments[0]) as cases:
            for is_distance, case in zip((True, False), cases, strict=True):
                with case:
                    _emit_tile(builder, lanes, is_distance, *tuples, *arguments[3:])

    return types.void(types.boolean, rows, vectors, types.int64, out), emit


@always_inline
def _score_tile(table: Table, thread: Thread, members: Address, top: int) -> None:
    """Write the members' scores, before any weight or bias, with the listed rows from `top`."""
    width, starts, queries = table.width, int64_at(thread.bounds), int64_at(members)
    for i in range(_SIDE):
        starts[i] = table.entries + int64_at(thread.rows)[top + i] * width * table.item_bytes
        if table.dtype_code != FLOAT32_CODE:
            target = thread.staging + 4 * i * (width + BLOCK)
            convert_losslessly(starts[i], table.dtype_code, table.item_bytes, width, target)
            starts[i] = target
    rows = (
        float32_at(starts[0]),
        float32_at(starts[1]),
        float32_at(starts[2]),
        float32_at(starts[3]),
    )
    vectors = (
        float64_at(query_at(queries[0], 0).vector),
        float64_at(query_at(queries[1], 0).vector),
        float64_at(query_at(queries[2], 0).vector),
        float64_at(query_at(queries[3], 0).vector),
    )
    metric, scores = _metric(query_at(queries[0], 0)), float64_at(thread.keys + 8 * top)
    _tile(metric == SQEUCLIDEAN, rows, vectors, width, scores)
    if metric == COSINE:
        squares = squares_of(rows, vectors[0], width)
        for row in range(_SIDE):
            for member in range(_SIDE):
                at, norm = member * BLOCK + row, query_at(queries[member], 0).norm
                scores[at] = cosine_of(scores[at], norm, squares[row])


@inline
def _metric(query: Query) -> int:
    return params_at(query.params, 0).metric


@noinline
def score_undecided(scan: Scan, thread: Thread, first: int, following: int) -> None:
    """Score and offer the rows of a block that each query's `Progress` has as undecided."""
    keep_small()
    table, members, zero = table_at(scan.table, 0), int64_at(thread.products), int(np.int64(0))
    row_bytes, pairs = table.width * table.item_bytes, 0
    for i in range(scan.query_count):
        pairs += bit_count(progress_at(thread.progress, i).undecided)
    # The following block is likely to be undecided too, so the tiles share its prefetching.
    ahead = table.entries + following * row_bytes
    share = min(BLOCK * _SIDE * _SIDE * row_bytes // pairs, _SIDE * row_bytes)
    for i in range(scan.query_count):
        query, union, size = query_at(scan.queries, i), progress_at(thread.progress, i).undecided, 0
        for other in range(i, scan.query_count if union else i):
            own = progress_at(thread.progress, other).undecided
            is_alike = 2 * bit_count(own & ~union) < bit_count(own)
            if is_alike and _metric(query_at(scan.queries, other)) == _metric(query):
                for member in range(size, _SIDE):  # The last one fills the places that are left.
                    members[member] = scan.queries + other * _QUERY_BYTES
                union, size = union | own, size + 1
                if size == _SIDE or table.dtype_code == FLOAT64_CODE:
                    break
        count = list_rows(union, first, thread.rows, zero)
        if size == 1:
            progress_at(thread.progress, i).undecided = 0
            score_listed(table, thread, query, count)
        if size <= 1:
            continue
        for spare in range(count, count + _SIDE):
            int64_at(thread.rows)[spare] = first
        for top in range(0, count, _SIDE):
            for line in range(ahead, ahead + share, CACHE_LINE):
                prefetch(line)
            ahead += share
            _score_tile(table, thread, thread.products, top)
        thread.rows_scored += count  # A row of a tile takes about as long as one score alone.
        for member in range(size):
            query, keys = query_at(members[member], 0), thread.keys + 8 * member * BLOCK
            progress = progress_at(thread.progress, query.place)
            own, progress.undecided = progress.undecided, 0
            progress.scored += bit_count(own)
            to_keys(table, query, thread.rows, count, keys)
            for at in range(count):
                key, row = float64_at(keys)[at], int64_at(thread.rows)[at]
                if key >= query.threshold and own >> row - first & 1:
                    collector.offer(table, query, thread, key, collector.EXACT, row)


@noinline
def score_listed(table: Table, thread: Thread, query: Query, count: int) -> None:
    """Score and offer so many of `thread.rows`."""
    keep_small()
    score_rows(table, query, thread.rows, count, int(np.int64(0)), thread.keys, thread.staging)
    progress_at(thread.progress, query.place).scored += count
    thread.rows_scored += count
    for at in range(count):
        key = float64_at(thread.keys)[at]
        if key >= query.threshold:
            collector.offer(table, query, thread, key, collector.EXACT, int64_at(thread.rows)[at])
