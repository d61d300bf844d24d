"""Late interaction: a document scores the sum, over query tokens, of its best-matching token."""

import numpy as np

from tensorwire import Client, Pipeline, Ragged, column


def maxsim(tw: Client, documents: Ragged, query: np.ndarray, k: int):
    tw.tables.put("documents", {"tokens": documents})  # (N, ragged, D)

    p = Pipeline()
    matches = column("documents") @ p.input("query").T  # (N, ragged, Q)
    best = p.topk(p.sum(p.max(matches, axis=1, fill=float("-inf")), axis=1), k=k)
    p.output(documents=best.indices, scores=best.values)

    return tw.run(p, query=query)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    documents = Ragged.from_rows(rng.normal(size=(n, 32)) for n in rng.integers(1, 40, 500))
    print(maxsim(Client(), documents, documents[42][:4], k=3))
