"""One query for each sequence attends to that sequence's last 50 steps, with no padding."""

import numpy as np

from tensorwire import Client, Ragged, ops, pipeline


@pipeline
def recent_attention(queries, keys, values):
    scores = np.vecdot(keys[:, -50:], queries[:, None]) / queries.shape[1] ** 0.5  # (B, ragged)
    return (values[:, -50:] * ops.softmax(scores)[:, :, None]).sum(axis=1)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    steps = Ragged.from_rows(rng.normal(size=(n, 4)) for n in (3, 200))
    print(Client().run(recent_attention, queries=rng.normal(size=(2, 4)), keys=steps, values=steps))
