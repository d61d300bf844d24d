"""Recommend items near the mean of a user's history, leaving out those already seen."""

import numpy as np

from tensorwire import Client, column, ops, pipeline

ids, vectors = column("items", "id"), column("items", "embedding")


@pipeline
def recommend(history, *, k=10):
    seen = ops.lookup(ids, history, missing="drop")
    scores, rows = ops.search(vectors[seen].mean(axis=1), vectors, exclude=seen, k=k)
    return {"items": ids[rows], "scores": scores}


if __name__ == "__main__":
    tw, embedding = Client(), np.random.default_rng(0).standard_normal((50_000, 128), np.float32)
    tw.tables.put("items", {"id": np.arange(1000, 51_000), "embedding": embedding})
    tw.pipelines.put("recommend", recommend)
    print(tw.run("recommend", history=[[1003, 1017], [1500]], k=5))
