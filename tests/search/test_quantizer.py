"""The quantized index: when it is made, how large it is, and that it spares the column."""

import numpy as np
import pytest

from support.checks import assert_same
from support.searching import METRICS, best_of, index_of, scores_of, searched, stored
from tensorwire import Ragged, column
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.search.quantizers import INT8

rng = np.random.default_rng(0)
TABLE = rng.standard_normal((6000, 128), np.float32)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_the_first_search_is_answered_and_starts_a_copy_of_about_a_quarter(local, is_ragged):
    vectors = Ragged.from_lengths(TABLE.ravel(), [128] * len(TABLE)) if is_ragged else TABLE
    local.tables.put("items", {"vectors": vectors})
    tables, want = local._service.tables, best_of(TABLE[:2], TABLE, k=5)
    assert tables.index_bytes == 0
    for _ in range(2):
        assert_same(local.search(TABLE[:2], column("items", "vectors"), k=5), want)
        tables.wait_for_indexes()
        assert 0.25 < tables.index_bytes / TABLE.nbytes < 0.29


def test_a_small_column_gets_none(local):
    stored(local, TABLE[:1000])
    assert local._service.tables.index_bytes == 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("offset", [0, 1.5], ids=["scattered", "all alike"])
def test_rows_far_from_the_best_are_never_read(metric, offset):
    """The column is spoiled after its copy is made, in all but the best twentieth of its rows."""
    ctx, table = ExecContext(Pool(1), Limits()), TABLE + np.float32(offset)
    query, is_largest = table[:5].mean(0, keepdims=True), metric != "sqeuclidean"
    index, want = index_of(ctx, table), best_of(query, table, k=10, metric=metric)
    ranked = np.argsort(scores_of(query, table, metric)[0] * (-1 if is_largest else 1))
    table[ranked[len(table) // 20 :]] = query * (2 if metric == "dot" else 1)
    assert_same(searched(ctx, table, index, query, 10, metric), want)


def test_rows_are_coded_again_on_their_own():
    ctx, table = ExecContext(Pool(1), Limits()), TABLE[:200].copy()
    index = index_of(ctx, table)
    table[[70, 199]] *= -3
    INT8.encode_rows(ctx, table, index, np.array([70, 199]))
    assert_same(index, index_of(ctx, table))
