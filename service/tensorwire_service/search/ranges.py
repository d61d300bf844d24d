"""Finishes a range search: lists what overflowed its first scan, then scores and ranks all rows."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import INT64

from ..kernels.cpu.pointwise.drivers import apply_into, contiguous, joined
from ..kernels.cpu.search.brute_force import QueryBatch
from ..kernels.cpu.sort.sorting import sort
from ..kernels.layout import Segments, even_offsets, running_offsets
from ..resources.context import ExecContext
from .collectors import RangeCollector, select
from .params import SearchResult, concatenated, rounded_queries
from .tasks import SearchTask


def finish_range(
    ctx: ExecContext, task: SearchTask, scan: Callable[[SearchTask, list[int]], None]
) -> SearchResult:
    """`scan` answers some queries of a task."""
    first, table, params, held = task.collector, task.table, task.params, ctx.budget.held
    assert isinstance(first, RangeCollector)
    if parts := [first.parts[number] for number in sorted(first.parts)]:
        if sum(len(each.offsets) - 1 for each in parts) == task.query_count:
            return concatenated(ctx, parts)
        # A GPU has declined some of the queries.
        scan(whole := SearchTask(ctx, table, params), [*range(task.query_count)])
        return finish_range(ctx, whole, scan)
    listed, work = first.listed(ctx), first.work.sum(0)
    if (overflowed := first.overflowed()).any():
        again = SearchTask(ctx, table, params, running_offsets(ctx, first.counts * overflowed))
        scan(again, np.flatnonzero(overflowed).tolist())
        listed = joined(ctx, [listed, again.collector.positions], 0)
        work += again.collector.work.sum(0)
        del again
    # In rising order, the rows are read fastest, and a tie goes to the lower position.
    listed = sort(ctx, Segments(listed[:, None], np.array([0, len(listed)])), False).ravel()
    offsets = listed.searchsorted(even_offsets(ctx, task.query_count, len(table)))
    apply_into(ctx, np.remainder, (listed, np.array(len(table), INT64)), listed)
    ctx.budget.release_to(held := held + listed.nbytes + offsets.nbytes)
    keys = QueryBatch(ctx, contiguous(ctx, table), [task.queries()]).keys_of(ctx, listed, offsets)
    scores = rounded_queries(ctx, keys, table.dtype)
    del keys
    ctx.budget.release_to(held + scores.nbytes)
    if not params.largest:
        apply_into(ctx, np.negative, (scores,), scores)
    work[2] += len(listed)
    return select(ctx, params, SearchResult(scores, listed, offsets, work))
