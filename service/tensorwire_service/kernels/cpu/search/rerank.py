"""The host's part in a search on a GPU: the queries' terms before it, and the scores after it.

Both are the CPU's own code, so the bounds are the proved ones, and the scores the same bits.
"""

from collections.abc import Sequence

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, Tensor

from ....resources.work import Work
from ...layout import even_offsets
from ...scanning import Ask, SearchResult
from ..jit import Counts, kernel
from ..simd.blocks import BLOCK
from .addresses import Address, address_of, record_dtype
from .bounds import quantize_query
from .delegating import best_of
from .exact import PARTIAL_SUMS, load_query, score_rows
from .parts import SearchTask
from .quantizer import table_record
from .records import Query, query_at, table_at

# Of a row that has to be fetched from memory, beside its bytes.
_ROW_COST = 512


class Batch:
    """All the queries of some asks, numbered in turn."""

    def __init__(self, work: Work, table: Tensor, centre: Tensor, asks: Sequence[Ask]) -> None:
        self._work, self._table, self._asks = work, table, asks
        self._record = table_record(table, address_of(centre))
        # Kernels know the parts by their addresses. The device applies the other two filters.
        self._parts = [
            SearchTask(work, q._replace(where=None, excluded=None), even_offsets(work, n, 0), 0)
            for q, n in ((ask.question, len(ask.question.queries)) for ask in asks)
        ]
        self.sizes = [len(part.counts) for part in self._parts]
        self.queries = np.zeros(count := sum(self.sizes), record_dtype(Query))
        self.queries["params"] = np.repeat([part.params for part in self._parts], self.sizes)
        self.queries["number"] = np.concatenate([np.arange(size) for size in self.sizes])
        padded = table.shape[1] + BLOCK + -table.shape[1] % PARTIAL_SUMS
        self._vectors = work.budget.empty((count, padded), FLOAT64)
        codes, floats = np.zeros((2, count, padded), FLOAT32)
        addresses = map(address_of, (self._record, self.queries, self._vectors, codes, floats))
        _describe_and_code(work, *addresses, count, padded)
        # v, in the terms of `bounds`, with zeros up to a multiple of four.
        self.operands = floats[:, 1 : 1 + len(centre)]

    def best(self, rows: Tensor, offsets: Tensor) -> list[SearchResult]:
        """For each ask, from each query's rising rows, which `offsets` cuts."""
        work, table = self._work, self._table
        keys = work.budget.empty(rows.shape, FLOAT64)

        def task(start: int, stop: int) -> None:
            staging = np.empty(self._vectors.shape[1], FLOAT64)
            addresses = map(address_of, (self._record, self.queries, staging, keys))
            _score(work, *addresses, rows, offsets, start, stop)

        work.split(task, len(self.queries), len(rows) * (_ROW_COST + table[0].nbytes))
        qualifying = np.flatnonzero(~np.isnan(keys))
        keys, rows, offsets = keys[qualifying], rows[qualifying], qualifying.searchsorted(offsets)
        answers, first = [], 0
        for (question, k, *_), size in zip(self._asks, self.sizes, strict=True):
            own, first = offsets[first : first + size + 1], first + size
            used = slice(own[0], own[-1])
            found = best_of(
                work, SearchResult(keys[used], rows[used], own - own[0]), k, largest=True
            )
            scores = found.scores if question.largest else -found.scores
            if question.ranks_nan:
                scores[np.isinf(scores)] = np.nan
            with np.errstate(over="ignore"):
                answers.append(found._replace(scores=scores.astype(question.queries.dtype)))
        return answers


@kernel(warm=[])
def _describe_and_code(
    record: Address,
    queries: Address,
    vectors: Address,
    codes: Address,
    floats: Address,
    count: int,
    pitch: int,
) -> None:
    table = table_at(record, 0)
    for i in range(count):
        load_query(table, query_at(queries, i), vectors + 8 * i * pitch)
        quantize_query(table, query_at(queries, i), codes + 4 * i * pitch, floats + 4 * i * pitch)


@kernel(warm=[])
def _score(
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
