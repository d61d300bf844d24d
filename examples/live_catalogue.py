"""Recommend from a catalogue with text ids, while its rows change."""

import numpy as np
import pandas as pd

from tensorwire import Client, column, ops, pipeline

ids, category, price, popularity, vectors = (
    column("items", name) for name in ("id", "category", "price", "popularity", "embedding")
)


@pipeline
def recommend(history, age_days, *, max_price=50):  # Both inputs are (B, ragged).
    seen = ops.lookup(ids, history, missing="drop")
    weights = np.exp(-ops.compress(age_days, np.isin(history, ids)) / 7)
    user = (vectors[seen] * weights[:, :, None]).sum(axis=1)
    wanted = (category == "books") & (price <= max_price)
    scores, rows = ops.search(
        user, vectors, where=wanted, bias=0.1 * popularity, exclude=seen, k=10, metric="cosine"
    )
    good = scores > 0.2
    return {"ids": ids[rows[good]], "scores": scores[good]}


def catalogue(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"b-{number}" for number in range(count)],
            "category": rng.choice(["books", "films", "games"], count),
            "price": rng.uniform(1, 100, count),
            "popularity": rng.random(count),
            "embedding": list(rng.normal(size=(count, 64)).astype(np.float32)),
        }
    )


if __name__ == "__main__":
    tw, user = Client(), {"history": [["b-3", "b-17"]], "age_days": [[30, 1]]}
    tw.tables.put("items", catalogue(20_000), key="id")
    tw.pipelines.put("recommend", recommend)
    [before] = tw.run("recommend", **user)["ids"].tolist()

    # Any process may do this, at any time. The next request sees it.
    tw.tables.upsert("items", {"id": [before[0]], "price": [99.0]})
    tw.tables.delete_rows("items", [before[1]])
    print(before, *tw.run("recommend", **user)["ids"].tolist(), sep="\n")
    tw.tables.delete("items")
