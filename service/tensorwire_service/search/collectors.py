"""A collector decides which rows a search keeps, and holds them.

Its other half is in kernels/cpu/search/collector.py, which gives the scan its threshold.
"""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import offsets_of

from ..kernels.cpu.indexing.gather import pick
from ..kernels.cpu.search.collector import NO_ROW
from ..kernels.cpu.topk.selection import best_entries
from ..kernels.layout import Segments, even_offsets, running_offsets
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .params import SearchParams, SearchResult


class TopKCollector:
    """Keeps each query's best k rows. Query i has the places from slots[i] to slots[i + 1]."""

    def __init__(self, ctx: ExecContext, params: SearchParams) -> None:
        # No query has more than `self.k` results.
        self.slots, self.k = _slots(ctx, params)
        self.scores = ctx.budget.empty((self.slots.item(-1),), params.queries.dtype)
        self.positions = ctx.budget.empty(self.scores.shape, INT64)
        self.counts = ctx.budget.empty((len(params.queries),), INT64)

    @staticmethod
    def select(ctx: ExecContext, params: SearchParams, candidates: SearchResult) -> SearchResult:
        """Choose among scored rows. Of those with equal scores, the first wins."""
        slots = offsets_of(np.minimum(np.diff(candidates.offsets), params.k))
        scores = Segments(candidates.scores[:, None], candidates.offsets)
        best, places = best_entries(ctx, scores, slots, params.largest, None)
        positions = pick(ctx, scores._replace(matrix=candidates.positions[:, None]), places, slots)
        return SearchResult(best.ravel(), positions.ravel(), slots)

    def store(self, numbers: range, result: SearchResult) -> None:
        """Keep what another process found for these queries."""
        counts, slots = np.diff(result.offsets), self.slots[numbers.start : numbers.stop + 1]
        targets = np.arange(len(result.scores)) + (slots[:-1] - result.offsets[:-1]).repeat(counts)
        self.positions[slots[0] : slots[-1]] = NO_ROW
        self.scores[targets], self.positions[targets] = result.scores, result.positions
        self.counts[numbers.start : numbers.stop] = counts

    def result(self, ctx: ExecContext) -> SearchResult:
        """Call this once every query is answered. It drops the places that were left empty."""
        scores, positions = self.scores, self.positions
        if (found := int(self.counts.sum())) == len(scores):
            return SearchResult(scores, positions, self.slots)
        ctx.budget.reserve(len(scores) + found * (scores.itemsize + 8))
        is_filled, offsets = positions != NO_ROW, running_offsets(ctx, self.counts)
        return SearchResult(scores[is_filled], positions[is_filled], offsets)


def _slots(ctx: ExecContext, params: SearchParams) -> tuple[Tensor, int]:
    """A huge k usually means all rows, so each query then gets room for those that it can have."""
    count, k = len(params.queries), params.k
    if params.where is None or k <= TUNING.max_shared_k or not count:
        return even_offsets(ctx, count, k), k * bool(count)
    flags, room = np.atleast_2d(params.where), ctx.budget.empty((count,), INT64)

    def count_rows(start: int, stop: int) -> None:
        room[start:stop] = [min(np.count_nonzero(each), k) for each in flags[start:stop]]

    ctx.split(count_rows, len(flags), flags.size)
    room[len(flags) :] = room[0]
    return running_offsets(ctx, room), int(room.max())
