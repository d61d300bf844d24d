"""Joins what was found in ranges of a table's rows into the result for the whole table."""

from collections.abc import Sequence

import numpy as np

from ..resources.context import ExecContext
from .collectors import select, too_many_found
from .params import SearchParams, SearchResult

# The bytes of a result as it arrives, is put beside its query's others, and is ranked.
MERGE_BYTES = 64


def merge(ctx: ExecContext, params: SearchParams, by_range: Sequence[SearchResult]) -> SearchResult:
    """The ranges must be in order, so that a tie goes to the lower position."""
    if sum(len(each.scores) for each in by_range) > params.max_found:
        raise too_many_found(params.max_found)
    numbers = np.arange(len(params.queries))
    queries = np.concatenate([numbers.repeat(np.diff(each.offsets)) for each in by_range])
    by_query = queries.argsort(kind="stable")
    scores, positions, offsets, work = zip(*by_range, strict=True)
    entries = np.concatenate(scores)[by_query], np.concatenate(positions)[by_query]
    return select(ctx, params, SearchResult(*entries, np.sum(offsets, 0), np.sum(work, 0)))
