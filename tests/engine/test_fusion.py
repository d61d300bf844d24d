"""Each rule against the same plan with its intermediate kept as an output, which stops fusion."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same
from support.fusing import assert_agrees_unfused, peak_memory
from support.strategies import indices, raggeds, shapes, sizes, tensors
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import DTYPES
from tensorwire_service import Embedded
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import steps_of
from tensorwire_service.resources.limits import Limits


def is_fused(p):
    return any(len(steps_of(node)) > 1 for node in Plan(p.to_dict(), Limits()).program({}).schedule)


def assert_fusion_changes_nothing(tw, p, intermediates, **inputs):
    assert is_fused(p)
    assert_agrees_unfused(tw, p, intermediates, **inputs)
    assert not is_fused(p)


@given(
    st.sampled_from(["sum", "mean", "max", "min"]),
    st.sampled_from(["none", "each", "swapped", "gathered", "number", "columns", "rows", "wrong"]),
    shapes(0, 2),
    st.booleans(),
    st.data(),
)
def test_gather_then_reduce(tw, how, weighting, element, is_ragged, data):
    table = data.draw(tensors((6, *element), tame=True))
    lengths = data.draw(st.lists(sizes, max_size=4)) if is_ragged else [data.draw(sizes)] * 3
    # With two gathers at fault, either may be the one that is named.
    margin = weighting != "gathered" and data.draw(st.sampled_from([0, 0, 0, 1]))
    ids = data.draw(indices(sum(lengths), 6, margin))
    ids = Ragged.from_lengths(ids, lengths) if is_ragged else ids.reshape(3, lengths[0])
    ones = (1,) * len(element)
    weights = data.draw(
        {
            "number": st.sampled_from([2, 0.5]),
            "columns": tensors(element, tame=True),
            "rows": tensors((len(lengths), 1, *ones), tame=True),
            "gathered": tensors((6, *ones), tame=True),
            "wrong": tensors((9,), tame=True),
        }.get(weighting, raggeds(ones, tame=True, lengths=lengths))
    )
    p, inputs = Pipeline(), {"table": table, "ids": ids}
    terms = rows = p.gather(p.input("table"), p.input("ids"))
    if weighting != "none":
        inputs["weights"], factor = weights, p.input("weights")
        factor = p.gather(factor, p.input("ids")) if weighting == "gathered" else factor
        terms = p.multiply(factor, rows) if weighting == "swapped" else p.multiply(rows, factor)
    options = {} if how == "sum" else {"fill": data.draw(st.sampled_from([1, 1, None]))}
    axis = data.draw(st.sampled_from([1, 1, 1, -1]))
    p.output(out=getattr(p, how)(terms, axis=axis, keepdims=data.draw(st.booleans()), **options))
    assert_fusion_changes_nothing(tw, p, {"terms": terms}, **inputs)


@given(
    tensors((5, 3), tame=True) | tensors((3,), tame=True) | raggeds((3,), tame=True),
    st.sampled_from([0, 1, 9, 300]).flatmap(lambda n: tensors((n, 3), tame=True)),
    st.integers(0, 6),
    st.booleans(),
    st.booleans(),
    st.data(),
)
def test_matmul_then_topk(tw, queries, table, k, largest, transpose, data):
    p, inputs = Pipeline(), {"queries": queries, "table": table if transpose else table.T}
    scores = p.matmul(p.input("queries"), p.input("table"), transpose_y=transpose)
    if data.draw(st.booleans()):
        lengths = [data.draw(sizes) for _ in range(5)]
        inputs["seen"] = Ragged.from_lengths(data.draw(indices(sum(lengths), len(table))), lengths)
    best = p.topk(scores, p.input("seen") if "seen" in inputs else None, k=k, largest=largest)
    p.output(values=best.values, indices=best.indices)
    assert_fusion_changes_nothing(tw, p, {"scores": scores}, **inputs)


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("is_weighted", [True, False])
@pytest.mark.parametrize("element", [(), (3,), (700,)])
def test_float64_bags_add_in_the_same_order(local, how, is_weighted, element):
    rng = np.random.default_rng(7)
    lengths = [300_000 // max(element, default=1), 200, 0, 70]
    ids = Ragged.from_lengths(rng.integers(0, 500, sum(lengths)), lengths)
    weights = Ragged(rng.normal(size=(sum(lengths), *(1,) * len(element))), ids.offsets)
    p = Pipeline()
    terms = p.gather(p.input("table"), p.input("ids"))
    terms = p.multiply(terms, p.input("weights")) if is_weighted else terms
    p.output(out=getattr(p, how)(terms, axis=1))
    inputs = {"table": rng.normal(size=(500, *element)), "ids": ids}
    inputs |= {"weights": weights} if is_weighted else {}
    assert_fusion_changes_nothing(local, p, {"terms": terms}, **inputs)


@pytest.mark.parametrize("threads", [1, 9])
@pytest.mark.parametrize("largest", [True, False])
def test_a_few_queries_rank_a_table_alike_on_any_number_of_threads(tune, threads, largest):
    tune(split_cost=1 << 12, product_tile_items=1 << 10)
    rng = np.random.default_rng(0)
    queries, table = (rng.integers(-2, 3, (n, 5)).astype(np.float32) for n in (37, 5003))
    table[[7, 4000], 0] = np.nan
    p = Pipeline()
    scores = p.matmul(p.input("queries"), p.input("table"), transpose_y=True)
    p.output(**p.topk(scores, k=6, largest=largest)._asdict())
    with Embedded(threads=threads) as tw:
        found = tw.run(p, queries=queries, table=table)
        assert_same(found, tw.topk(queries @ table.T, k=6, largest=largest)._asdict(), "value")


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_bags_of_every_narrow_width_add_their_rows_in_order(local, dtype):
    rng, lengths = np.random.default_rng(0), [3, 0, 1, 70, 9]
    p = Pipeline()
    p.output(out=p.sum(p.gather(p.input("table"), p.input("ids")), axis=1))
    for width in range(2, 70):
        table = rng.lognormal(0, 2, (50, width)).astype(dtype)
        ids = Ragged.from_lengths(rng.integers(0, 50, sum(lengths)), lengths)
        in_order = [sum(table[each].astype(float), np.zeros(width)) for each in ids]
        assert_same(local.run(p, table=table, ids=ids)["out"], np.array(in_order).astype(dtype))


def test_an_empty_bag_with_ragged_weights_is_named_as_ragged(local):
    p = Pipeline()
    terms = p.multiply(p.gather([1, 2], np.zeros((2, 0), int)), p.input("weights"))
    p.output(out=p.min(terms, axis=1))
    assert_fusion_changes_nothing(local, p, {"terms": terms}, weights=Ragged.from_rows([[], []]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("queries", [1, 32, 600])
def test_matmul_then_topk_over_many_tiles(local, dtype, queries):
    rng = np.random.default_rng(5)
    table = rng.normal(size=(20_000, 32)).astype(DTYPES[dtype])
    table[7], table[11_000] = np.nan, table[3]
    p = Pipeline()
    scores = p.matmul(p.input("q"), p.input("table"), transpose_y=True)
    best = p.topk(scores, rng.integers(0, 20_000, (queries, 5)), k=10)
    p.output(values=best.values, indices=best.indices)
    assert_fusion_changes_nothing(local, p, {"scores": scores}, q=table[:queries], table=table)


@pytest.mark.parametrize("split_cost", [8, 2**62], ids=["shared", "one thread takes every tile"])
def test_the_lowest_score_beats_a_slot_that_a_thread_left_empty(local, tune, split_cost):
    tune(split_cost=split_cost)
    lowest = np.iinfo(np.int64).min
    table = np.full((20_000, 1), lowest)
    table[19_000] = 5
    p = Pipeline()
    best = p.topk(p.matmul(np.ones((256, 1), np.int64), p.input("table"), transpose_y=True), k=3)
    p.output(values=best.values, indices=best.indices)
    assert is_fused(p)
    got = local.run(p, table=table)
    assert got["values"].tolist() == [[5, lowest, lowest]] * 256
    assert got["indices"].tolist() == [[19_000, 0, 1]] * 256


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_neither_rule_builds_its_intermediate_or_widens_the_table(local, dtype):
    rng = np.random.default_rng(6)
    table = rng.normal(size=(200_000, 64)).astype(DTYPES[dtype])
    local.tables.put("items", table)
    p = Pipeline()
    p.output(best=p.topk(p.matmul(p.input("q"), column("items"), transpose_y=True), k=10).indices)
    assert peak_memory(lambda: local.run(p, q=table[:256])) < table.nbytes / 2

    ids = Ragged.from_lengths(rng.integers(0, len(table), 400_000), [399_990, 0, 10])
    weights = Ragged(np.ones((400_000, 1), np.float32), ids.offsets)
    p = Pipeline()
    plain, weighted = (p.gather(column("items"), p.input("ids")) for _ in range(2))
    weighted = p.multiply(weighted, p.input("weights"))
    p.output(mean=p.mean(plain, axis=1), best=p.max(weighted, axis=1, fill=0))
    assert peak_memory(lambda: local.run(p, ids=ids, weights=weights)) < table.nbytes / 2


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 9000, 128), (4, 4096, 128), (40, 9000, 130), (6, 70, 3000)]
)
def test_a_product_with_a_small_result_has_the_same_bits(local, dtype, order, rows, depth, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, depth)).astype(dtype)
    y = rng.normal(size=(depth, columns)).astype(dtype, order)
    for use in (
        lambda p, scores: p.topk(scores, k=2).values,
        lambda p, scores: p.topk(scores * 3, k=2).values,
    ):
        p = Pipeline()
        scores = p.matmul(p.input("x"), p.input("y"))
        p.output(best=use(p, scores))
        assert_fusion_changes_nothing(local, p, {"scores": scores}, x=x, y=y)
    for ids in (None, [0]):
        p = Pipeline()
        scores = p.matmul(p.gather(p.input("x"), ids) if ids else p.input("x"), p.input("y"))
        p.output(best=p.max(scores, axis=1))
        assert_fusion_changes_nothing(local, p, {"scores": scores}, x=x[np.newaxis], y=y)
