"""Where the bounds tell little, queries are scored in tiles, with the bits that they have alone."""

import numpy as np
import pytest

from support.checks import assert_same
from support.searching import METRICS, best_of, index_of
from tensorwire_service.kernels.cpu.search import passes
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.search.params import SearchParams
from tensorwire_service.search.tasks import SearchTask

ROWS = 3001


def _in_one_pass(table, searches):
    ctx = ExecContext(Pool(2), Limits())
    tasks = [SearchTask(ctx, table, each) for each in searches]
    passes.scan(ctx, table, index_of(ctx, table), [task.queries() for task in tasks])
    return [task.collector.result(ctx) for task in tasks]


@pytest.mark.parametrize(("dtype", "width"), [("float32", 43), ("float32", 64), ("float16", 29)])
def test_unlike_searches_of_near_copies(dtype, width):
    rng = np.random.default_rng(width)
    noise = rng.normal(size=(ROWS, width))
    table = (noise[rng.integers(0, 2, ROWS)] + 3e-4 * noise).astype(dtype)
    options = [
        {"metric": metric, "k": 5} | more
        for more in (
            {},
            {"where": rng.random((3, ROWS)) < 0.9, "bias": 1e-4 * rng.random(ROWS)},
            {"group": rng.integers(0, 9, ROWS)},
        )
        for metric in METRICS
    ]
    options.append({"metric": "dot", "k": 5, "weight": 1 + 1e-5 * rng.random(ROWS)})
    queries = rng.standard_normal((len(options), 3, width), np.float32)
    searches = [
        SearchParams(own, largest=each["metric"] != "sqeuclidean", **each)
        for own, each in zip(queries, options, strict=True)
    ]
    results = _in_one_pass(table, searches)
    for own, each, found in zip(queries, options, results, strict=True):
        assert_same(found.as_ragged(), best_of(own, table, **each))
    assert sum(found.work[2] for found in results) > len(options) * ROWS / 2


def test_a_dot_product_has_bounds_for_tiny_rows():
    table = np.float32(np.random.default_rng(0).normal(size=(ROWS, 64)) * 1e-19)
    queries = np.ones((1, 64), np.float32)
    [found] = _in_one_pass(table, [SearchParams(queries, 5)])
    assert_same(found.as_ragged(), best_of(queries, table, k=5))
    assert found.work[2] < ROWS / 10
