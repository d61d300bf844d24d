"""Only keys choose the rows to change, and the reply counts them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from support.checks import assert_problem, refused
from tensorwire import TensorwireError, column

FRAME = pd.DataFrame({"id": range(5), "price": [10.0, 20, 30, 60, 70], "seller": [4, 4, 3, 2, 1]})
MASK = FRAME.price > 50


@pytest.fixture
def tw(either):
    either.tables.put("rows", FRAME, key="id")
    yield either
    either.tables.delete("rows")


def ids(tw):
    return sorted(tw.tables.download("rows")["id"].tolist())


def test_booleans_are_no_keys(tw):
    before, flags = tw.tables.get("rows"), MASK.tolist()
    masks = [MASK, MASK.astype("boolean"), MASK.astype(object), MASK.to_numpy(), pl.Series(flags)]
    masks += [flags, tuple(flags), list(MASK.to_numpy()), pa.array(flags)]
    for mask in masks:
        with refused("invalid_input", "booleans are no keys", "ids[mask]"):
            tw.tables.delete_rows("rows", mask)
        with refused("invalid_input", "booleans are no keys"):
            tw.tables.upsert("rows", {"id": mask, "price": [0.0] * 5})
        with refused("invalid_input", "booleans are no keys"):
            tw.tables.put("rows", {"id": mask}, dtypes={"id": "int64"})
    for keys in (True, np.True_, {True}, iter(flags), {0: True}.values(), FRAME > 50):
        with refused("invalid_input", "booleans are no keys"):
            tw.tables.delete_rows("rows", keys)
    for keys in ([True, 2], [np.True_, 2], [2, np.True_], [True, None], {1: True}, b"\1"):
        with refused("invalid_input"):
            tw.tables.delete_rows("rows", keys)
    with refused("invalid_input", "booleans"):
        tw.lookup(column("rows", "id"), MASK)
    assert tw.tables.get("rows") == before


def test_a_float_is_a_key_only_if_it_is_one_integer(tw):
    for keys in ([1.5], [np.inf], [2.0**53], np.float32([2**24]), [1, None], [1, np.nan]):
        with refused("invalid_input", "column id"):
            tw.tables.delete_rows("rows", keys)
        with refused("invalid_input", "column id"):
            tw.tables.upsert("rows", {"id": keys, "price": [1] * len(keys), "seller": keys})
    assert tw.tables.delete_rows("rows", [3.0]).deleted == 1
    assert ids(tw) == [0, 1, 2, 4]


def test_the_ways_to_give_a_key(tw):
    dated = FRAME[3:4].assign(day=pd.Timestamp("2025-01-01"))
    for keys in (
        *(3, "3", np.int8(3), {3}, range(3, 4), iter([3]), {"a": 3}.values(), {3: "a"}.keys()),
        *(dated, dated.set_index("id"), pl.from_pandas(dated), dated.to_records(index=False)),
    ):
        assert tw.tables.delete_rows("rows", keys).deleted == 1
        assert ids(tw) == [0, 1, 2, 4]
        tw.tables.upsert("rows", FRAME)
    for keys in ({"limit": 2}, {"seller": [4]}, {"other": [4]}, FRAME[["price"]]):
        with refused("invalid_input", "column id: it is the key"):
            tw.tables.delete_rows("rows", keys)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_json_body_is_a_list_of_keys_or_has_the_key(http, remote, dtype):
    before = remote.tables.put("rows", FRAME, key="id", dtypes={"id": dtype})
    for body in (
        *({"limit": 2}, {"all": True}, {"seller": [4]}, {"other": [4]}, {"keys": [4]}),
        *([True], [True, 2], [2**63, False], True, 2, {"id": [True]}, {"id": [1], "dry_run": True}),
    ):
        assert_problem(http.post("/v1/tables/rows/delete", json=body), 422, "invalid_input")
    for keys in ([True], [2, True]):
        reply = http.patch("/v1/tables/rows", json={"id": keys, "price": [0] * len(keys)})
        assert_problem(reply, 422, "invalid_input", "true" if keys[1:] else "booleans")
    assert remote.tables.get("rows") == before
    for body in ([0], ["1"], {"id": [2], "seller": [0]}):
        assert http.post("/v1/tables/rows/delete", json=body).json()["deleted"] == 1
    assert ids(remote) == [3, 4]
    remote.tables.delete("rows")


def test_replies_count_rows(tw):
    def counts(info):
        return info.inserted, info.updated, info.deleted

    rows = {"id": [7, 1, 7, 2, 2], "price": [1] * 5, "seller": [1] * 5}
    assert counts(tw.tables.upsert("rows", rows)) == (1, 2, 0)
    assert counts(tw.tables.upsert("rows", {"id": [1]})) == (0, 0, 0)
    assert counts(tw.tables.delete_rows("rows", [7, 7, 0, 404])) == (0, 0, 2)
    assert counts(tw.tables.delete_rows("rows", [404])) == (0, 0, 0)
    assert counts(tw.tables.get("rows")) == (None, None, None)


def test_a_lone_string_is_one_key(either):
    either.tables.put("words", {"id": ["ab", "a", "b"]}, key="id")
    assert either.tables.delete_rows("words", "ab").deleted == 1
    with pytest.raises(TensorwireError, match="booleans are no keys"):
        either.tables.delete_rows("words", [True])
    assert sorted(either.tables.download("words")["id"]) == ["a", "b"]
    either.tables.delete("words")
