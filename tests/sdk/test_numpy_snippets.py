"""Functions as engineers write them for NumPy, run unchanged through a server."""

import numpy as np
import pytest

from support.numpy_code import assert_as_numpy

RANDOM = np.random.default_rng(0)
ARGUMENTS = {
    "x": RANDOM.normal(size=(12, 5)).astype(np.float32),
    "y": RANDOM.normal(size=(12, 5)).astype(np.float32),
    "centres": RANDOM.normal(size=(3, 5)).astype(np.float32),
    "labels": RANDOM.integers(0, 5, 12),
    "relevance": RANDOM.integers(0, 3, (12, 5)),
    "mask": RANDOM.random((12, 5)) < 0.7,
    "tokens": RANDOM.normal(size=(12, 5, 4)).astype(np.float32),
    "places": RANDOM.uniform(-80, 80, (6, 2)),
}


def standardise(x, *, eps=1e-6):
    return (x - x.mean(axis=0)) / (x.std(axis=0) + eps)


def robust_scale(x):
    low, high = np.percentile(x, 25, axis=0), np.percentile(x, 75, axis=0)
    return np.clip((x - np.median(x, axis=0)) / (high - low), -3, 3)


def masked_mean(tokens, mask):
    weights = mask[..., None].astype(tokens.dtype)
    return (tokens * weights).sum(1) / np.maximum(weights.sum(1), 1e-9)


def cross_entropy(x, labels):
    n, _ = x.shape
    shifted = x - x.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -log_p[np.arange(n, like=x), labels].sum() / n


def contrastive_loss(x, y, temperature=0.5):
    x, y = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (x, y))
    logits = np.dot(x, y.T) / temperature
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - np.diag(logits))


def huber_and_logistic(x, y, mask, *, delta=1.0):
    error = np.abs(x - y)
    huber = np.where(error <= delta, 0.5 * error**2, delta * (error - 0.5 * delta))
    return huber.mean(), np.mean(np.logaddexp(0, x) - mask * x)


def ndcg(x, relevance, *, k=3):
    order = np.argsort(-x, axis=1)[:, :k]
    discounts = 1 / np.log2(np.arange(2, k + 2, like=x))
    gains = 2.0 ** np.take_along_axis(relevance, order, axis=1) - 1
    ideal = 2.0 ** np.sort(relevance, axis=1)[:, ::-1][:, :k] - 1
    return ((gains @ discounts) / np.maximum(ideal @ discounts, 1e-12)).mean()


def reciprocal_rank_and_recall(x, labels):
    hits = np.argsort(-x, axis=1) == labels[:, None]
    return {"mrr": (1 / (hits.argmax(axis=1) + 1)).mean(), "recall": hits[:, :2].any(1).mean()}


def area_under_curve(x, mask):
    ranks, positive = x.ravel().argsort().argsort() + 1, mask.ravel()
    count = positive.sum()
    return (ranks[positive].sum() - count * (count + 1) / 2) / (count * (~positive).sum())


def haversine(places):
    latitude, longitude = np.radians(places[:, 0]), np.radians(places[:, 1])
    h = np.sin((latitude[:, None] - latitude) / 2) ** 2
    h = h + np.outer(np.cos(latitude), np.cos(latitude)) * (
        np.sin((longitude[:, None] - longitude) / 2) ** 2
    )
    return 2 * 6371 * np.arcsin(np.sqrt(h))


def close_pairs(x):
    squares = np.einsum("ij,ij->i", x, x)
    distances = squares[:, None] - 2 * x @ x.T + squares
    i, j = np.nonzero(np.triu(distances < 5, k=1))
    return np.column_stack([i, j])


def drift(x, y):
    expected, edges = np.histogram(x, bins=6)
    actual, _ = np.histogram(y, bins=edges)
    p, q = (expected + 1) / x.size, (actual + 1) / y.size
    return np.sum((p - q) * np.log(p / q))


def confusion_matrix(x, labels):
    classes = x.shape[1]
    pairs = labels * classes + x.argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def entropy(labels):
    _, counts = np.unique(labels, return_counts=True)
    p = counts / counts.sum()
    return -(p * np.log2(p)).sum()


def k_means(x, centres):
    for _ in range(3):
        nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
        centres = np.stack([x[nearest == c].mean(axis=0) for c in range(3)])
    return centres, nearest


def causal_attention(tokens):
    scores = tokens @ tokens.swapaxes(-1, -2) / tokens.shape[-1] ** 0.5
    scores = np.where(np.tril(np.ones_like(scores, dtype=bool)), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ tokens


SNIPPETS = [each for each in list(globals().values()) if getattr(each, "__module__", 0) == __name__]


@pytest.mark.parametrize("function", SNIPPETS)
def test_a_snippet_gives_numpys_answer(remote, function):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    assert_as_numpy(remote, function, **{n: ARGUMENTS[n] for n in names if n in ARGUMENTS})
