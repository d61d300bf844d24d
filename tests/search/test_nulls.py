"""A null vector, weight or bias leaves its row out, and each null is a group of its own."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from support.checks import assert_same, refused
from support.searching import best_of, stored
from tensorwire import column, ops, pipeline

LINE = np.float32([[1], [2], [3], [4], [5]])


def _indices(found):
    return found.indices.tolist()


@pytest.mark.parametrize(
    "group",
    [[0, None, 0, None, 7], ["", None, "", None, "a"], [False, None, False, None, True]],
    ids=["integers", "text", "booleans"],
)
def test_each_null_is_a_group_of_its_own(either, group):
    either.tables.put("grouped", pa.table({"group": group}))
    for given in (group, column("grouped", "group"), column("grouped", "group")[:]):
        assert _indices(either.search([1], LINE, group=given, k=5)) == [4, 3, 2, 1]
        assert _indices(either.search([1], LINE, group=given, threshold=0)) == [4, 3, 2, 1]
    either.tables.delete("grouped")


def test_a_group_of_nulls_alone_caps_nothing(either):
    assert _indices(either.search([1], LINE, group=[None] * 5, k=3)) == [4, 3, 2]


@pytest.mark.parametrize("options", [{"k": 9}, {"k": 300}, {"threshold": 0.0}], ids=str)
@pytest.mark.parametrize("dtype", [int, "T"], ids=["integers", "text"])
def test_null_groups_in_every_way_of_searching(tiny, options, dtype):
    rng = np.random.default_rng(1)
    table, ids = rng.standard_normal((300, 9), np.float32), rng.integers(0, 3, 300).astype(dtype)
    group = np.where(rng.random(300) < 0.05, None, ids.astype(object))
    tiny.tables.put("makers", pa.table({"maker": group.tolist()}))
    found = tiny.search(table[:5], stored(tiny, table), group=column("makers", "maker"), **options)
    assert_same(found, best_of(table[:5], table, group=group, **options))


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("one", [1, 1.0, True])
def test_a_null_weight_or_bias_leaves_its_row_out(local, name, one):
    numbers = [one, None, one, one, None]
    local.tables.put("items", pa.table({"numbers": numbers}))
    for given in (numbers, column("items", "numbers"), column("items", "numbers") * 2):
        assert _indices(local.search([1], LINE, k=5, **{name: given})) == [3, 2, 0]
        assert _indices(local.search([0], LINE, k=5, **{name: given})) == [0, 2, 3]


@pytest.mark.parametrize("dtype", [pa.float32(), pa.int8()], ids=str)
def test_a_null_vector_leaves_its_row_out(tiny, dtype):
    vectors = pa.array([[-1, 0], None, [-3, 0], None, [-2, 0]] * 60, pa.list_(dtype, 2))
    tiny.tables.put("items", pa.table({"v": vectors, "n": range(300)}))
    vectors, numbers = column("items", "v"), column("items", "n")
    for metric in ("dot", "sqeuclidean"):
        assert _indices(tiny.search([1, 0], vectors, numbers < 5, k=5, metric=metric)) == [0, 4, 2]
    assert _indices(tiny.search([0, 0], vectors, k=3, metric="cosine")) == [0, 2, 4]
    found = tiny.search([[1, 0]] * 9, vectors, numbers < np.full((9, 1), 5), k=5)
    assert _indices(found) == [[0, 4, 2]] * 9


def test_a_null_position_to_exclude_is_refused(local):
    with refused("invalid_input", "exclude", "fill_null"):
        local.search([1], LINE, exclude=[1, None], k=1)


def test_a_recommendation_from_columns_with_nulls(either):
    now = datetime(2026, 1, 31, tzinfo=UTC)
    rows = [
        # maker, days of age, tags, stock, and the vector's one entry
        ("acme", 0, ["wool"], 1, 9.0),
        ("acme", 0, ["wool"], 1, 8.0),
        ("acme", 0, ["linen"], 1, 7.0),
        ("acme", 0, ["wool"], 1, 6.0),
        (None, 0, ["wool"], 2, 5.0),
        (None, None, ["wool"], 3, 8.0),
        (None, 30, ["wool"], 4, 8.0),
        ("best", 0, ["wool"], None, 9.0),
        ("best", 0, ["silk"], 5, 1.0),
        ("best", 0, ["wool"], 6, None),
    ]
    makers, ages, tags, stock, entries = zip(*rows, strict=True)
    items = {
        "id": [f"item {n}" for n in range(len(rows))],
        "maker": makers,
        "added": [None if age is None else now - timedelta(age) for age in ages],
        "tags": tags,
        "stock": stock,
        "embedding": pa.array([each and [each] for each in entries], pa.list_(pa.float32(), 1)),
    }
    either.tables.put("wares", pa.table(items), key="id")
    ids, maker, added, tags, stock, vectors = (column("wares", name) for name in items)

    @pipeline
    def recommend(history, *, now, wanted=None, k=10):
        seen = ops.lookup(ids, history, missing="drop")
        age = (now - added) / np.timedelta64(1, "D")
        ok = (stock > 0) & (wanted.is_null() | np.isin(tags, wanted).any(axis=1))
        fresh = np.exp(-age / 30).fill_null(0.5)
        query = vectors[seen].mean(axis=1)
        best = ops.search(
            query, vectors, where=ok, weight=fresh, exclude=seen, group=maker, per_group=2, k=k
        )
        return {"ids": ids[best.indices], "stock": stock[best.indices]}

    found = either.run(recommend, history=[["item 0", "gone"]], now=now, wanted=["wool", "linen"])
    assert found["ids"].tolist() == [[f"item {n}" for n in (1, 2, 4, 5, 6)]]
    assert found["stock"].tolist() == [[1, 1, 2, 3, 4]]
    assert either.run(recommend, history=[["item 0"]], now=now)["ids"].tolist()[0][-1] == "item 8"
    either.tables.delete("wares")
