"""A search on a GPU. The device finds candidates in the quantized index, and the host reranks them.

The queries' terms and the scores come from the CPU's kernels. So the bounds are the proved ones,
and the scores have the same bits. Only the GPU worker imports this module.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tensorwire._core.dtypes import Tensor

from ..kernels.backend import Lineage
from ..kernels.cpu.search.brute_force import QueryBatch
from ..kernels.cuda.search import find_candidates
from ..resources.context import ExecContext
from .collectors import select
from .params import SearchParams, SearchResult
from .quantizers import QuantizedIndex
from .tasks import SearchTask


def search_on_device(
    ctx: ExecContext,
    table: Tensor,
    index: QuantizedIndex,
    lineage: Lineage,
    searches: Sequence[SearchParams],
) -> list[SearchResult | None]:
    """Gives None for a search that has too many candidates, as when its data defeats the bounds."""
    # The device applies `where` and `exclude`, so the host needs only the bias and threshold.
    tasks = [SearchTask(ctx, table, each._replace(where=None, exclude=None)) for each in searches]
    batch = QueryBatch(ctx, table, [task.queries() for task in tasks], index.centre)
    filters = [(each.where, each.bias, each.exclude) for each in searches]
    rows, offsets, has_too_many = find_candidates(ctx, index, lineage, batch, filters)
    keys, scored = batch.keys_of(ctx, rows, offsets), offsets
    qualifying = np.flatnonzero(~np.isnan(keys))
    keys, rows, offsets = keys[qualifying], rows[qualifying], qualifying.searchsorted(offsets)
    results: list[SearchResult | None] = []
    for task, (first, end) in zip(tasks, pairwise(batch.starts), strict=True):
        own, used = offsets[first : end + 1], slice(offsets[first], offsets[end])
        work = np.array([(end - first) * len(table), 0, scored[end] - scored[first]])
        candidates = SearchResult(keys[used], rows[used], own - own[0], work)
        results.append(None if has_too_many[first:end].any() else _best(ctx, task, candidates))
    return results


def _best(ctx: ExecContext, task: SearchTask, candidates: SearchResult) -> SearchResult:
    """The candidates have keys, of which the greatest is always best. The result has scores."""
    params = task.params
    best = select(ctx, params._replace(largest=True), candidates)
    scores = best.scores if params.largest else -best.scores
    if params.ranks_nan:
        scores[np.isinf(scores)] = np.nan
    with np.errstate(over="ignore"):
        return best._replace(scores=scores.astype(params.queries.dtype))
