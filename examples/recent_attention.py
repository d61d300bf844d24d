"""One query for each sequence attends to that sequence's last 50 steps, with no padding."""

import numpy as np

from tensorwire import Client, Pipeline, Ragged


def recent_attention(tw: Client, queries: np.ndarray, keys: Ragged, values: Ragged):
    p = Pipeline()
    q, k, v = p.input("queries"), p.input("keys")[:, -50:], p.input("values")[:, -50:]
    scores = p.sum(k * q[:, None], axis=2) / queries.shape[1] ** 0.5  # (B, ragged)
    p.output(context=p.sum(v * p.softmax(scores)[:, :, None], axis=1))

    return tw.run(p, queries=queries, keys=keys, values=values)["context"]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    steps = Ragged.from_rows(rng.normal(size=(n, 4)) for n in (3, 200))
    print(recent_attention(Client(), rng.normal(size=(2, 4)), steps, steps))
