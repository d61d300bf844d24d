"""The mean of each label's rows, as pandas' `groupby(labels).mean()` gives it."""

import numpy as np

from tensorwire import Client, column, ops, pipeline


@pipeline
def group_means(labels, values):
    names, groups, counts = ops.unique(labels)
    return {"labels": names, "means": ops.segment_mean(values, groups), "counts": counts}


if __name__ == "__main__":
    tw, rng = Client(), np.random.default_rng(0)
    maker, embedding = rng.choice(["acme", "bolt", "coil"], 50_000), rng.random((50_000, 4))
    tw.tables.put("products", {"maker": maker, "embedding": embedding})
    labels, values = column("products", "maker"), column("products", "embedding")
    print(tw.run(group_means, labels=labels, values=values))
