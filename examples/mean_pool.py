"""Sentence embeddings: the mean of each row's real tokens, scaled to length 1."""

import numpy as np

from tensorwire import Client, Pipeline


def mean_pool(tw: Client, hidden: np.ndarray, attention_mask: np.ndarray):
    p = Pipeline()
    real = p.input("hidden")[p.input("attention_mask") == 1]  # (B, ragged, D)
    p.output(embeddings=p.normalize(p.mean(real, axis=1)))

    return tw.run(p, hidden=hidden, attention_mask=attention_mask)["embeddings"]


if __name__ == "__main__":
    hidden = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    print(mean_pool(Client(), hidden, np.array([[1, 1, 1], [1, 0, 0]])))
