"""Scoring and ordering each query's own candidates."""

import numpy as np
import torch

from tensorwire import Ragged

from .racing import FLOATS, race, tensor, tw, workload


def maxsim(draw, query_length, is_ragged=True):
    """The peers are handed documents that are padded already, and widen float16 as we do."""
    longest, depth = draw.size((120, 180)), draw.size((96, 128))
    count = -(-draw.entries // (longest * depth))
    padded = draw.values(count, longest, depth)
    lengths = draw.rng.integers(longest // 3 if is_ragged else longest, longest + 1, count)
    is_real = np.arange(longest) < lengths[:, None]
    documents = Ragged.from_lengths(padded[is_real], lengths) if is_ragged else padded
    queries = draw.rng.standard_normal((8, draw.size(query_length), depth), np.float32)
    candidates = draw.rng.integers(0, count, (8, 100))

    def with_numpy():
        rows = padded[candidates].astype(np.float32, copy=False).reshape(8, -1, depth)
        products = (rows @ queries.swapaxes(1, 2)).reshape(*candidates.shape, longest, -1)
        if is_ragged:
            products[~is_real[candidates]] = -np.inf
        return products.max(axis=2).sum(axis=2)

    def with_pytorch():
        chosen = tensor(candidates)
        rows = tensor(padded).index_select(0, chosen.ravel()).unflatten(0, chosen.shape).float()
        products = torch.einsum("bktd,bqd->bktq", rows, tensor(queries))
        if is_ragged:
            products.masked_fill_(~tensor(is_real)[chosen].unsqueeze(-1), -np.inf)
        return products.amax(2).sum(2)

    def ours():
        return tw.maxsim(queries, documents, candidates)

    return race(padded, ours, with_numpy, with_pytorch, digits=4, target=2)


def mmr(draw, candidates, k):
    vectors = draw.tensor(candidates, (128, 768))
    scores, rows = draw.rng.random(vectors.shape[:2], np.float32), np.arange(len(vectors))

    def greedily(library, relevance, floats):
        units = floats / library.linalg.norm(floats, axis=2, keepdims=True)
        relevance = relevance + 0
        chosen, closest = [relevance.argmax(1)], library.full_like(relevance, -1)
        for _ in range(min(k, scores.shape[1]) - 1):
            relevance[rows, chosen[-1]] = -np.inf
            cosines = units[rows, chosen[-1]][:, None] @ units.swapaxes(1, 2)
            closest = library.maximum(closest, cosines[:, 0])
            chosen.append((relevance - closest).argmax(1))
        return library.stack(chosen, 1).ravel()

    return race(
        vectors,
        lambda: tw.mmr(scores, vectors, k),
        lambda: greedily(np, scores, vectors.astype(np.float32, copy=False)),
        lambda: greedily(torch, tensor(scores), tensor(vectors).float()),
    )


FAMILIES = {
    "Reranking": {
        "maxsim, ragged": workload(maxsim, (24, 32), dtypes=FLOATS),
        "maxsim, dense": workload(maxsim, (24, 32), False, dtypes=FLOATS),
        "maxsim, short queries": workload(maxsim, (4, 12), dtypes=FLOATS),
        "mmr k=10": workload(mmr, (50, 200), 10, dtypes=FLOATS),
        "mmr k=50, long lists": workload(mmr, (1000, 3000), 50, dtypes=FLOATS),
    },
}
