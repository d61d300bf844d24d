"""What `maxsim` and `mmr` give for one query, in plain NumPy."""

import numpy as np


def plain_maxsim(query, document):
    with np.errstate(all="ignore"):
        products = query.astype(float)[:, None] * document.astype(float)
        return products.sum(axis=2).max(axis=1, initial=-np.inf).sum()


def plain_mmr(scores, vectors, k, diversity):
    scores, vectors = scores.astype(float), vectors.astype(float)
    left = [i for i, s in enumerate(scores) if not np.isnan(s) and np.isfinite(vectors[i]).all()]
    lengths, chosen = np.linalg.norm(vectors, axis=1), []

    def cosine(i, j):
        return np.clip(vectors[i] @ vectors[j] / (lengths[i] * lengths[j] or 1), -1, 1)

    def value(i):
        if not chosen:
            return scores[i]
        relevance = (1 - diversity) * scores[i] if diversity < 1 else 0
        return relevance - diversity * max(cosine(i, j) for j in chosen)

    while left and len(chosen) < k:
        chosen.append(max(left, key=value))
        left.remove(chosen[-1])
    return chosen
