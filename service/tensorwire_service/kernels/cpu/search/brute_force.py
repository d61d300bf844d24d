"""Scores every row and sorts, for so many results, or such wide rows, that bounds would not pay."""

from math import isnan

import numpy as np

from tensorwire._core.dtypes import FLOAT64, Tensor

from ....resources.work import Work
from ...layout import Segments, even_offsets
from ..jit import Counts, kernel
from ..simd.blocks import BLOCK
from ..topk.selection import best_entries
from .addresses import Address, address_of, float64_at, int64_at, record_dtype
from .collector import NO_ROW, write_result
from .exact import PARTIAL_SUMS, load_query, score_rows
from .filters import is_excluded, where_mask
from .parts import SearchTask
from .quantizer import table_record
from .records import Query, params_at, query_at, table_at

# Several queries share a reading of the table while their keys and entries are no more than this.
MOST_KEYS = 1 << 22
# Scoring a row, in bytes moved: so much for each entry, and so much more.
_ENTRY_COST, _ROW_COST = 1, 256


def search_by_sorting(work: Work, table: Tensor, part: SearchTask) -> None:
    total, held = len(part.counts), work.budget.held
    group = max(MOST_KEYS // sum(table.shape), 1)
    for start in range(0, total, group):
        _rank_group(work, table, part, start, min(start + group, total))
        work.budget.release_to(held)


def _rank_group(work: Work, table: Tensor, part: SearchTask, start: int, stop: int) -> None:
    (rows, width), count, record = table.shape, stop - start, table_record(table)
    padded = width + BLOCK + -width % PARTIAL_SUMS
    # Keys are negated here, so that the NaN of a row that does not qualify sorts last.
    negated, vectors = (work.budget.empty((count, n), FLOAT64) for n in (rows, padded))
    work.budget.reserve(count * record_dtype(Query).itemsize + work.pool.threads * 8 * padded)
    queries = np.zeros(count, record_dtype(Query))
    queries["params"], queries["number"] = part.params, range(start, stop)
    shared = address_of(record), address_of(queries), count
    _describe(work, *shared, address_of(vectors), 8 * padded)

    def task(first: int, last: int) -> None:
        staging = np.empty(padded, FLOAT64)
        _score_all(work, *shared, address_of(staging), address_of(negated), first, last)

    work.split(task, rows, table.nbytes + negated.size * (_ENTRY_COST * width + _ROW_COST))
    by_query = Segments(negated.reshape(-1, 1), even_offsets(work, count, rows))
    slots = part.slots[start : stop + 1] - part.slots[start]
    best, positions = best_entries(work, by_query, slots, False, None)
    best = best.ravel()
    _write(work, *shared, address_of(best), positions.ravel())


@kernel(warm=["int64"])
def _describe(record: Address, queries: Address, count: int, vectors: Address, step: int) -> None:
    for i in range(count):
        load_query(table_at(record, 0), query_at(queries, i), vectors + i * step)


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
