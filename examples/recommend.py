"""Recommend items near the mean of a user's history, leaving out those already seen."""

import numpy as np

from tensorwire import Client, Pipeline, Ragged, column


def recommend(tw: Client, ids: np.ndarray, vectors: np.ndarray, history: Ragged, k: int):
    tw.tables.put("items", {"id": ids, "embedding": vectors})

    p = Pipeline()
    item_ids, embedding = column("items", "id"), column("items", "embedding")
    seen = p.lookup(item_ids, p.input("history"), missing="drop")
    user = p.mean(embedding[seen], axis=1)
    best = p.search(user, embedding, exclude=seen, k=p.param("k", 10))
    p.output(items=item_ids[best.indices], scores=best.values)
    tw.pipelines.put("recommend", p)

    return tw.run("recommend", {"k": k}, history=history)


if __name__ == "__main__":
    vectors = np.random.default_rng(0).normal(size=(50_000, 128)).astype(np.float32)
    history = Ragged.from_rows([[1003, 1017], [1500]])
    print(recommend(Client(), np.arange(1000, 51_000), vectors, history, k=5))
