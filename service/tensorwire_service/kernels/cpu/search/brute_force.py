"""Scores rows without bounds: all of a table's, or the candidates that a GPU has found."""

from collections.abc import Sequence
from itertools import accumulate
from math import isnan

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, even_offsets
from ..jit import Counts, kernel
from ..simd.addresses import NULL, Address, address_of, float64_at, int64_at, record_dtype
from ..simd.blocks import BLOCK
from ..topk.selection import best_entries
from .bounds import quantize_query
from .collector import NO_ROW, write_result
from .exact import PARTIAL_SUMS, load_query, score_rows
from .filters import is_excluded, where_mask
from .quantizer import table_record
from .records import Queries, Query, params_at, query_at, query_records, table_at
from .underflow import with_gradual_underflow

# Scoring a row, in bytes moved: so much for each entry, and so much more.
_ENTRY_COST, _ROW_COST = 1, 256
# Fetching a candidate from memory costs this much, beside its bytes.
_FETCH_COST = 512


class QueryBatch:
    """The queries of some searches, numbered in order and ready to be scored."""

    def __init__(
        self,
        ctx: ExecContext,
        table: Tensor,
        searches: Sequence[Queries],
        centre: Tensor | None = None,
    ) -> None:
        """With an index's centre, it also works out the queries' terms in `bounds`."""
        self.table, self.searches = table, searches
        # The queries of search i are from starts[i] to starts[i + 1].
        self.starts = list(accumulate((len(each.numbers) for each in searches), initial=0))
        count, width = self.starts[-1], table.shape[1]
        self.pitch = pitch = width + BLOCK + -width % PARTIAL_SUMS
        ctx.budget.reserve(count * record_dtype(Query).itemsize + ctx.pool.threads * 8 * pitch)
        self.queries = query_records(searches)
        self._table = table_record(table, NULL if centre is None else address_of(centre))
        self._vectors = ctx.budget.empty((count, pitch), FLOAT64)
        self.addresses = address_of(self._table), address_of(self.queries)
        if centre is None:
            _load(ctx, *self.addresses, count, pitch, address_of(self._vectors), NULL)
            return
        operands = np.zeros((count, 2, pitch), FLOAT32)
        _load(ctx, *self.addresses, count, pitch, address_of(self._vectors), address_of(operands))
        # This is v in the terms of `bounds`, with zeros up to a multiple of four.
        self.operands = operands[:, 1, 1 : 1 + len(centre)]

    def keys_of(self, ctx: ExecContext, rows: Tensor, offsets: Tensor) -> Tensor:
        """The exact keys of each query's rows, which are from offsets[i] to offsets[i + 1]."""
        keys = ctx.budget.empty(rows.shape, FLOAT64)

        def score(start: int, stop: int) -> None:
            staging = np.empty(self.pitch, FLOAT64)
            addresses = *self.addresses, address_of(staging), address_of(keys)
            _score_listed(ctx, *addresses, rows, offsets, start, stop)

        ctx.split(score, len(self.queries), len(rows) * (_FETCH_COST + self.table[0].nbytes))
        return keys


def search_by_sorting(ctx: ExecContext, table: Tensor, queries: Queries, slots: Tensor) -> None:
    """For so many results, or such wide rows, that bounds would not pay."""
    held, group = ctx.budget.held, max(TUNING.max_sorted_keys // sum(table.shape), 1)
    for start in queries.numbers[::group]:
        some = queries._replace(numbers=range(start, min(start + group, queries.numbers.stop)))
        own_slots = slots[start : some.numbers.stop + 1] - slots[start]
        _sort_group(ctx, QueryBatch(ctx, table, [some]), own_slots)
        ctx.budget.release_to(held)


def _sort_group(ctx: ExecContext, batch: QueryBatch, slots: Tensor) -> None:
    (rows, width), count = batch.table.shape, len(batch.queries)
    # Keys are negated here, so that the NaN of a row that does not qualify sorts last.
    negated = ctx.budget.empty((count, rows), FLOAT64)

    def score(start: int, stop: int) -> None:
        staging = np.empty(batch.pitch, FLOAT64)
        addresses = address_of(staging), address_of(negated)
        _score_all(ctx, *batch.addresses, count, *addresses, start, stop)

    ctx.split(score, rows, batch.table.nbytes + negated.size * (_ENTRY_COST * width + _ROW_COST))
    by_query = Segments(negated.reshape(-1, 1), even_offsets(ctx, count, rows))
    best, positions = best_entries(ctx, by_query, slots, False, None)
    best = best.ravel()
    _write(ctx, *batch.addresses, count, address_of(best), positions.ravel())


@with_gradual_underflow
@kernel(warm=["int64"])
def _load(
    record: Address, queries: Address, count: int, pitch: int, vectors: Address, operands: Address
) -> None:
    for i in range(count):
        table, query, own = table_at(record, 0), query_at(queries, i), operands + 8 * i * pitch
        load_query(table, query, vectors + 8 * i * pitch)
        if operands != NULL:
            quantize_query(table, query, own, own + 4 * pitch)


@with_gradual_underflow
@kernel(warm=[])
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
    table = table_at(record, 0)
    for i in range(start, stop):
        for at in range(offsets[i], offsets[i + 1]):
            score_rows(
                table, query_at(queries, i), rows[at], int(np.int64(1)), keys + 8 * at, staging
            )


@with_gradual_underflow
@kernel(warm=["int64"])
def _score_all(
    record: Address,
    queries: Address,
    count: int,
    staging: Address,
    out: Address,
    start: int,
    stop: int,
) -> None:
    table = table_at(record, 0)
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for i in range(count):
            query, keys = query_at(queries, i), out + 8 * (i * table.rows + first)
            allowed = where_mask(query, first, rows)
            score_rows(table, query, first, allowed, keys, staging)
            for bit in range(rows):
                is_in = allowed >> bit & 1 and not is_excluded(query, first + bit)
                float64_at(keys)[bit] = -float64_at(keys)[bit] if is_in else np.nan


@with_gradual_underflow
@kernel(warm=["int64"])
def _write(record: Address, queries: Address, count: int, negated: Address, rows: Counts) -> None:
    at, keys = 0, float64_at(negated)
    for i in range(count):
        query = query_at(queries, i)
        params, found = params_at(query.params, 0), 0
        first = int64_at(params.slots)[query.number]
        for slot in range(first, first + query.k):
            row = NO_ROW if isnan(keys[at]) else rows[at]
            write_result(table_at(record, 0), params, slot, -keys[at], row)
            at, found = at + 1, found + (row != NO_ROW)
        int64_at(params.counts)[query.number] = found
