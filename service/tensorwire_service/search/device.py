"""Runs searches on the GPU, as one pass. Only the GPU worker imports this module."""

from collections.abc import Sequence
from math import inf

import numpy as np

from tensorwire._core.dtypes import Tensor

from ..kernels.backend import Lineage
from ..kernels.cpu.search.records import METRICS
from ..kernels.cuda.search import MOST_RESULTS, Search, scan
from ..resources.context import ExecContext
from .params import SearchParams, SearchResult
from .quantizers import QuantizedIndex


def search_on_device(
    ctx: ExecContext,
    table: Tensor,
    index: QuantizedIndex,
    lineage: Lineage,
    searches: Sequence[SearchParams],
) -> list[SearchResult | None]:
    """Gives None for a search with too many candidates or results, which the CPU must then scan.

    Each array with an entry for each row may be on the device already.
    """
    if (found := scan(ctx, table, index, lineage, [*map(_for_device, searches)])) is None:
        return [None] * len(searches)
    offsets, candidates, overflowed = (each.tolist() for each in found[2:])
    results: list[SearchResult | None] = []
    end = 0
    for params in searches:
        first, end = end, end + len(params.queries)
        used = slice(offsets[first], offsets[end])
        own = found.offsets[first : end + 1] - used.start
        is_cut_short = params.k > MOST_RESULTS and np.diff(own).max() == MOST_RESULTS
        if is_cut_short or any(overflowed[first:end]):
            results.append(None)
            continue
        work = np.array([(end - first) * len(table), 0, sum(candidates[first:end])])
        results.append(SearchResult(found.scores[used], found.positions[used], own, work))
    return results


def _for_device(params: SearchParams) -> Search:
    sign = 1.0 if params.largest else -1.0
    return Search(
        params.queries,
        params.k if params.k <= MOST_RESULTS else None,
        METRICS[params.metric],
        sign,
        params.ranks_nan,
        -inf if params.threshold is None else sign * params.threshold,
        params.where,
        "where" in params.columns,
        params.bias,
        params.weight,
        params.exclude,
        params.group,
        params.group_nulls,
        params.per_group,
    )
