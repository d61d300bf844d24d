"""Reciprocal rank fusion of two searches: a row scores 1 / (60 + its rank) in each that has it."""

import numpy as np

from tensorwire import Client, column, ops, pipeline

ids, titles, images = (column("listings", name) for name in ("id", "title", "image"))


@pipeline
def rank_fusion(title, image, *, k=10, depth=100):  # Both inputs are (B, D).
    hits = ops.search(title, titles, k=depth).indices, ops.search(image, images, k=depth).indices
    votes = np.concatenate([1 / (61 + ops.positions(each)) for each in hits], axis=1)
    rows, groups, _ = ops.unique(np.concatenate(hits, axis=1))
    scores, order = ops.topk(ops.segment_sum(votes, groups), k=k)
    return {"ids": ids[ops.batch_take(rows, order)], "scores": scores}


if __name__ == "__main__":
    tw, rng = Client(), np.random.default_rng(0)
    title, image = (rng.standard_normal((20_000, width), np.float32) for width in (64, 32))
    tw.tables.put("listings", {"id": np.arange(20_000) + 1000, "title": title, "image": image})
    print(tw.run(rank_fusion, title=title[:2], image=image[:2], k=3))
