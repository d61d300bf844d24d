"""A keyed table beside a dict that says what it should hold."""

import numpy as np

from tensorwire import Ragged


def rows_of(tw, name="t", key="id"):
    """By key, in the order of their positions."""
    columns = {each: value.tolist() for each, value in tw.tables.download(name).items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    by_key = {row[key]: row for row in rows}
    assert len(by_key) == len(rows)
    return by_key


class Catalogue:
    """With `as_text`, its ids, kinds and tags are text."""

    def __init__(self, seed, as_text, width=8):
        self.random = np.random.default_rng(seed)
        self.rows = {}
        self.width = width
        self._as_text = as_text

    def word(self, number):
        return f"é{number}" * (1 + number % 3) if self._as_text else int(number) * 2**40 - 7

    def row(self, id):
        draw = self.random.integers
        return {
            "id": id,
            "kind": self.word(draw(5) if draw(4) else draw(10_000)),
            "price": float(draw(100)),
            # Small integers, so that scores are exact and often tie.
            "vector": draw(-3, 4, self.width).astype(float).tolist(),
            "tags": [self.word(each) for each in draw(50, size=draw(4))],
        }

    def columns(self, rows):
        word = np.dtypes.StringDType() if self._as_text else np.int64
        dtypes = {"id": word, "kind": word, "price": np.float32, "vector": np.float32}
        names = [name for name in rows[0] if name != "tags"]
        columns = {name: np.array([row[name] for row in rows], dtypes[name]) for name in names}
        if "tags" in rows[0]:
            tags = np.array([tag for row in rows for tag in row["tags"]], word)
            columns["tags"] = Ragged.from_lengths(tags, [len(row["tags"]) for row in rows])
        return columns

    def put(self, tw, count):
        self.rows = {self.word(n): self.row(self.word(n)) for n in range(count)}
        return tw.tables.put("t", self.columns([*self.rows.values()]), key="id")

    def some_ids(self, count, span):
        """Known or not, and perhaps repeated."""
        return [self.word(number) for number in self.random.integers(span, size=count)]

    def upsert(self, tw, ids, names=None):
        rows = [self.row(id) for id in ids]
        rows = [{name: row[name] for name in ["id", *names]} for row in rows] if names else rows
        info = tw.tables.upsert("t", self.columns(rows))
        for row in rows:
            self.rows[row["id"]] = self.rows.get(row["id"], {}) | row
        return info

    def delete(self, tw, ids):
        info = tw.tables.delete_rows("t", ids)
        for id in ids:
            self.rows.pop(id, None)
        return info
