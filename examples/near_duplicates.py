"""Pair each row with the earlier ones that are nearly the same, among its k nearest."""

import numpy as np

from tensorwire import Client, column, ops, pipeline

ids, vectors = column("photos", "id"), column("photos", "embedding")


@pipeline
def near_duplicates(*, threshold=0.95, k=10):
    cosines, rows = ops.search(vectors, vectors, k=k, metric="cosine")  # (N, ragged)
    is_pair = (cosines >= threshold) & (rows < ops.arange(ids.size)[:, None])
    return {"copies": ids[np.nonzero(is_pair)[0]], "originals": ids[ops.flatten(rows[is_pair])]}


if __name__ == "__main__":
    tw, embedding = Client(), np.random.default_rng(0).standard_normal((2000, 64), np.float32)
    embedding[[700, 1999]] = embedding[[5, 42]] + 0.1
    tw.tables.put("photos", {"id": [f"{n}.jpg" for n in range(2000)], "embedding": embedding})
    print(tw.run(near_duplicates))
