"""Recommend within a category and a price, favouring popular items and what was seen lately."""

import numpy as np

from tensorwire import Client, Pipeline, Ragged, column


def store_recommender(tw: Client, items: dict[str, np.ndarray]):
    tw.tables.put("catalog", items)  # id, category, price, popularity, embedding
    ids, category, price, popularity, vectors = (
        column("catalog", name) for name in ("id", "category", "price", "popularity", "embedding")
    )

    p = Pipeline()
    history, age = p.input("history"), p.input("age_days")  # both (B, ragged)
    weights = p.exp(-age[p.isin(history, ids)] / 7)
    seen = p.lookup(ids, history, missing="drop")
    user = p.sum(vectors[seen] * weights[:, :, None], axis=1)
    wanted = (category == p.param("category")) & (price <= p.param("max_price", 50))
    best = p.search(
        user, vectors, where=wanted, bias=0.1 * popularity, exclude=seen, k=10, metric="cosine"
    )
    good = best.values > 0.2
    p.output(ids=ids[best.indices[good]], scores=best.values[good])
    tw.pipelines.put("recommend_filtered", p)


if __name__ == "__main__":
    tw, rng, count = Client(), np.random.default_rng(0), 50_000
    items = {
        "id": np.arange(count) + 1000,
        "category": rng.integers(0, 8, count),
        "price": rng.uniform(1, 100, count),
        "popularity": rng.random(count),
        "embedding": rng.normal(size=(count, 64)).astype(np.float32),
    }
    store_recommender(tw, items)
    history, age = Ragged.from_rows([[1003, 1017], [1500]]), Ragged.from_rows([[30, 1], [2]])
    print(tw.run("recommend_filtered", {"category": 4}, history=history, age_days=age))
