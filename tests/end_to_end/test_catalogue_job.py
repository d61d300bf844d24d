"""A shop's whole job against a real server: store, recommend, prune, extend and back up."""

import uuid
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from tensorwire import column, ops, pipeline

ROWS = 300
NOW = datetime(2025, 6, 1, tzinfo=UTC)
ids, maker, added, tags, stock, vectors = (
    column("shop", c) for c in ("id", "maker", "added", "tags", "stock", "embedding")
)


@pipeline
def recommend(history, *, now, wanted=None, k=10):
    seen = ops.lookup(ids, history, missing="drop")
    age = (now - added) / np.timedelta64(1, "D")
    ok = (stock > 0) & (wanted.is_null() | np.isin(tags, wanted).any(axis=1))
    fresh = np.exp(-age / 30).fill_null(0.5)
    taste = vectors[seen].mean(axis=1)
    best = ops.search(
        taste, vectors, where=ok, weight=fresh, exclude=seen, group=maker, per_group=2, k=k
    )
    return {"ids": ids[best.indices], "stock": stock[best.indices]}


def catalogue():
    rng = np.random.default_rng(0)
    makers = ["acme", "bolt", "crag", "dune", None]
    times = pd.Series(NOW - pd.to_timedelta(rng.integers(0, 300, ROWS), "D"))
    fabrics = np.array(["wool", "linen", "silk", "cotton"])
    return pd.DataFrame(
        {
            "id": [uuid.UUID(bytes=rng.bytes(16)) for _ in range(ROWS)],
            "maker": rng.choice(makers, ROWS),
            "added": times.mask(rng.random(ROWS) < 0.1),
            "tags": [fabrics[rng.random(4) < 0.3].tolist() for _ in range(ROWS)],
            "price": rng.random(ROWS) * 100,
            "stock": pd.array(rng.choice([0, 1, 7, None], ROWS), "Int64"),
            "embedding": list(rng.standard_normal((ROWS, 16), np.float32)),
        }
    )


def by_pandas(frame, history, wanted, k):
    is_seen, matrix = frame.id.isin(history), np.stack(frame.embedding).astype(float)
    fresh = np.exp(-((NOW - frame.added) / timedelta(days=1)) / 30).fillna(0.5)
    is_wanted = frame.tags.map(lambda each: wanted is None or bool(set(each) & set(wanted)))
    ranked = frame.assign(score=fresh * (matrix @ matrix[is_seen].mean(axis=0)))
    ranked = ranked[(frame.stock > 0).fillna(False) & is_wanted & ~is_seen]
    ranked = ranked.sort_values("score", ascending=False)
    best = ranked[ranked.maker.isna() | (ranked.groupby("maker").cumcount() < 2)][:k]
    return {"ids": [list(map(str, best.id))], "stock": [best.stock.tolist()]}


def test_the_job(remote, tmp_path):
    tw, frame = remote, catalogue()

    def check(**given):
        found = tw.run(recommend, history=[[*some_ids, uuid.UUID(int=0)]], now=NOW, **given)
        wanted = by_pandas(frame, some_ids, given.get("wanted"), given.get("k", 10))
        assert {name: value.tolist() for name, value in found.items()} == wanted

    is_old = (frame.maker == "acme") & (frame.added < "2025-01-01T00:00Z")
    some_ids = frame.id[~is_old][:2].tolist()
    assert list(tw.tables.put("shop", frame, key="id").columns) == list(frame)
    check(wanted=["wool", "linen"])
    check()

    done = tw.tables.delete_rows("shop", where=(maker == "acme") & (added < "2025-01-01T00:00Z"))
    assert done.deleted == is_old.sum() > 0
    frame = frame[~is_old]
    tw.tables.add_columns("shop", {"id": some_ids, "rating": [4, 5]})
    check(k=30)

    tw.tables.export("shop", backup := tmp_path / "backup.parquet")
    ratings = frame.id.map(dict(zip(some_ids, [4, 5], strict=True))).astype("Int64")
    wanted = frame.assign(id=frame.id.map(str), rating=ratings).set_index("id").sort_index()
    saved = pd.read_parquet(backup).set_index("id").sort_index().convert_dtypes()
    pd.testing.assert_frame_equal(saved, wanted.convert_dtypes(), check_dtype=False)
    columns = tw.tables.get("shop").columns
    tw.tables.delete("shop")
    restored = tw.tables.put("shop", backup)
    assert (restored.key, restored.columns) == ("id", columns)
    check(wanted=["silk"])
    tw.tables.delete("shop")
