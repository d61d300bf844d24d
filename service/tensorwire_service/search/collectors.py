"""A collector decides which rows a search keeps, and holds them.

Its other half is in kernels/cpu/search/collector.py, which gives the scan its threshold.
"""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import TensorwireError, error
from tensorwire._core.ragged import offsets_of

from ..kernels.cpu.indexing.gather import pick, take, take_runs, true_places
from ..kernels.cpu.pointwise.drivers import contiguous
from ..kernels.cpu.search.groups import cap_groups, groups_record
from ..kernels.cpu.search.records import NO_ROW
from ..kernels.cpu.topk.selection import best_entries
from ..kernels.layout import Segments, even_offsets, running_offsets
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .params import SearchParams, SearchResult

# A range search holds about this many bytes for each row that it lists, scores and ranks.
_RANGE_BYTES = 48


class Groups:
    """The kernels' record of a search's groups, with the arrays that it points to."""

    def __init__(self, ctx: ExecContext, params: SearchParams) -> None:
        assert params.group is not None
        nulls = None if params.group_nulls is None else contiguous(ctx, params.group_nulls)
        self._arrays = contiguous(ctx, params.group), nulls
        self.record = groups_record(*self._arrays, params.per_group)


def select(ctx: ExecContext, params: SearchParams, candidates: SearchResult) -> SearchResult:
    """Choose among scored rows. Of those with equal scores, the first wins."""
    slots = candidates.offsets
    if params.group is None:
        slots = offsets_of(np.minimum(np.diff(slots), params.k))
    scores = Segments(candidates.scores[:, None], candidates.offsets)
    best, places = best_entries(ctx, scores, slots, params.largest, None)
    positions = pick(ctx, scores._replace(matrix=candidates.positions[:, None]), places, slots)
    best, positions = best.ravel(), positions.ravel()
    if params.group is not None:
        groups = Groups(ctx, params)
        cap_groups(ctx, groups.record, positions, slots, params.k)
        ctx.budget.reserve(len(positions))
        kept = true_places(ctx, positions != NO_ROW)
        best, positions, slots = (
            take(ctx, best, kept),
            take(ctx, positions, kept),
            kept.searchsorted(slots),
        )
    return SearchResult(best, positions, slots, candidates.work)


class Collector:
    """Query i has the places from slots[i] to slots[i + 1], and finds counts[i] rows."""

    def __init__(self, ctx: ExecContext, slots: Tensor, k: int) -> None:
        # No query has a heap of more than `k` rows.
        self.slots, self.k = slots, k
        self.positions = ctx.budget.empty((slots.item(-1),), INT64)
        ctx.budget.reserve(32 * len(slots))
        self.counts, self.work = (
            np.zeros(len(slots) - 1, INT64),
            np.zeros((len(slots) - 1, 3), INT64),
        )


class TopKCollector(Collector):
    """Keeps each query's best k rows, within the threshold and the caps of their groups."""

    def __init__(self, ctx: ExecContext, params: SearchParams) -> None:
        super().__init__(ctx, *_slots(ctx, params))
        self.scores = ctx.budget.empty(self.positions.shape, params.queries.dtype)
        self.groups = None if params.group is None else Groups(ctx, params)

    def store(self, numbers: range, result: SearchResult) -> None:
        """Keep what another process found for these queries."""
        counts, slots = np.diff(result.offsets), self.slots[numbers.start : numbers.stop + 1]
        targets = np.arange(len(result.scores)) + (slots[:-1] - result.offsets[:-1]).repeat(counts)
        self.positions[slots[0] : slots[-1]] = NO_ROW
        self.scores[targets], self.positions[targets] = result.scores, result.positions
        self.counts[numbers.start : numbers.stop], self.work[numbers.start] = counts, result.work

    def result(self, ctx: ExecContext) -> SearchResult:
        """Call this once every query is answered. It drops the places that were left empty."""
        scores, positions, work = self.scores, self.positions, self.work.sum(0)
        if (found := int(self.counts.sum())) == len(scores):
            return SearchResult(scores, positions, self.slots, work)
        ctx.budget.reserve(len(scores) + found * (scores.itemsize + 8))
        is_filled, offsets = positions != NO_ROW, running_offsets(ctx, self.counts)
        return SearchResult(scores[is_filled], positions[is_filled], offsets, work)


class RangeCollector(Collector):
    """Lists all rows within the threshold. Past a query's slots, it only counts them."""

    def __init__(
        self, ctx: ExecContext, params: SearchParams, rows: int, slots: Tensor | None
    ) -> None:
        count = len(params.queries)
        self.max_found = min(int(min(ctx.budget.room, 2**62)) // _RANGE_BYTES, params.max_found)
        if slots is None:
            room = (
                min(TUNING.range_rows, self.max_found) // max(count, 1) + TUNING.range_rows_a_query
            )
            slots = even_offsets(ctx, count, min(room, rows))
        super().__init__(ctx, slots, 1)
        self.overflow_left = np.array([self.max_found], INT64)
        # What other processes found is here, by the number of its first query.
        self.parts: dict[int, SearchResult] = {}

    def store(self, numbers: range, result: SearchResult) -> None:
        self.counts[numbers.start : numbers.stop] = np.diff(result.offsets)
        self._check_room()
        self.parts[numbers.start] = result

    def overflowed(self) -> Tensor:
        """Flags the queries that must be scanned again. Refuses more rows than memory can hold."""
        self._check_room()
        flags: Tensor = self.counts > np.diff(self.slots)
        return flags

    def listed(self, ctx: ExecContext) -> Tensor:
        """The rows of the other queries, each as query * rows + row."""
        offsets = running_offsets(ctx, np.where(self.overflowed(), 0, self.counts))
        return take_runs(ctx, self.positions, self.slots[:-1], offsets)

    def _check_room(self) -> None:
        if self.counts.sum() > self.max_found or self.overflow_left[0] < 0:
            raise too_many_found(self.max_found)


def too_many_found(max_found: int) -> TensorwireError:
    return error(
        "limit_exceeded",
        f"over {max_found:,} rows are within the threshold, which is more than fit in "
        "max_request_bytes; give k, or a stricter threshold",
    )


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
