"""`weight`, `threshold` and `group`, by answers worked out by hand and at the usual sizes."""

import tracemalloc

import numpy as np
import pytest

from support.checks import assert_same, refused
from support.searching import best_of, searched, stored
from tensorwire import Ragged, column, ops
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

LINE = np.float32([[1], [2], [3], [4], [5]])
TABLE = np.random.default_rng(0).standard_normal((20_000, 32), np.float32)


def test_a_weight_multiplies_before_the_bias_is_added(either):
    found = either.search([1], LINE, weight=[9, 0, -1, np.nan, 1], bias=[0, 1, 0, 0, 1], k=5)
    assert (found.values.tolist(), found.indices.tolist()) == ([9, 6, 1, -3], [0, 4, 1, 2])
    assert either.search([0], LINE, weight=[np.inf, 1, 1, 1, 1], k=1).indices.tolist() == [1]


def test_a_threshold_is_rounded_as_the_scores_are(either):
    table = np.float32([[0.7], [0.1], [0.9]])
    assert either.search([1], table, threshold=0.7).indices.tolist() == [2, 0]
    assert either.search([1], table, threshold=0.7, k=1).indices.tolist() == [2]
    assert either.search([[1], [-1]], table, threshold=0).indices.tolist() == [[2, 0, 1], []]
    assert either.search([3], LINE, threshold=1, metric="sqeuclidean").indices.tolist() == [2, 1, 3]
    assert either.search([1], table, threshold=-(10**400)).indices.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "group",
    [
        [7, 2**63 - 1, 7, -(2**63), -(2**63)],
        ["a", "", "a", "é", "é"],
        ["1", "01", "1", "001", "001"],
    ],
)
def test_no_group_gives_more_than_its_cap(either, group):
    assert either.search([1], LINE, group=group, k=5).indices.tolist() == [4, 2, 1]
    assert either.search([1], LINE, group=group, per_group=2, k=3).indices.tolist() == [4, 3, 2]
    assert either.search([1], LINE, group=group, threshold=3).indices.tolist() == [4, 2]


def test_equal_strings_are_one_group_whichever_dictionary_they_come_from(local):
    local.tables.put("items", {"a": ["x", "y", "x"], "b": ["y", "x"]})
    group = ops.concat([column("items", "a"), column("items", "b")])
    assert local.search([1], LINE, group=group, k=5).indices.tolist() == [4, 3]


def test_groups_are_exact_at_any_depth(local):
    vectors, query = stored(local, TABLE), TABLE[:1]
    ranks = np.argsort(np.argsort(-TABLE @ query[0]))
    for group in (np.maximum(ranks, 19_990), np.maximum(ranks, 5000), ranks // 4000, ranks > 9):
        want = best_of(query, TABLE, group=group, per_group=2, k=12)
        assert_same(local.search(query, vectors, group=group, per_group=2, k=12), want)


def test_they_follow_writes(local):
    rng = np.random.default_rng(2)

    def rows(ids):
        makers = np.array([f"maker {n}" for n in rng.integers(0, ids.max() // 1000, len(ids))], "T")
        vectors = rng.standard_normal((len(ids), 32), np.float32) * (1 + (len(ids) < 100))
        return {"id": ids, "v": vectors, "maker": makers, "fresh": rng.random(len(ids))}

    local.tables.put("items", rows(np.arange(20_000)), key="id")
    vectors, maker, fresh = (column("items", name) for name in ("v", "maker", "fresh"))
    for options in ({"k": 30}, {"threshold": 12}, {"k": 5, "threshold": 12}):
        local.search(TABLE[0], vectors, k=1)
        local._service.tables.wait_for_indexes()
        local.tables.upsert("items", rows(rng.choice(25_000, 50, replace=False)))
        local.tables.delete_rows("items", rng.integers(0, 20_000, 20))
        now = local.tables.download("items")
        want = best_of(TABLE[:2], now["v"], weight=now["fresh"], group=now["maker"], **options)
        assert_same(local.search(TABLE[:2], vectors, weight=fresh, group=maker, **options), want)


def test_a_range_search_holds_only_what_it_finds_and_is_refused_before_it_holds_more():
    table, queries = TABLE[:, :4].copy(), TABLE[:500, :4].copy()
    queries[1:] *= 0.01

    def within(threshold):
        ctx = ExecContext(Pool(1), Limits(max_request_bytes=8 << 20))
        return searched(ctx, table, None, queries, len(table), threshold=threshold)

    values, indices = within(0.25)
    first = [Ragged.from_rows([each[0]]) for each in (values, indices)]
    assert_same(first, best_of(queries[0], table, threshold=0.25))
    assert len(indices.values) == len(indices[0]) > 5000
    tracemalloc.start()
    with refused("limit_exceeded", "threshold", "max_request_bytes"):
        within(0.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"k": None}, "invalid_attribute", ["k is required", "threshold"]),
        ({"threshold": np.nan}, "invalid_attribute", ["threshold", "NaN"]),
        ({"per_group": 0}, "invalid_attribute", ["per_group"]),
        ({"weight": [1, 2]}, "invalid_input", ["weight", "(5,) or (1, 5)"]),
        (
            {"weight": [1] * 5, "metric": "sqeuclidean"},
            "invalid_input",
            ["weight", "dot or cosine"],
        ),
        ({"weight": ["a"] * 5}, "invalid_input", ["weight", "text"]),
        ({"group": [[1] * 5]}, "invalid_input", ["group", "(5,)"]),
        ({"group": np.ones(5)}, "invalid_input", ["group", "integers, booleans or text"]),
    ],
)
def test_refusals_name_the_cause(local, given, code, words):
    with refused(code, *words):
        local.search(**{"queries": [1], "table": LINE, "k": 2} | given)
