"""`maxsim` and `mmr` against plain loops."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_problem, assert_same, refused
from support.reranking import plain_maxsim, plain_mmr
from support.strategies import dtypes, indices, raggeds, seeds, sizes, tensors
from tensorwire import Pipeline, Ragged, column
from tensorwire._core.dtypes import DTYPES, FLOAT32, promote
from tensorwire._core.values import entries
from tensorwire_service import Embedded
from tensorwire_service.engine.bound_step import BoundStep
from tensorwire_service.engine.program import single_op
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

NAN, INF = np.nan, np.inf


def plain_maxsims(queries, documents, candidates):
    lists = zip(queries, candidates, strict=True)
    scores = [plain_maxsim(query, documents[int(at)]) for query, own in lists for at in own]
    scores = np.array(scores, promote([queries.dtype, documents.dtype, FLOAT32]))
    if isinstance(candidates, Ragged):
        return Ragged(scores, candidates.offsets)
    return scores.reshape(candidates.shape)


@st.composite
def lists_of(draw, count, element, dtype, lengths=sizes):
    if draw(st.booleans()):
        return draw(tensors((count, draw(lengths), *element), dtype, tame=True))
    return draw(raggeds(element, dtype, True, [draw(lengths) for _ in range(count)]))


@given(st.data())
def test_maxsim(tw, tune, data):
    tune(product_tile_items=256, product_tile_side=16, float_multiplications=1 << 12)
    batch, count, depth = data.draw(sizes), 1 + data.draw(sizes), data.draw(sizes | st.just(37))
    lengths = sizes | st.integers(0, 70)
    queries = data.draw(lists_of(batch, (depth,), data.draw(dtypes), lengths))
    # Each dtype of documents compiles a loop, so few are drawn.
    stored = st.sampled_from(["float32", "float64", "float16", "bfloat16", "int8", "bool", "int64"])
    documents = data.draw(lists_of(count, (depth,), DTYPES[data.draw(stored)], lengths))
    candidates = data.draw(indices((batch, data.draw(sizes)), count))
    if data.draw(st.booleans()):
        candidates = Ragged.from_lengths(
            np.concatenate([np.zeros(0, int), *(row[:at] for at, row in enumerate(candidates))]),
            np.arange(batch).clip(max=candidates.shape[1]),
        )
    want = plain_maxsims(queries, documents, candidates)
    assert_same(tw.maxsim(queries, documents, candidates), want, "value")
    if batch:
        assert_same(tw.maxsim(queries[-1], documents, candidates[-1]), want[-1], "value")


@given(seeds, st.sampled_from(["float32", "float64"]))
def test_maxsim_with_nan_and_infinities(tw, tune, seed, dtype):
    tune(product_tile_items=64, product_tile_side=8, float_multiplications=1 << 12)
    rng = np.random.default_rng(seed)

    def sequences(count):
        lengths = rng.choice([0, 1, 2, 7, 13, 33], count)
        values = rng.integers(-3, 4, (lengths.sum(), 3)).astype(dtype)
        is_special = rng.random(values.shape) < 0.02
        values[is_special] = rng.choice([NAN, INF, -INF], is_special.sum())
        return Ragged.from_lengths(values, lengths)

    operands = sequences(3), sequences(6), rng.integers(0, 6, (3, 5))
    assert_same(tw.maxsim(*operands), plain_maxsims(*operands), "value")


def test_maxsim_by_hand(tw):
    documents = Ragged.from_lengths(np.array([[1.0, 2], [3, 0], [0, 4], [-1, -2]]), [1, 2, 0, 1])
    assert tw.maxsim(np.eye(2), documents, [1, 0, 2, -1, 1]).tolist() == [7, 3, -INF, -3, 7]
    assert tw.maxsim(np.zeros((0, 2)), documents, [0, 2]).tolist() == [0, 0]
    assert tw.maxsim(np.eye(2), documents, []).shape == (0,)
    loud = np.full((1, 1, 200), 127, np.int8)
    assert tw.maxsim(loud[0], loud, [0]).tolist() == [200 * 127 * 127]


def test_a_maxsim_score_depends_on_its_pair_alone(local, tune):
    tune(split_cost=1 << 10, max_chunk_cost=1 << 14)  # So the longer pairs are cut into tiles.
    rng = np.random.default_rng(0)
    queries = Ragged.from_rows(rng.standard_normal((n, 24), np.float32) for n in (40, 3, 17))
    documents = Ragged.from_rows(rng.standard_normal((n, 24), np.float32) for n in range(0, 150, 7))
    candidates = rng.integers(0, len(documents), (3, 20))
    together = local.maxsim(queries, documents, candidates)
    assert_same(together, plain_maxsims(queries, documents, candidates), "close")
    with Embedded(threads=1) as alone:
        for query, own, scores in zip(queries, candidates, together, strict=True):
            assert scores.tolist() == [alone.maxsim(query, documents, [at])[0] for at in own]


def test_maxsim_of_long_vectors_rounds_little(local):
    x = np.full((1, 1, 1 << 20), 0.1, np.float32)
    assert local.maxsim(x[0], x, [0])[0] == pytest.approx(0.01 * x.size, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_maxsim_copies_no_stored_document(local, dtype):
    rng = np.random.default_rng(0)
    documents = Ragged.from_lengths(
        rng.integers(-9, 9, (40_000, 64)).astype(dtype), [150, 50] * 200
    )
    queries, candidates = np.ones((2, 4, 64), np.float32), np.tile(np.arange(400), (2, 1))
    local.tables.put("documents", {"tokens": documents})
    p = Pipeline()
    p.output(out=p.maxsim(p.input("queries"), column("documents", "tokens"), candidates))
    local.run(p, queries=queries)
    tracemalloc.start()
    try:
        scores = local.run(p, queries=queries)["out"]
        assert tracemalloc.get_traced_memory()[1] < documents.values.nbytes / 10
    finally:
        tracemalloc.stop()
    assert_same(scores, plain_maxsims(queries, documents, candidates))


def test_maxsim_refusals(local):
    queries, documents = np.ones((2, 3, 4)), np.ones((5, 6, 4))
    with refused("index_out_of_range", "index 5 at row 1, entry 0 of candidates", "documents"):
        local.maxsim(queries, documents, [[0], [5]])
    for given_, words in [
        ((queries, documents[0], [[0], [1]]), "(N, T or ragged, D)"),
        ((queries, documents, 0), "(K,) for one query"),
        ((queries, documents, [0, 1]), "must be (T, D)"),
        ((queries[0], documents, [[0], [1], [2]]), "must be (B, T or ragged, D)"),
        ((queries, documents, [[0]]), "a list for each of the 2"),
        ((queries[..., :3], documents, [[0], [1]]), "3 entries a vector"),
        ((queries, documents, [[True], [False]]), "not booleans"),
        ((queries, documents, [[0], [0.5]]), "not a whole number"),
    ]:
        with refused("invalid_input", words):
            local.maxsim(*given_)


def assert_plain_mmr(tw, scores, vectors, k, diversity):
    want = [plain_mmr(*each, k, diversity) for each in zip(scores, vectors, strict=True)]
    got = tw.mmr(scores, vectors, k, diversity=diversity)
    assert (type(got), got.dtype, got.tolist()) == (Ragged, np.int64, want)
    if want:
        assert tw.mmr(scores[-1], vectors[-1], k, diversity=diversity).tolist() == want[-1]


diversities = st.sampled_from([0.5, 0, 1, 0.3, 0.9])


@given(st.data(), sizes | st.just(2**63 - 1), diversities)
def test_mmr_among_ties(tw, data, k, diversity):
    scores = data.draw(lists_of(data.draw(sizes), (), data.draw(dtypes), sizes | st.just(20)))
    element, dtype = (data.draw(sizes),), data.draw(dtypes)
    if isinstance(scores, Ragged) or data.draw(st.booleans()):
        vectors = data.draw(raggeds(element, dtype, True, [len(row) for row in scores]))
    else:
        vectors = data.draw(tensors((*scores.shape, *element), dtype, tame=True))
    assert_plain_mmr(tw, scores, vectors, k, diversity)


@given(seeds, st.sampled_from(["float32", "float64"]), st.integers(0, 14), diversities)
def test_mmr_with_nan_and_infinities(tw, seed, dtype, k, diversity):
    rng = np.random.default_rng(seed)
    scores, vectors = rng.random((3, 12)), rng.normal(size=(3, 12, rng.choice([5, 32, 75])))
    for x, share in ((scores, 0.2), (vectors, 0.005)):
        is_special = rng.random(x.shape) < share
        x[is_special] = rng.choice([NAN, INF, -INF], is_special.sum())
    assert_plain_mmr(tw, scores.astype(dtype), vectors.astype(dtype), k, diversity)


def test_mmr_by_hand(tw):
    scores, vectors = [0.9, 0.8, 0.5, 0.1, 0.2], [[1, 0], [2, 0], [0, 1], [-1, 0], [0, 0]]
    # After the first, the values are -0.1, 0.25, 0.55 and 0.1: an opposite vector gains.
    assert tw.mmr(scores, vectors, 9).tolist() == [0, 3, 2, 4, 1]
    assert tw.mmr(scores, vectors, 9, diversity=0).tolist() == [0, 1, 2, 4, 3]


@pytest.mark.parametrize(("dtype", "power"), [("float32", 120), ("float64", 1015)])
def test_mmr_takes_vectors_of_any_length(local, dtype, power):
    rng = np.random.default_rng(0)
    scores, vectors = rng.random(60), rng.integers(-9, 10, (60, 5))
    scaled = (vectors * 2.0 ** np.linspace(-power - 15, power, 60).round()[:, None]).astype(dtype)
    assert local.mmr(scores, scaled, 60).tolist() == plain_mmr(scores, vectors, 60, 0.5)


def test_mmr_refusals(local):
    rows = Ragged.from_lengths(np.ones((4, 2)), [1, 3])
    for scores, vectors in [
        (np.ones((2, 2)), rows),
        (Ragged.from_lengths(np.ones(4), [3, 1]), rows),
        (Ragged.from_lengths(np.ones(4), [3, 1]), np.ones((2, 2, 2))),
        (np.ones((2, 3)), np.ones((3, 2, 4))),
        (np.ones((2, 3)), np.ones((2, 3))),
        (np.ones(3), np.ones((4, 2))),
    ]:
        with refused("invalid_input", "one vector for each entry of scores"):
            local.mmr(scores, vectors, 1)
    with refused("invalid_input", "(K,) for one list"):
        local.mmr(1.0, [1.0], 1)
    for diversity in (-0.1, 1.5, NAN):
        with refused("invalid_attribute", "diversity"):
            local.mmr([1.0], [[1.0]], 1, diversity=diversity)


def test_plain_json_with_empty_lists(http):
    def post(op, **body):
        reply = http.post(f"/v1/ops/{op}", json=body)
        assert reply.is_success, reply.text
        return entries(to_value(reply.json()["out"])).ravel().tolist()

    documents = [[[1, 2]], [], [[3, 0], [0, 4]]]
    for queries, candidates, want in [
        ([[[1, 0], [0, 1]], []], [[2, 1], [0]], [7, -INF, 0]),
        ([[]], [[0]], [0]),
        ([], [0], [0]),
        ([[[1, 0]]], [[]], []),
    ]:
        assert post("maxsim", queries=queries, documents=documents, candidates=candidates) == want
    assert post("mmr?k=2&diversity=1", scores=[[1, 2], []], vectors=[[[1], [2]], []]) == [1, 0]
    assert (
        post("mmr?k=2", scores=[[]], vectors=[[]]) == post("mmr?k=2", scores=[], vectors=[]) == []
    )
    reply = http.post("/v1/ops/mmr?k=2&diversity=2", json={"scores": [1], "vectors": [[1]]})
    assert_problem(reply, 422, "invalid_attribute", "diversity=2")


@pytest.mark.parametrize("op", ["maxsim", "mmr"])
def test_one_long_list_stops_at_the_deadline(op):
    x = np.ones((1 << 20, 2), np.float32)
    inputs, attributes = {"scores": x[:, 0], "vectors": x}, {"k": len(x)}
    if op == "maxsim":
        inputs, attributes = {"queries": x, "documents": x[None], "candidates": np.array([0])}, {}
    ctx = ExecContext(Pool(1), Limits(compute_timeout=0.2))
    [step] = single_op(OPS[op], attributes).steps
    with refused("compute_timeout"):
        BoundStep(step, inputs).run(ctx)
