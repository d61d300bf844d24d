"""Each example against plain loops."""

import json
import runpy

import numpy as np
import pytest

from left_pad import left_pad
from live_catalogue import catalogue, open_shop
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
from tensorwire._core.values import with_decoded_text
from tensorwire_service.formats.json import to_value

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


class PlainJson:
    """Sends each run as curl's users write it: nested lists, with no dtypes and no offsets."""

    def __init__(self, remote, http):
        self.tables, self.pipelines, self._http = remote.tables, remote.pipelines, http

    def _post(self, path, body, query=None):
        reply = self._http.post(path, content=json.dumps(body, default=as_lists), params=query)
        assert reply.is_success, reply.text
        return {name: with_decoded_text(to_value(each)) for name, each in reply.json().items()}

    def run(self, plan, params=None, **inputs):
        if isinstance(plan, str):
            return self._post(f"/v1/pipelines/{plan}", inputs | (params or {}))
        body = {"plan": plan.to_dict(), "inputs": inputs, "params": params or {}}
        return self._post("/v1/run", body)

    def unpack(self, x, **attributes):
        return tuple(self._post("/v1/ops/unpack", {"x": x}, attributes).values())


def as_lists(value):
    return value.tolist()


def one(row):
    return Ragged.from_rows([row])


def from_the_shop(tw, history, ages):
    frame = catalogue(300)
    open_shop(tw, frame.assign(embedding=[row[:8].astype(float) for row in frame.embedding]))
    result = tw.run("recommend", history=one(history), age_days=one(ages))
    tw.tables.delete("items")
    return result


def from_the_catalog(tw, history, ages):
    columns = {"category": IDS % 2, "price": IDS % 90, "popularity": VECTORS[:, 0]}
    store_recommender(tw, {"id": IDS, "embedding": VECTORS, **columns})
    return tw.run("recommend_filtered", {"category": 1}, history=one(history), age_days=one(ages))


ONE_USER = {
    "left_pad": lambda tw: left_pad(tw, [[1, 2]], length=3, pad_token=9),
    "live_catalogue": lambda tw: from_the_shop(tw, ["b-3", "b-17"], [30, 1]),
    "live_catalogue, unknown id": lambda tw: from_the_shop(tw, ["7", "b-17"], [30, 1]),
    "live_catalogue, no known id": lambda tw: from_the_shop(tw, ["7"], [30]),
    "live_catalogue, no history": lambda tw: from_the_shop(tw, [], []),
    "maxsim": lambda tw: maxsim(tw, one(VECTORS[:3]), VECTORS[3:4], k=1),
    "mean_pool": lambda tw: mean_pool(tw, VECTORS[None, :3], np.array([[1, 1, 0]])),
    "nucleus": lambda tw: nucleus(tw, VECTORS[:1], np.array([2]), top_p=0.5),
    "recent_attention": lambda tw: recent_attention(tw, VECTORS[:1], *[one(VECTORS[1:4])] * 2),
    "recommend": lambda tw: recommend(tw, IDS, VECTORS, one([3, 1, 30]), k=2),
    "recommend_filtered": lambda tw: from_the_catalog(tw, [3, 1, 30], [1, 2, 3]),
    "recommend_filtered, no history": lambda tw: from_the_catalog(tw, [], []),
    "rerank": lambda tw: rerank(tw, IDS, VECTORS, VECTORS[:1], one([0, 3, 6, 9])),
    "stack_then_pipe": lambda tw: stack_then_pipe(tw, VECTORS[:1].tolist(), VECTORS[:8, :3]),
}


@pytest.mark.parametrize("name", ONE_USER)
def test_one_users_plain_json_gives_what_arrays_give(name, local, remote, http):
    def rounded(result):
        text = json.dumps(result, default=as_lists)
        return json.loads(text, parse_float=lambda digits: round(float(digits), 9))

    assert rounded(ONE_USER[name](PlainJson(remote, http))) == rounded(ONE_USER[name](local))


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_each_runs_as_a_script(path, remote, monkeypatch, capsys):
    monkeypatch.setattr("tensorwire.Client", lambda: remote)
    runpy.run_path(str(path), run_name="__main__")
    assert "[" in capsys.readouterr().out
