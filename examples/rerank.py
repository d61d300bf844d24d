"""Order each query's own candidate ids by their dot product with the query."""

import numpy as np

from tensorwire import Client, column, ops, pipeline

ids, vectors = column("passages", "id"), column("passages", "embedding")


@pipeline
def rerank(queries, candidates, *, k=3):
    scores = np.vecdot(vectors[ops.lookup(ids, candidates)], queries[:, None])  # (B, ragged)
    best = np.argsort(-scores)[:, :k]  # Unlike topk, this takes one list of fewer than k.
    return {"ids": ops.batch_take(candidates, best), "scores": ops.batch_take(scores, best)}


if __name__ == "__main__":
    tw, embedding = Client(), np.random.default_rng(0).standard_normal((1000, 64), np.float32)
    tw.tables.put("passages", {"id": np.arange(1000) * 7, "embedding": embedding})
    print(tw.run(rerank, queries=embedding[:2], candidates=[[70, 7, 700, 0], [14, 7]]))
