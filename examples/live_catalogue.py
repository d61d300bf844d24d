"""Recommend from a catalogue with text ids, while its rows change."""

import numpy as np
import pandas as pd

from tensorwire import Client, Pipeline, Ragged, column


def open_shop(tw: Client, frame: pd.DataFrame):
    tw.tables.put("items", frame, key="id")  # text id, category, price, popularity, embedding

    ids, vectors = column("items", "id"), column("items", "embedding")
    p = Pipeline()
    history, age = p.input("history"), p.input("age_days")  # ragged: text ids, and numbers
    weights = p.exp(-age[p.isin(history, ids)] / 7)
    seen = p.lookup(ids, history, missing="drop")
    user = p.sum(vectors[seen] * weights[:, :, None], axis=1)
    wanted = (column("items", "category") == "books") & (
        column("items", "price") <= p.param("max_price", 50)
    )
    bias = 0.1 * column("items", "popularity")
    best = p.search(user, vectors, where=wanted, bias=bias, exclude=seen, k=10, metric="cosine")
    good = best.values > 0.2
    p.output(ids=ids[best.indices[good]], scores=best.values[good])
    tw.pipelines.put("recommend", p)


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
    tw = Client()
    open_shop(tw, catalogue(20_000))
    user = {"history": Ragged.from_rows([["b-3", "b-17"]]), "age_days": Ragged.from_rows([[30, 1]])}
    [before] = tw.run("recommend", **user)["ids"].tolist()

    # Any process may do this, at any time. The next request sees it.
    tw.tables.upsert("items", {"id": [before[0]], "price": [99.0]})
    tw.tables.delete_rows("items", [before[1]])
    print(before, *tw.run("recommend", **user)["ids"].tolist(), sep="\n")
    tw.tables.delete("items")
