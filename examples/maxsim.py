"""Late interaction: a document scores the sum, over query tokens, of its best-matching token."""

import numpy as np

from tensorwire import Client, Ragged, column, ops, pipeline


@pipeline
def maxsim(query, *, k=10):
    matches = column("documents", "tokens") @ query.T  # (N, ragged, Q), which is never built
    return ops.topk(ops.max(matches, axis=1, fill=-np.inf).sum(axis=1), k=k)


if __name__ == "__main__":
    tw, rng = Client(), np.random.default_rng(0)
    tokens = Ragged.from_rows(rng.normal(size=(n, 32)) for n in rng.integers(1, 40, 500))
    tw.tables.put("documents", {"tokens": tokens})
    print(tw.run(maxsim, query=tokens[42][:4], k=3))
