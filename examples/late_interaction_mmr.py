"""For a batch of queries: search by mean vector, rescore by late interaction, and diversify."""

import numpy as np

from tensorwire import Client, Ragged, column, ops, pipeline

ids, vectors, tokens = (column("articles", name) for name in ("id", "embedding", "tokens"))


@pipeline
def retrieve(queries, *, k=10, diversity=0.3):  # (B, ragged, D), of unit vectors
    rows = ops.search(queries.mean(axis=1), vectors, k=10 * k, metric="cosine").indices
    scores = ops.maxsim(queries, tokens, rows) / ops.lengths(queries)[:, None]  # From -1 to 1.
    return ids[ops.batch_take(rows, ops.mmr(scores, vectors[rows], k=k, diversity=diversity))]


if __name__ == "__main__":
    tw, rng = Client(), np.random.default_rng(0)
    words = tw.normalize(rng.standard_normal((5000, 32), np.float32))
    texts = Ragged.from_rows(rng.choice(words, n) for n in rng.integers(5, 40, 2000))
    articles = {"id": np.arange(2000), "embedding": tw.mean(texts, axis=1), "tokens": texts}
    tw.tables.put("articles", articles)
    print(tw.run(retrieve, queries=Ragged.from_rows([texts[42][:8], texts[7][:5]]), k=3))
