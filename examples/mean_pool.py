"""Sentence embeddings: the mean of each row's real tokens, scaled to length 1."""

import numpy as np

from tensorwire import Client, ops, pipeline


@pipeline
def mean_pool(hidden, attention_mask):
    real = ops.compress(hidden, attention_mask == 1)  # (B, ragged, D), where [mask] would flatten
    return ops.normalize(ops.mean(real, axis=1))


if __name__ == "__main__":
    hidden = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    print(Client().run(mean_pool, hidden=hidden, attention_mask=[[1, 1, 1], [1, 0, 0]]))
