"""Every way of reaching an answer gives the bits that NumPy does in float64."""

import os
from fractions import Fraction

import numpy as np
import pytest

from support.checks import assert_same
from support.searching import (
    MAKERS,
    METRICS,
    TABLE_DTYPES,
    best_of,
    hard_case,
    hard_filters,
    hard_options,
    scores_of,
    stored,
)
from tensorwire import Ragged
from tensorwire._core.dtypes import BFLOAT16, FLOAT32

TABLES_A_MAKER = max(int(os.environ.get("EXAMPLES", "60")) // 5, len(TABLE_DTYPES))


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__.strip("_"))
def test_tables_made_to_defeat_the_bounds(tiny, tune, maker):
    for seed in range(TABLES_A_MAKER):
        rng = np.random.default_rng([MAKERS.index(maker), seed])
        dtype = [*TABLE_DTYPES, FLOAT32, FLOAT32][seed % 8]
        rows, count = rng.choice([1, 63, 64, 65, 200, 500, 700]), rng.choice([1, 2, 5, 9])
        width = rng.choice([0, 1, 2, 3, 7, 16, 17, 40, 67, 130])
        table, queries = hard_case(rng, maker, dtype, rows, width, count)
        column = stored(tiny, table)
        for metric in METRICS:
            plain = {"k": int(rng.choice([1, 2, 3, 10, 30, rows, rows + 1])), "metric": metric}
            filtered = plain | hard_filters(rng, rows, count)
            for options in (plain, filtered, hard_options(rng, queries, table, metric)):
                want = best_of(queries, table, **options)
                for source, factor in ((column, 1), (column, rng.choice([0, 1e9])), (table, 1e9)):
                    tune(kept_rows_factor=factor)
                    assert_same(tiny.search(queries, source, **options), want)


@pytest.mark.parametrize("metric", METRICS)
def test_the_reference_is_the_true_score(metric):
    rng = np.random.default_rng(0)
    table, query = rng.normal(size=(20, 37)), rng.normal(size=37)
    want = []
    for row in table:
        pairs = [(Fraction(q), Fraction(x)) for q, x in zip(query, row, strict=True)]
        total = float(sum((q - x) ** 2 if metric == "sqeuclidean" else q * x for q, x in pairs))
        want += [
            total / np.linalg.norm(row) / np.linalg.norm(query) if metric == "cosine" else total
        ]
    assert scores_of(query, table, metric)[0] == pytest.approx(want, 1e-12)


@pytest.mark.parametrize("metric", METRICS)
def test_at_the_usual_thresholds(local, metric):
    rng = np.random.default_rng(1)
    table = rng.normal(size=(17_000, 33)).astype(np.float32)
    queries = rng.normal(size=(3, 33))
    column, filters = stored(local, table), {"where": rng.random(17_000) < 0.5}
    everything = best_of(queries, table, **filters, k=17_000, metric=metric)
    for k in (10, 1000, 5000):
        want = [Ragged.from_rows([row[:k] for row in each]) for each in everything]
        for source in (column, table):
            assert_same(local.search(queries, source, **filters, k=k, metric=metric), want)


def test_many_queries_of_a_small_table(local):
    rng = np.random.default_rng(2)
    table, queries = rng.normal(size=(70, 5)).astype(np.float32), rng.normal(size=(3001, 5))
    filters = {"where": rng.random((3001, 70)) < 0.1, "bias": rng.random((3001, 70))}
    assert_same(
        local.search(queries, table, **filters, k=6), best_of(queries, table, **filters, k=6)
    )


@pytest.mark.parametrize("width", [32_768, 32_769, 140_000])
def test_rows_so_wide_that_int8_sums_could_overflow(tiny, width):
    table = np.outer([-127, 126, 127, 1, -128], np.ones(width)).astype(np.int8)
    queries = np.outer([1, -1], np.ones(width))
    assert tiny.search(queries, stored(tiny, table), k=2).indices.tolist() == [[2, 1], [4, 0]]


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_halves_are_ranked_by_more_digits_than_they_have(local, dtype):
    table = np.array([[1, 0], [1, 2**-13], [1, 2**-12]], dtype)
    values, indices = local.search(np.ones(2, dtype), table, k=3)
    assert_same((values, indices), (np.float32([1 + 2**-12, 1 + 2**-13, 1]), np.array([2, 1, 0])))


def test_int8_products_do_not_wrap(local):
    values, indices = local.search(np.int8([100, 100]), np.int8([[100, 100], [5, 5], [1, 0]]), k=3)
    assert (values.tolist(), indices.tolist()) == ([20_000, 1000, 100], [0, 1, 2])


def test_a_row_of_nan_never_qualifies(local):
    assert local.search([1, 0], [[1, 0], [np.nan] * 2, [0, 1]], k=3).indices.tolist() == [0, 2]


def test_copies_of_a_row_tie_alone_and_in_a_batch(local):
    vectors = np.random.default_rng(3).normal(size=(40, 384)).astype(np.float32)
    table = np.tile(vectors[0], (7, 1))
    alone, together = local.search(vectors[1], table, k=7), local.search(vectors, table, k=7)
    assert alone.indices.tolist() == together.indices[1].tolist() == list(range(7))
    assert len({*alone.values, *together.values[1]}) == 1


def test_scores_that_round_to_one_float32_tie(local):
    table = np.float32([[1, 0], [1, 2**-30], [1, 2**-29]])
    assert local.search([1, 1], table, k=2).indices.tolist() == [0, 1]
    assert local.search([1, 1], table.astype(float), k=2).indices.tolist() == [2, 1]


@pytest.mark.parametrize("k", [2, 300], ids=["by bounds", "by sorting"])
def test_a_cosine_is_from_minus_one_to_one(tiny, k):
    rows = np.random.default_rng(4).normal(size=(100, 3))
    table = np.concatenate([[[1.0, 1.0, 1.0]], rows, -rows, 3 * rows])
    for source in (stored(tiny, table), table):
        scores = tiny.search(table, source, k=k, metric="cosine").values
        assert scores[0][0] == 1
        assert np.abs(scores.values).max() == 1
    assert tiny.search([-1, -1, -1], table[:1], k=1, metric="cosine").values.tolist() == [-1]


def test_a_float64_cosine_survives_any_scale(local):
    table = np.array([[3e-200, 4e-200], [0, 0], [4e200, 3e200], [-1e-320, 0]])
    values, indices = local.search([1e300, 0], table, k=4, metric="cosine")
    assert (values.tolist(), indices.tolist()) == (pytest.approx([0.8, 0.6, 0, -1]), [2, 0, 1, 3])
