"""matmul, elementwise steps and topk: by tiles for a table in the body, else as a search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same
from support.fusing import assert_agrees_unfused, explained, peak_memory
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import DTYPES
from tensorwire_service.engine.fusion import matmul_topk

STEPS = {
    "times": lambda p, s, y: s * y,
    "times, swapped": lambda p, s, y: y * s,
    "over": lambda p, s, y: s / y,
    "plus": lambda p, s, y: s + y,
    "plus, swapped": lambda p, s, y: y + s,
    "minus": lambda p, s, y: s - y,
    "taken from": lambda p, s, y: y - s,
    "negated": lambda p, s, y: -s,
    "under": lambda p, s, y: y / s,
    "at least": lambda p, s, y: p.maximum(s, y),
}
# With these and small whole numbers, float32 rounds nothing, so a search must agree exactly.
EXACT = [2, -1, 0.5, 4, -0.25]
SPECIAL = [0, np.inf, -np.inf, np.nan]


def best_of(p, scores, **options):
    best = p.topk(scores, **options)
    p.output(values=best.values, indices=best.indices)


@pytest.fixture
def searches(monkeypatch):
    """The tables that fused plans have searched."""
    calls, request = [], matmul_topk.SearchRequest

    def counted(table, *rest):
        calls.append(table.shape)
        return request(table, *rest)

    monkeypatch.setattr(matmul_topk, "SearchRequest", counted)
    return calls


@pytest.mark.parametrize("is_stored", [False, True], ids=["in the body", "stored"])
@given(
    names=st.lists(st.sampled_from(list(STEPS)), max_size=3),
    batch=st.sampled_from([(3,), (3,), (1,), (), (3, 2)]),
    seed=st.integers(0, 999),
    data=st.data(),
)
def test_any_chain_agrees_with_its_steps(tw, is_stored, names, batch, seed, data):
    rng, rows, p = np.random.default_rng(seed), 150, Pipeline()
    table = rng.integers(-3, 4, (rows, 3)).astype(np.float32)
    table[7, 0] = rng.choice([1, np.nan, np.inf])
    inputs = {"q": rng.integers(-3, 4, (*batch, 3)).astype(np.float32)}
    if is_stored:
        tw.tables.put("items", table)
    else:
        inputs["table"] = table
    items = column("items") if is_stored else p.input("table")
    product = scores = (
        p.matmul(p.input("q"), p.transpose(items)) if seed % 2 else p.input("q") @ items.T
    )
    if not batch and seed % 3:
        product = scores = items @ p.input("q")
    shapes = [None, (rows,), (*batch, 1), (*batch, rows), (rows,), (2, rows)]
    for number, name in enumerate(names):
        shape = data.draw(st.sampled_from(shapes))
        other = rng.choice(EXACT * 4 + SPECIAL * data.draw(st.sampled_from([0, 0, 1])), shape)
        if shape is None or name == "negated":
            other = float(np.ravel(other)[0])
        else:
            inputs[f"y{number}"] = other.astype(rng.choice(["float32"] * 5 + ["float64"]))
            other = p.input(f"y{number}")
        scores = STEPS[name](p, scores, other)
    options = {"k": data.draw(st.sampled_from([2, 2, 0, 200])), "largest": data.draw(st.booleans())}
    if len(batch) < 2 and (shape := data.draw(st.sampled_from(shapes))):
        options["where"] = rng.random(shape) < rng.choice([0.01, 0.7])
    if len(batch) == 1 and data.draw(st.booleans()):
        options["exclude"] = rng.integers(0, rows + rng.choice([0, 0, 50]), (*batch, 1))
    best_of(p, scores, **options)
    assert_agrees_unfused(tw, p, {"product": product}, **inputs)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int32"])
@pytest.mark.parametrize(("queries", "is_filtered"), [(1, True), (32, False), (32, True)])
def test_many_tiles_have_the_bits_of_the_steps(local, dtype, queries, is_filtered):
    rng, p = np.random.default_rng(1), Pipeline()
    table = (3 * rng.normal(size=(20_000, 16))).astype(DTYPES[dtype])
    inputs = {"q": table[:queries], "table": table, "bias": table[:, 0]}
    product = p.input("q") @ p.input("table").T
    where = rng.random((queries, len(table))) < 0.3 if is_filtered else None
    exclude = rng.integers(0, len(table), (queries, 5))
    best_of(p, p.tanh((product * 3 + p.input("bias")) / 999), exclude=exclude, where=where, k=10)
    assert len(explained(local, p, "matmul", **inputs)["fused_with"]) == 5
    assert_agrees_unfused(local, p, {"product": product}, **inputs)


@pytest.fixture
def items(local):
    rng = np.random.default_rng(2)
    columns = {"v": rng.normal(size=(40_000, 16)), "bias": rng.normal(size=40_000)}
    columns = {name: each.astype(np.float32) for name, each in columns.items()}
    local.tables.put("items", columns)
    return columns


@pytest.mark.parametrize(
    ("adjusted", "is_search"),
    [
        (lambda p, s, bias, each: s * 0.3 + bias, True),
        (lambda p, s, bias, each: (s - 0.1 * bias) / p.param("temperature", 0.7), True),
        (lambda p, s, bias, each: 1 - s / each + bias, True),
        (lambda p, s, bias, each: s + each, True),
        (lambda p, s, bias, each: (s + bias) / each, False),
        (lambda p, s, bias, each: s * bias, True),
        (lambda p, s, bias, each: (s * each * bias + bias) / (bias + 9), True),
        (lambda p, s, bias, each: p.sigmoid(s / 9) + bias, False),
    ],
)
def test_no_scores_are_built_and_affine_chains_search(local, items, searches, adjusted, is_search):
    p, bias = Pipeline(), column("items", "bias")
    product = p.matmul(p.input("q"), p.transpose(column("items", "v")))
    best_of(p, adjusted(p, product, bias, p.input("q")[:, :1]), where=bias > -1, k=5)
    queries = items["v"][:400]
    assert peak_memory(lambda: local.run(p, q=queries)) < 400 * 40_000 * 4 / 3
    assert bool(searches) == is_search
    assert_agrees_unfused(local, p, {"product": product}, "close", q=queries[:3])


def test_a_search_gives_a_query_the_same_bits_in_any_batch(local, items, searches):
    p, queries = Pipeline(), items["v"][:4]
    scores = p.input("q") @ column("items", "v").T / p.input("temperature") + p.input("bias")
    best_of(p, scores, k=5)
    temperature, bias = np.float32([[0.7], [0], [0.3], [3]]), np.tile(items["bias"], (4, 1))
    bias[3, 9] = np.nan
    inputs = {"q": queries, "temperature": temperature, "bias": bias}
    together = local.run(p, **inputs)
    assert searches and np.isinf(together["values"][1]).all() and together["indices"][3, 0] == 9
    for row in range(4):
        alone = local.run(p, **{name: each[row : row + 1] for name, each in inputs.items()})
        assert_same(alone["indices"][0], together["indices"][row])
        assert_same(alone["values"][0], together["values"][row], "close" if row % 2 else "bits")


def test_a_table_times_one_query_searches_and_ranks_a_nan_weight_first(local, items, searches):
    p, weight = Pipeline(), np.abs(items["bias"])
    product, weight[[77, 9]] = column("items", "v") @ p.input("q"), [np.nan, 0]
    best_of(p, product * p.input("weight") + column("items", "bias"), k=5)
    inputs = {"q": items["v"][0], "weight": weight}
    assert local.run(p, **inputs)["indices"][0] == 77
    assert searches
    assert_agrees_unfused(local, p, {"product": product}, "close", **inputs)


def test_a_bias_that_is_a_product_does_not_hide_the_scores(local, items):
    p, table = Pipeline(), column("items", "v")
    best_of(p, table @ p.input("q")[0] + p.input("q") @ table.T, k=5)
    steps = local.explain(p, q=items["v"][:3])["steps"]
    assert [bool(step["fused_with"]) for step in steps if step["op"] == "matmul"] == [False, True]


def test_ragged_queries_take_a_bias(local, items, searches):
    p = Pipeline()
    product = p.input("q") @ column("items", "v").T
    best_of(p, product * 2 + column("items", "bias"), k=3)
    queries = Ragged.from_lengths(items["v"][:5], [2, 0, 3])
    assert_agrees_unfused(local, p, {"product": product}, "close", q=queries)
    assert searches


@pytest.mark.parametrize(
    ("adjusted", "reason"),
    [
        (lambda p, s: p.astype(s * 2, dtype="int32"), "(astype) gives integers"),
        (lambda p, s: s * 2 + np.zeros((2, 1, 1), np.float32), "(add) changes the shape"),
    ],
)
def test_a_declined_chain_has_a_reason_and_still_joins_its_steps(local, items, adjusted, reason):
    p = Pipeline()
    best_of(p, p.abs(adjusted(p, -(p.input("q") @ column("items", "v").T))), k=2)
    assert reason in explained(local, p, "matmul", q=items["v"][:2])["reason"]
    assert explained(local, p, "negative", q=items["v"][:2])["fused_with"]
