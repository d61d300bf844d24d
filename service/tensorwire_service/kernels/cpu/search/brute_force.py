"""Scores rows without bounds: all of a table's, or those that a range search listed."""

from collections.abc import Sequence
from itertools import accumulate
from math import isnan

import numpy as np

from tensorwire._core.dtypes import FLOAT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, even_offsets
from ..jit import Counts, kernel
from ..parallel.split import segment_at
from ..simd.addresses import NULL, Address, address_of, float64_at, int64_at, record_dtype, start_of
from ..simd.blocks import BLOCK
from ..simd.intrinsics import bit_count
from ..topk.selection import best_entries
from .bounds import quantize_query
from .collector import write_result
from .exact import PARTIAL_SUMS, list_rows, load_query, score_rows
from .filters import is_excluded, where_mask
from .groups import cap_groups
from .quantizer import table_record
from .records import NO_ROW, Queries, Query, params_at, query_at, query_records, table_at, work_at
from .underflow import with_gradual_underflow

# Scoring a row, in bytes moved: so much for each entry, and so much more.
_ENTRY_COST, _ROW_COST = 1, 256
# Fetching a candidate from memory costs this much, beside its bytes.
_FETCH_COST = 512
_GREATEST_INT8 = 127


class QueryBatch:
    """The queries of some searches, numbered in order and ready to be scored."""

    def __init__(
        self,
        ctx: ExecContext,
        table: Tensor,
        searches: Sequence[Queries],
        centre: Tensor | None = None,
    ) -> None:
        """With an index's centre, it also quantizes the queries, for a GPU's scan."""
        self.table, self.searches = table, searches
        # The queries of search i are from starts[i] to starts[i + 1].
        self.starts = list(accumulate((len(each.numbers) for each in searches), initial=0))
        count, width = self.starts[-1], table.shape[1]
        self.pitch = pitch = width + BLOCK + -width % PARTIAL_SUMS
        ctx.budget.reserve(
            count * record_dtype(Query).itemsize + ctx.pool.threads * 8 * (pitch + 2 * BLOCK)
        )
        self.queries = query_records(searches)
        self._table = table_record(table, NULL if centre is None else address_of(centre))
        self.vectors = ctx.budget.empty((count, pitch), FLOAT64)
        self.addresses = address_of(self._table), address_of(self.queries)
        coded = NULL
        if centre is not None:
            # Each row has an int32 with which its sums start, then p of `bounds`, and then zeros.
            # The four after the last are scratch.
            self.coded = np.zeros((count + 4, pitch), np.int8)[:count]
            coded = address_of(self.coded)
        _load(ctx, *self.addresses, count, pitch, address_of(self.vectors), coded)

    def keys_of(self, ctx: ExecContext, rows: Tensor, offsets: Tensor) -> Tensor:
        """The exact keys of each query's rows, which are from offsets[i] to offsets[i + 1]."""
        keys = ctx.budget.empty(rows.shape, FLOAT64)

        def score(start: int, stop: int) -> None:
            staging = np.empty(self.pitch, FLOAT64)
            addresses = *self.addresses, address_of(staging), address_of(keys)
            _score_listed(ctx, *addresses, rows, offsets, start, stop)

        ctx.split(score, len(rows), len(rows) * (_FETCH_COST + self.table[0].nbytes))
        return keys


def search_by_sorting(
    ctx: ExecContext, table: Tensor, queries: Queries, slots: Tensor, groups: Tensor | None
) -> None:
    """For so many results, or such wide rows, that bounds would not pay."""
    held, count = ctx.budget.held, max(TUNING.max_sorted_keys // sum(table.shape), 1)
    for start in queries.numbers[::count]:
        numbers = queries.numbers[start : start + count]
        own_slots = slots[start : start + len(numbers) + 1] - slots[start]
        batch = QueryBatch(ctx, table, [queries._replace(numbers=numbers)])
        _sort_batch(ctx, batch, own_slots, groups)
        ctx.budget.release_to(held)


def _sort_batch(ctx: ExecContext, batch: QueryBatch, slots: Tensor, groups: Tensor | None) -> None:
    (rows, width), count = batch.table.shape, len(batch.queries)
    # Keys are negated here, so that the NaN of a row that does not qualify sorts last.
    negated = ctx.budget.empty((count, rows), FLOAT64)

    def score(start: int, stop: int) -> None:
        scratch = np.empty(2 * BLOCK + batch.pitch, FLOAT64)
        addresses = address_of(scratch), address_of(negated)
        _score_all(ctx, *batch.addresses, count, *addresses, start, stop)

    ctx.split(score, rows, batch.table.nbytes + negated.size * (_ENTRY_COST * width + _ROW_COST))
    by_query = Segments(negated.reshape(-1, 1), even_offsets(ctx, count, rows))
    ranked = slots if groups is None else by_query.offsets
    best, positions = (each.ravel() for each in best_entries(ctx, by_query, ranked, False, None))
    if groups is not None:
        cap_groups(ctx, groups, positions, ranked, batch.searches[0].k)
    _write(ctx, *batch.addresses, address_of(best), positions, ranked)


@with_gradual_underflow
@kernel(warm=["int64"])
def _load(
    record: Address, queries: Address, count: int, pitch: int, vectors: Address, coded: Address
) -> None:
    for i in range(count):
        table, query = table_at(record, 0), query_at(queries, i)
        load_query(table, query, vectors + 8 * i * pitch)
        if coded != NULL:
            quantize_query(table, query, _GREATEST_INT8, coded + i * pitch, coded + count * pitch)


@with_gradual_underflow
@kernel(warm=["int64"])
def _score_listed(
    record: Address,
    queries: Address,
    staging: Address,
    keys: Address,
    rows: Counts,
    offsets: Counts,
    start: int,
    stop: int,
) -> None:
    for i in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        first, table = max(offsets[i], start), table_at(record, 0)
        listed, count = start_of(rows) + 8 * first, min(offsets[i + 1], stop) - first
        out, fetched = keys + 8 * first, int(np.int64(0))
        score_rows(table, query_at(queries, i), listed, count, fetched, out, staging)


@with_gradual_underflow
@kernel(warm=["int64"])
def _score_all(
    record: Address,
    queries: Address,
    count: int,
    scratch: Address,
    out: Address,
    start: int,
    stop: int,
) -> None:
    table, keys, staging = table_at(record, 0), scratch + 8 * BLOCK, scratch + 16 * BLOCK
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for i in range(count):
            query, negated = query_at(queries, i), float64_at(out + 8 * i * table.rows)
            kept = list_rows(where_mask(query, first, rows), first, scratch, int(np.int64(0)))
            score_rows(table, query, scratch, kept, kept, keys, staging)
            for row in range(first, first + rows):
                negated[row] = np.nan
            for at in range(kept):
                if not is_excluded(query, int64_at(scratch)[at]):
                    negated[int64_at(scratch)[at]] = -float64_at(keys)[at]


@with_gradual_underflow
@kernel(warm=["int64"])
def _write(
    record: Address, queries: Address, negated: Address, rows: Counts, ranked: Counts
) -> None:
    table, keys = table_at(record, 0), float64_at(negated)
    for i in range(len(ranked) - 1):
        query = query_at(queries, i)
        params, found, kept = params_at(query.params, 0), 0, 0
        first = int64_at(params.slots)[query.number]
        for at in range(ranked[i], ranked[i + 1]):
            if rows[at] != NO_ROW and not isnan(keys[at]):
                write_result(table, params, first + found, -keys[at], rows[at])
                found += 1
        for slot in range(first + found, first + query.k):
            int64_at(params.positions)[slot] = NO_ROW
        for row in range(0, table.rows, BLOCK):
            kept += bit_count(where_mask(query, row, min(BLOCK, table.rows - row)))
        work, int64_at(params.counts)[query.number] = work_at(params.work, query.number), found
        work.in_blocks, work.one_by_one, work.scored = 0, kept, kept
