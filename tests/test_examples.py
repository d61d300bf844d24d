"""Each example against plain loops."""

import runpy

import numpy as np
import pytest

from left_pad import left_pad
from maxsim import maxsim
from recommend import recommend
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
