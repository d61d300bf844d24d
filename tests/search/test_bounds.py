"""low <= score <= high, for every row and not only for those that decide an answer."""

import ctypes

import numpy as np
import pytest

from support.searching import (
    MAKERS,
    METRICS,
    TABLE_DTYPES,
    hard_case,
    hard_filters,
    hard_numbers,
    index_of,
    scores_of,
)
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.kernels.cpu.search.collector import candidates_for
from tensorwire_service.kernels.cpu.search.records import NO_ROW, Candidate, Progress
from tensorwire_service.kernels.cpu.simd.addresses import record_dtype
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.search.params import SearchParams, rounded_queries
from tensorwire_service.search.tasks import SearchTask

ROWS = 200


def candidates_of(ctx, table, index, params):
    """Stops the real scan before its rerank. A heap with room for all rows has all their bounds."""
    task, dtype = SearchTask(ctx, table, params), record_dtype(Candidate)
    scan = passes.Pass(ctx, table, index, [task.queries()])
    scan.scan_on_threads(0, 1)
    size = candidates_for(params.k) * dtype.itemsize
    heaps = ctypes.string_at(int(scan.threads["heaps"][0]), task.query_count * size)
    size = task.query_count * record_dtype(Progress).itemsize
    progress = ctypes.string_at(int(scan.threads["progress"][0]), size)
    by_query = np.frombuffer(heaps, dtype).reshape(task.query_count, -1)
    counts = params.k + np.frombuffer(progress, record_dtype(Progress))["pending"]
    used = [each[:count] for each, count in zip(by_query, counts, strict=True)]
    return [each[each["row"] != NO_ROW] for each in used]


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__.strip("_"))
def test_every_score_is_within_its_bounds(maker, tune):
    tune(kept_rows_factor=1e9)
    ctx, finite = ExecContext(Pool(1), Limits()), 0
    for seed, dtype in enumerate([*TABLE_DTYPES, *TABLE_DTYPES[:2] * 3]):
        rng = np.random.default_rng([MAKERS.index(maker), seed])
        table, queries = hard_case(rng, maker, dtype, ROWS, rng.choice([1, 3, 17, 67, 400]), 5)
        queries, bias = (
            rounded_queries(ctx, queries, dtype),
            hard_filters(rng, ROWS, 5).get("bias"),
        )
        weighted = [(metric, hard_numbers(rng, ROWS, 5)) for metric in METRICS[:2]]
        for metric, weight in [*zip(METRICS, [None] * 3, strict=True), *weighted]:
            largest = metric != "sqeuclidean"
            params = SearchParams(queries, ROWS + 1, metric, largest, bias=bias, weight=weight)
            keys = scores_of(queries, table, metric, bias, weight) * (1 if largest else -1)
            for index in (None, index_of(ctx, table)):
                for own, found in zip(keys, candidates_of(ctx, table, index, params), strict=True):
                    assert {*np.flatnonzero(~np.isnan(own))} <= {*found["row"]}
                    low, key, high = found["low"], own[found["row"]], found["high"]
                    # A row with a lower bound surely qualifies. NaN stands for no lower bound.
                    assert (np.isnan(low) | (low <= key)).all()
                    assert (np.isnan(key) | (key <= high)).all()
                    finite += np.count_nonzero(np.isfinite(low) & np.isfinite(high))
    assert finite > 10 * ROWS
