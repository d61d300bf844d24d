"""Each example against plain loops."""

import runpy

import numpy as np
import pytest

from left_pad import left_pad
from maxsim import maxsim
from mean_pool import mean_pool
from nucleus import nucleus
from recent_attention import recent_attention
from recommend import recommend
from recommend_filtered import store_recommender
from rerank import rerank
from stack_then_pipe import stack_then_pipe
from support.checks import ROOT
from tensorwire import Ragged

rng = np.random.default_rng(0)
IDS, VECTORS = rng.permutation(3000) * 3, rng.normal(size=(3000, 8))
VECTOR_OF = dict(zip(IDS.tolist(), VECTORS, strict=True))


def test_recommend(either):
    history = [[3, 30, 300], [9, 1], [6] * 2]
    result = recommend(either, IDS, VECTORS, Ragged.from_rows(history), k=4)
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
    store_recommender(either, {"id": IDS, "embedding": VECTORS, **columns})
    # 1 is no item, and the last user has no history.
    history, ages = [[3, 1, 300, 30], [9], []], [[0, 2, 14, 3], [40], []]
    inputs = {"history": Ragged.from_rows(history), "age_days": Ragged.from_rows(ages)}
    result = either.run("recommend_filtered", {"category": 2, **limit}, **inputs)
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
    result = nucleus(either, logits, np.array(tokens), top_p=0.9)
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
    assert mean_pool(either, hidden, mask) == pytest.approx(want)


def test_recent_attention(either):
    lengths, queries = [1, 120, 0, 50], VECTORS[-4:]
    keys = Ragged.from_lengths(VECTORS[:171], lengths)
    values = Ragged.from_lengths(VECTORS[200:371, :3], lengths)
    context = recent_attention(either, queries, keys, values)
    for row, query in enumerate(queries):
        weights = np.exp(keys[row][-50:] @ query / np.sqrt(8))
        assert context[row] == pytest.approx(weights / weights.sum() @ values[row][-50:])


def test_rerank(either):
    candidates, queries = [[0, 3, 6, 9, 12], [], [30, 3]], VECTORS[:3]
    result = rerank(either, IDS, VECTORS, queries, Ragged.from_rows(candidates))
    assert result["ids"].tolist() == [
        sorted(own, key=lambda item: -VECTOR_OF[item] @ query)[:3]
        for own, query in zip(candidates, queries, strict=True)
    ]


def test_maxsim(either):
    documents, query = Ragged.from_lengths(VECTORS[:45], range(10)), VECTORS[100:104]
    scores = [
        sum(max((q @ t for t in tokens), default=-np.inf) for q in query) for tokens in documents
    ]
    result = maxsim(either, documents, query, k=10)
    assert result["documents"].tolist() == sorted(range(10), key=lambda i: -scores[i])
    assert result["scores"] == pytest.approx(sorted(scores, reverse=True))


def test_left_pad(either):
    prompts = [[1, 2, 3, 4], [5], []]
    data, mask = left_pad(either, prompts, length=3, pad_token=9)
    assert data.tolist() == [([9] * 3 + prompt)[-3:] for prompt in prompts]
    assert mask.tolist() == [([False] * 3 + [True] * len(prompt))[-3:] for prompt in prompts]


@pytest.mark.parametrize("count", [1, 7])
def test_stack_then_pipe(either, count):
    sequence, weights = VECTORS[:count, :5], VECTORS[-5:, :3]
    want = [max(range(3), key=lambda c: row @ weights[:, c]) for row in sequence]
    assert stack_then_pipe(either, sequence.tolist(), weights).tolist() == want


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_each_runs_as_a_script(path, remote, monkeypatch, capsys):
    monkeypatch.setattr("tensorwire.Client", lambda: remote)
    runpy.run_path(str(path), run_name="__main__")
    assert "[" in capsys.readouterr().out
