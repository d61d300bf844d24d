"""Order each query's own candidate ids by their dot product with the query."""

import numpy as np

from tensorwire import Client, Pipeline, Ragged, column


def rerank(
    tw: Client, ids: np.ndarray, vectors: np.ndarray, queries: np.ndarray, candidates: Ragged
):
    tw.tables.put("passages", {"id": ids, "embedding": vectors})

    p = Pipeline()
    positions = p.lookup(column("passages", "id"), p.input("candidates"))
    rows = column("passages", "embedding")[positions]  # (B, ragged, D)
    scores = p.sum(rows * p.input("queries")[:, None], axis=2)
    best = p.topk(scores, k=3)
    p.output(ids=p.batch_take(p.input("candidates"), best.indices), scores=best.values)

    return tw.run(p, queries=queries, candidates=candidates)


if __name__ == "__main__":
    vectors = np.random.default_rng(0).normal(size=(1000, 64)).astype(np.float32)
    candidates = Ragged.from_rows([[70, 7, 700, 0], [14, 7]])
    print(rerank(Client(), np.arange(1000) * 7, vectors, vectors[:2], candidates))
