"""Each example against plain loops."""

import json
import runpy

import numpy as np
import pytest

from group_means import group_means
from late_interaction_mmr import retrieve
from left_pad import left_pad
from live_catalogue import catalogue
from live_catalogue import recommend as recommend_live
from maxsim import maxsim
from mean_pool import mean_pool
from near_duplicates import near_duplicates
from nucleus import nucleus
from rank_fusion import rank_fusion
from recent_attention import recent_attention
from recommend import recommend
from recommend_filtered import recommend_filtered
from rerank import rerank
from stack_then_pipe import stack_then_pipe
from support.checks import ROOT
from support.reranking import plain_maxsim, plain_mmr
from tensorwire import Ragged

rng = np.random.default_rng(0)
IDS, VECTORS = rng.permutation(3000) * 3, rng.normal(size=(3000, 8))
VECTOR_OF = dict(zip(IDS.tolist(), VECTORS, strict=True))
UNITS = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
TOKENS = Ragged.from_lengths(UNITS[:1100], [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] * 20)
MEANS = np.array([each.mean(axis=0) for each in TOKENS])
ITEMS = {"id": IDS, "embedding": VECTORS}
LISTINGS = {"id": IDS[:60], "title": VECTORS[:60, :5], "image": VECTORS[:60, 5:]}
ARTICLES = {"id": IDS[:200], "embedding": MEANS, "tokens": TOKENS}


def test_recommend(either):
    history = [[3, 30, 300], [9, 1], [6] * 2]
    either.tables.put("items", ITEMS)
    result = either.run(recommend, history=history, k=4)
    for seen, items, scores in zip(history, result["items"], result["scores"], strict=True):
        user = np.mean([VECTOR_OF[item] for item in seen if item in VECTOR_OF], axis=0)
        score_of = {item: v @ user for item, v in VECTOR_OF.items() if item not in seen}
        assert items.tolist() == sorted(score_of, key=score_of.get, reverse=True)[:4]
        assert scores == pytest.approx([score_of[item] for item in items])


@pytest.mark.parametrize("limit", [{}, {"max_price": 2.5}])
def test_recommend_filtered(either, limit):
    rng = np.random.default_rng(1)
    category, price, popularity = rng.integers(0, 3, 3000), 100 * rng.random(3000), rng.random(3000)
    columns = {"category": category, "price": price, "popularity": popularity}
    either.tables.put("catalog", ITEMS | columns)
    # 1 is no item, and the last user has no history.
    history, ages = [[3, 1, 300, 30], [9], []], [[0, 2, 14, 3], [40], []]
    result = either.run(recommend_filtered, history=history, age_days=ages, category=2, **limit)
    for row, seen in enumerate(history[:2]):
        known = [(item, age) for item, age in zip(seen, ages[row], strict=True) if item != 1]
        user = sum(VECTOR_OF[item] * np.exp(-age / 7) for item, age in known)
        score_of = {
            item: v @ user / np.linalg.norm(v) / np.linalg.norm(user) + 0.1 * popularity[i]
            for i, (item, v) in enumerate(VECTOR_OF.items())
            if category[i] == 2 and price[i] <= limit.get("max_price", 50) and item not in seen
        }
        best = sorted(score_of, key=score_of.get, reverse=True)[:10]
        want = [item for item in best if score_of[item] > 0.2]
        assert want and result["ids"][row].tolist() == want
        assert result["scores"][row] == pytest.approx([score_of[item] for item in want])
    assert result["ids"][2].tolist() == []


def test_nucleus(either):
    logits, tokens = 3 * VECTORS[:4] + 1000, [0, 7, 3, 3]
    logits[0, 1] = -np.inf
    result = either.run(nucleus, logits=logits, tokens=tokens)
    for row, weights in enumerate(np.exp(logits - 1000)):
        probs, kept = weights / weights.sum(), []
        while probs[kept].sum() < 0.9:
            kept.append(max(set(range(8)) - set(kept), key=probs.__getitem__))
        assert result["log_probs"][row] == pytest.approx(np.log(probs[tokens[row]]))
        assert result["nucleus"][row].tolist() == kept
        assert result["probs"][row] == pytest.approx(probs[kept])


def test_mean_pool(either):
    hidden, mask = VECTORS[:12].reshape(3, 4, 8), np.array([[1] * 4, [1, 0, 0, 0], [0, 0, 1, 1]])
    means = [row[real == 1].mean(axis=0) for row, real in zip(hidden, mask, strict=True)]
    want = np.array([mean / np.linalg.norm(mean) for mean in means])
    assert either.run(mean_pool, hidden=hidden, attention_mask=mask)["out"] == pytest.approx(want)


def test_recent_attention(either):
    lengths, queries = [1, 120, 0, 50], VECTORS[-4:]
    keys = Ragged.from_lengths(VECTORS[:171], lengths)
    values = Ragged.from_lengths(VECTORS[200:371, :3], lengths)
    context = either.run(recent_attention, queries=queries, keys=keys, values=values)["out"]
    for row, query in enumerate(queries):
        weights = np.exp(keys[row][-50:] @ query / np.sqrt(8))
        assert context[row] == pytest.approx(weights / weights.sum() @ values[row][-50:])


def test_rerank(either):
    candidates, queries = [[0, 3, 6, 9, 12], [], [30, 3]], VECTORS[:3]
    either.tables.put("passages", ITEMS)
    result = either.run(rerank, queries=queries, candidates=candidates)
    assert result["ids"].tolist() == [
        sorted(own, key=lambda item: -VECTOR_OF[item] @ query)[:3]
        for own, query in zip(candidates, queries, strict=True)
    ]
    for items, scores, query in zip(result["ids"], result["scores"], queries, strict=True):
        assert scores == pytest.approx([VECTOR_OF[item] @ query for item in items])


def test_maxsim(either):
    documents, query = Ragged.from_lengths(VECTORS[:45], range(10)), VECTORS[100:104]
    scores = [
        sum(max((q @ t for t in tokens), default=-np.inf) for q in query) for tokens in documents
    ]
    either.tables.put("documents", {"tokens": documents})
    result = either.run(maxsim, query=query)
    assert result["indices"].tolist() == sorted(range(10), key=lambda i: -scores[i])
    assert result["values"] == pytest.approx(sorted(scores, reverse=True))


def test_left_pad(either):
    prompts = [[1, 2, 3, 4], [5], []]
    data, mask = either.run(left_pad, prompts=prompts, length=3, pad_token=9).values()
    assert data.tolist() == [([9] * 3 + prompt)[-3:] for prompt in prompts]
    assert mask.tolist() == [([False] * 3 + [True] * len(prompt))[-3:] for prompt in prompts]


@pytest.mark.parametrize("count", [1, 7])
def test_stack_then_pipe(either, count):
    sequence, weights = VECTORS[:count, :5], VECTORS[-5:, :3]
    want = [max(range(3), key=lambda c: row @ weights[:, c]) for row in sequence]
    result = either.run(stack_then_pipe, sequences=[sequence.tolist()], weights=weights)
    assert result["out"].tolist() == want


@pytest.mark.parametrize("labels", [IDS % 7 * 1000, np.array(["b", "a", "é"])[IDS % 4 % 3]])
def test_group_means(either, labels):
    result, names = either.run(group_means, labels=labels, values=VECTORS), np.unique(labels)
    assert result["labels"].tolist() == names.tolist()
    assert result["counts"].tolist() == [(labels == name).sum() for name in names]
    want = np.array([VECTORS[labels == name].mean(axis=0) for name in names])
    assert result["means"] == pytest.approx(want)


def test_near_duplicates(either):
    either.tables.put("photos", {"id": IDS[:300], "embedding": VECTORS[:300]})
    result = either.run(near_duplicates, threshold=0.9)
    want = IDS[np.argwhere(np.tril(UNITS[:300] @ UNITS[:300].T, -1) >= 0.9)].tolist()
    pairs = np.column_stack([result["copies"], result["originals"]]).tolist()
    assert want and sorted(pairs) == sorted(want)


def test_rank_fusion(either):
    either.tables.put("listings", LISTINGS)
    queries = {"title": VECTORS[-3:, :5], "image": VECTORS[-3:, 5:]}
    result = either.run(rank_fusion, **queries, depth=20)
    for row in range(3):
        scores = np.zeros(60)
        for name, query in queries.items():
            scores[np.argsort(-LISTINGS[name] @ query[row])[:20]] += 1 / (60 + np.arange(1, 21))
        best = np.argsort(-scores, kind="stable")[:10]
        assert result["ids"][row].tolist() == IDS[best].tolist()
        assert result["scores"][row] == pytest.approx(scores[best])


def test_late_interaction_mmr(either):
    either.tables.put("articles", ARTICLES)
    queries = Ragged.from_lengths(UNITS[-9:], [5, 1, 3])
    for query, found in zip(
        queries, either.run(retrieve, queries=queries, k=4)["out"], strict=True
    ):
        rows = np.argsort(-MEANS @ query.mean(axis=0) / np.linalg.norm(MEANS, axis=1))[:40]
        scores = np.array([plain_maxsim(query, TOKENS[row]) / len(query) for row in rows])
        assert found.tolist() == IDS[rows[plain_mmr(scores, MEANS[rows], 4, 0.3)]].tolist()


def one(row):
    return Ragged.from_rows([row])


def user(history, ages):
    return {"history": one(history), "age_days": one(ages)}


SHOP = catalogue(300).assign(embedding=list(VECTORS[:300]))
CATALOG = ITEMS | {"category": IDS % 2, "price": IDS % 90, "popularity": VECTORS[:, 0]}
FILTERED = recommend_filtered, {"catalog": CATALOG}
LIVE = recommend_live, {"items": SHOP}
STEPS = one(VECTORS[1:4])
# Each is a pipeline, its tables and its arguments.
ONE_USER = {
    "group_means": (group_means, {}, {"labels": np.array(["a"]), "values": VECTORS[:1]}),
    "late_interaction_mmr": (retrieve, {"articles": ARTICLES}, {"queries": one(UNITS[:3])}),
    "left_pad": (left_pad, {}, {"prompts": one([1, 2]), "length": 3, "pad_token": 9}),
    "live_catalogue": (*LIVE, user(["b-3", "b-17"], [30, 1])),
    "live_catalogue, unknown id": (*LIVE, user(["7", "b-17"], [30, 1])),
    "live_catalogue, no known id": (*LIVE, user(["7"], [30])),
    "live_catalogue, no history": (*LIVE, user([], [])),
    "maxsim": (maxsim, {"documents": {"tokens": TOKENS}}, {"query": VECTORS[3:4], "k": 1}),
    "mean_pool": (mean_pool, {}, {"hidden": STEPS, "attention_mask": np.array([[1, 1, 0]])}),
    "near_duplicates": (near_duplicates, {"photos": SHOP}, {"threshold": 0.9}),
    "nucleus": (nucleus, {}, {"logits": VECTORS[:1], "tokens": np.array([2]), "top_p": 0.5}),
    "rank_fusion": (
        rank_fusion,
        {"listings": LISTINGS},
        {"title": VECTORS[:1, :5], "image": VECTORS[:1, 5:]},
    ),
    "recent_attention": (
        recent_attention,
        {},
        {"queries": VECTORS[:1], "keys": STEPS, "values": STEPS},
    ),
    "recommend": (recommend, {"items": ITEMS}, {"history": one([3, 1, 30]), "k": 2}),
    "recommend, no history": (recommend, {"items": ITEMS}, {"history": one([])}),
    "recommend_filtered": (*FILTERED, user([3, 1, 30], [1, 2, 3]) | {"category": 1}),
    "recommend_filtered, no history": (*FILTERED, user([], []) | {"category": 1}),
    "rerank": (rerank, {"passages": ITEMS}, {"queries": VECTORS[:1], "candidates": one(IDS[:4])}),
    "rerank, fewer than k": (
        rerank,
        {"passages": ITEMS},
        {"queries": VECTORS[:1], "candidates": one(IDS[:2])},
    ),
    "stack_then_pipe": (stack_then_pipe, {}, {"sequences": STEPS, "weights": VECTORS[:8, :3]}),
}


def prepared(tw, name):
    plan, tables, arguments = ONE_USER[name]
    for table, columns in tables.items():
        tw.tables.put(table, columns)
    return plan, arguments


def as_json(values):
    return json.dumps(values, default=lambda value: value.tolist())


def rounded(text):
    return json.loads(text, parse_float=lambda digits: round(float(digits), 9))


@pytest.mark.parametrize("name", ONE_USER)
def test_one_users_plain_json_gives_what_arrays_give(name, local, remote, http):
    """As curl's users write it: nested lists, with no dtypes and no offsets."""
    plan, arguments = prepared(remote, name)
    remote.pipelines.put("example", plan)
    nested = {"Accept": "application/json; shape=nested"}
    reply = http.post("/v1/pipelines/example", content=as_json(arguments), headers=nested)
    assert reply.is_success, reply.text
    prepared(local, name)
    assert rounded(reply.text) == rounded(as_json(local.run(plan, **arguments)))


@pytest.mark.parametrize(
    ("name", "chain"),
    [
        ("live_catalogue", ["gather", "multiply", "sum"]),
        ("maxsim", ["matmul", "max"]),
        ("recommend", ["gather", "mean"]),
        ("recommend_filtered", ["gather", "multiply", "sum"]),
    ],
)
def test_large_intermediates_are_fused_away(local, name, chain):
    plan, arguments = prepared(local, name)
    steps = local.explain(plan, **arguments)["steps"]
    chains = [[s["op"] for s in steps if s is e or s["id"] in e["fused_with"]] for e in steps]
    assert chain in chains


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_each_runs_as_a_script(path, remote, monkeypatch, capsys):
    monkeypatch.setattr("tensorwire.Client", lambda: remote)
    runpy.run_path(str(path), run_name="__main__")
    assert "[" in capsys.readouterr().out
