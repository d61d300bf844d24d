"""A product of narrow integers widens, and one of halves is ranked by its float32 scores."""

import numpy as np
import pytest

from support.checks import assert_same, refused
from support.fusing import explained
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import DTYPES

HALVES = ["float16", "bfloat16"]


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ("int8", "int8", "int64"),
        ("uint8", "uint8", "uint64"),
        ("uint8", "int8", "int64"),
        ("int16", "uint16", "int64"),
        ("uint16", "uint16", "uint64"),
        ("int8", "int32", "int32"),
    ],
)
def test_narrow_integers_widen(tw, left, right, dtype):
    x, y = (np.full((2, 3), min(np.iinfo(each).max, 2**16), each) for each in (left, right))
    assert_same(tw.matmul(x, y, transpose_y=True), x.astype(dtype) @ y.T.astype(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("k", [3, 500], ids=["fused", "unfused"])
def test_the_best_rows_of_a_table_of_narrow_integers(local, dtype, k):
    limits = np.iinfo(dtype)
    table = np.random.default_rng(0).integers(limits.min, limits.max, (2000, 64), dtype)
    local.tables.put("items", table)
    p = Pipeline()
    best = p.topk(p.input("q") @ column("items").T, k=k)
    p.output(values=best.values, indices=best.indices)
    scores = table[:20].astype(np.int64) @ table.T.astype(np.int64)
    got = local.run(p, q=table[:20])
    assert np.array_equal(got["indices"], np.argsort(-scores, kind="stable")[:, :k])
    assert np.array_equal(got["values"], -np.sort(-scores)[:, :k])


def close_scores(dtype, rows):
    """A query and a table whose scores are 4096 + i / 256, which 16 bits cannot tell apart."""
    table = np.stack([np.full(rows, 4096), np.arange(rows) / 256], axis=1)
    return np.ones((2, 2), DTYPES[dtype]), table.astype(DTYPES[dtype])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("k", [2, 100], ids=["fused", "unfused"])
@pytest.mark.parametrize("keeps_scores", [False, True])
def test_topk_ranks_float32_scores_and_keeps_the_dtype(tw, dtype, k, keeps_scores):
    (q, table), p = close_scores(dtype, 200), Pipeline()
    scores = p.matmul(p.input("q"), p.transpose(p.input("table")))
    best = p.topk(scores, [[198], [0]], k=k)
    p.output(values=best.values, indices=best.indices, **{"scores": scores} if keeps_scores else {})
    got = tw.run(p, q=q, table=table)
    assert got["indices"][:, :2].tolist() == [[199, 197], [199, 198]]
    assert_same(got["values"], np.full((2, k), 4096, q.dtype))
    if keeps_scores:
        assert_same(got["scores"], np.full((2, 200), 4096, q.dtype))


RANKINGS = {
    "argmax": lambda p, s: p.argmax(s, axis=1),
    "argmin": lambda p, s: p.argmin(-s, axis=1),
    "argsort": lambda p, s: p.argsort(s)[:, -1],
    "scaled": lambda p, s: p.topk(s * 0.5 + p.input("q")[:, :1] * 2, k=1).indices[:, 0],
    "two products": lambda p, s: p.topk(p.input("q") @ p.input("table").T + s, k=1).indices[:, 0],
    "masked": lambda p, s: p.argmax(p.where(s > 0, s, -np.inf), axis=1),
    "filtered": lambda p, s: p.max(p.topk(s, where=s > 0, k=1).indices, axis=1),
    "transposed": lambda p, s: p.argmax(s.T, axis=0),
    "joined": lambda p, s: p.argmax(p.concat([s, -s], axis=1), axis=1),
}


@pytest.mark.parametrize("ranking", RANKINGS)
def test_every_ranking_sees_float32_scores(tw, ranking):
    (q, table), p = close_scores("float16", 100), Pipeline()
    p.output(best=RANKINGS[ranking](p, p.input("q") @ p.input("table").T))
    assert tw.run(p, q=q, table=table)["best"].tolist() == [99, 99]
    assert explained(tw, p, "matmul", q=q, table=table)["outputs"]["out"]["dtype"] == "float16"


def test_a_mask_is_made_from_the_scores_that_the_caller_sees(local):
    (q, table), p = close_scores("float16", 100), Pipeline()
    scores = p.input("q") @ p.input("table").T
    p.output(order=p.argsort(scores[scores <= 4096], descending=True))
    assert local.run(p, q=q[0], table=table)["order"].tolist() == list(range(100))[::-1]


def test_a_stored_column_ragged_queries_and_errors(local):
    (q, table), p = close_scores("bfloat16", 200), Pipeline()
    local.tables.put("items", table)
    best = p.topk(p.input("q") @ column("items").T, k=p.param("k", 1))
    p.output(values=best.values, indices=best.indices)
    got = local.run(p, q=Ragged.from_lengths(q, [0, 2]))
    assert (got["indices"].values.tolist(), got["values"].dtype) == ([[199], [199]], q.dtype)
    with refused("invalid_attribute", "bfloat16 (2, 200)"):
        local.run(p, {"k": 201}, q=q)
