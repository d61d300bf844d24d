"""Recommend within a category and a price, favouring popular items and what was seen lately."""

import numpy as np

from tensorwire import Client, column, ops, pipeline

ids, categories, price, popularity, vectors = (
    column("catalog", name) for name in ("id", "category", "price", "popularity", "embedding")
)


@pipeline
def recommend_filtered(history, age_days, *, category, max_price=50):  # Inputs are (B, ragged).
    seen = ops.lookup(ids, history, missing="drop")
    weights = np.exp(-ops.compress(age_days, np.isin(history, ids)) / 7)
    user = (vectors[seen] * weights[:, :, None]).sum(axis=1)
    wanted = (categories == category) & (price <= max_price)
    scores, rows = ops.search(
        user, vectors, where=wanted, bias=0.1 * popularity, exclude=seen, k=10, metric="cosine"
    )
    good = scores > 0.2
    return {"ids": ids[rows[good]], "scores": scores[good]}


if __name__ == "__main__":
    tw, rng, count = Client(), np.random.default_rng(0), 50_000
    items = {
        "id": np.arange(count) + 1000,
        "category": rng.integers(0, 8, count),
        "price": rng.uniform(1, 100, count),
        "popularity": rng.random(count),
        "embedding": rng.standard_normal((count, 64), np.float32),
    }
    tw.tables.put("catalog", items)
    history, age_days = [[1003, 1017], [1500]], [[30, 1], [2]]
    print(tw.run(recommend_filtered, history=history, age_days=age_days, category=4))
