"""Tables with a key, through a server and embedded."""

import json

import numpy as np
import pyarrow as pa
import pytest

from support.catalogue import rows_of
from tensorwire import Ragged, TensorwireError, column
from tensorwire_service.store.format.manifest import FORMAT

ITEMS = {
    "id": np.array([7, 3, 9], np.int32),
    "stock": np.array([1, 2, 3], np.uint8),
    "vector": np.array([[1, 0], [0, 1], [1, 1]], np.float16),
}


@pytest.fixture
def tw(either):
    either.tables.put("t", ITEMS, key="id")
    yield either
    either.tables.delete("t")


def test_rows_are_changed_added_and_removed(tw):
    first = tw.tables.get("t")
    assert (first.key, first.rows) == ("id", 3)
    tw.tables.upsert("t", {"id": [3, 9, 3], "stock": [5.0, 6.0, 8.0]})
    tw.tables.upsert("t", {"vector": [[0.1, 2], [3, 4]], "id": [1, 7], "stock": [True, False]})
    info = tw.tables.delete_rows("t", [3, 3, 404, 2**40])
    assert rows_of(tw) == {
        7: {"id": 7, "stock": 0, "vector": [3, 4]},
        1: {"id": 1, "stock": 1, "vector": [float(np.float16(0.1)), 2]},
        9: {"id": 9, "stock": 6, "vector": [1, 1]},
    }
    assert info == tw.tables.get("t")
    assert (info.nbytes, info.columns) == (first.nbytes, first.columns)
    assert tw.lookup(column("t", "id"), [9, 1]).tolist() == [2, 1]
    assert tw.tables.download("t", "id", limit=2)["id"].tolist() == [7, 1]


def test_a_write_that_changes_nothing_keeps_the_version(tw):
    version = tw.tables.get("t").version
    assert tw.tables.delete_rows("t", {404}).version == version
    assert tw.tables.delete_rows("t", []).version == version
    assert tw.tables.upsert("t", {"id": [], "vector": []}).version == version


def test_an_empty_table_keeps_its_types(tw):
    info = tw.tables.delete_rows("t", ITEMS)
    assert (info.rows, info.nbytes, info.columns["vector"].shape) == (0, 0, (0, 2))
    assert tw.tables.download("t")["vector"].dtype == np.float16
    tw.tables.put("t", {name: value[:0] for name, value in ITEMS.items()})
    assert tw.tables.upsert("t", ITEMS).rows == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"id": [7, 4], "stock": [1, 1]}, "key 4 in row 1 is new.*lacks vector"),
        ({"id": [7, 3], "stock": [1, 256]}, "stock: uint8 cannot hold 256, in row 1"),
        ({"id": [7, 3], "stock": [1, -1]}, "cannot hold -1, in row 1"),
        ({"id": [7, 3], "stock": [1.5, 1]}, "cannot hold 1.5, in row 0"),
        ({"id": [7, 3], "stock": [None, np.inf]}, "row 1 has the float inf"),
        ({"id": [7, 2**31], "stock": [1, 1]}, "id: int32 cannot hold 2147483648, in row 1"),
        ({"id": [7, 3], "vector": [[1, 2], [1, 1e9]]}, "float16 cannot hold .*, in row 1"),
        ({"id": [7, 3], "vector": [[1, 2], [1]]}, "row 1 has 1 entries, but .* have 2"),
        ({"id": [7, 3], "vector": [None, [1]]}, "row 1 has 1 entries|shape"),
        ([{"id": 7}, {"id": 4, "stock": 1}], "key 4 in row 1 is new.*lacks vector"),
        ({"id": [7], "vector": [[1, 2, 3]]}, r"shape \(3,\), but .* \(2,\)"),
        ({"id": [7, 3], "stock": [1]}, "1 rows, but the key has 2"),
        ({"id": [7], "stock": 1}, "send a list"),
        ({"id": [7], "stok": [1]}, "no column stok.*stock"),
        ({"stock": [1]}, "no column id, which is the table's key"),
        (pa.table({"id": [7, None], "stock": [1, 2]}), "id: row 1 has a null"),
    ],
)
def test_a_bad_upsert_names_its_row_and_changes_nothing(tw, data, message):
    before = tw.tables.get("t")
    with pytest.raises(TensorwireError, match=message) as caught:
        tw.tables.upsert("t", data)
    assert (caught.value.code, tw.tables.get("t")) == ("invalid_input", before)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"id": [5, 6, 7, 6]}, {}, "row 3 repeats the key 6 of row 1"),
        (pa.table({"id": [5, None], "x": [1, 2]}), {}, "row 1 has a null"),
        ({"id": [5, np.nan]}, {}, "row 1 has a null"),
        ({"id": [0.5]}, {}, "one integer or text in each row"),
        ({"id": [5, 6], "x": [1]}, {}, "x has 1 rows, but the key has 2"),
        ({"id": [5], "x": 1}, {}, "x: it is one value"),
        ({"x": [1]}, {}, "id is to be the key.*an empty key"),
        ({"id": [5], "x": [1]}, {"columns": ["x"]}, "not among the columns asked for"),
        ({"id": [5], "x": [1]}, {"ragged": ["x"]}, "has no lists"),
        ({"id": [5]}, {"ragged": ["x"]}, "x is to be ragged, but there is no such column"),
    ],
)
def test_a_bad_keyed_put_changes_nothing(tw, data, options, message):
    before = tw.tables.get("t")
    with pytest.raises(TensorwireError, match=message):
        tw.tables.put("t", data, **options)
    assert tw.tables.get("t") == before


def test_lists_of_floats_are_vectors_unless_they_are_named_ragged(tw):
    def shapes(info):
        return [info.columns[name].shape for name in ("a", "b", "c", "d")]

    pairs = [[1.0, 2.0], [3.0, 4.0]]
    parts = [
        pa.table({"id": [n], "a": [pair], "b": [pair], "c": [[1, 2]], "d": [pair[n:]]})
        for n, pair in enumerate(pairs)
    ]
    expected = [(2, 2), (2, None), (2, None), (2, None)]
    assert shapes(tw.tables.put("t", parts, ragged=["b"])) == expected
    assert shapes(tw.tables.put("t", parts)) == expected
    tw.tables.upsert("t", {"id": [0], "b": [[]], "c": [[5, 6, 7]]})
    assert tw.tables.download("t", limit=1)["c"] == Ragged.from_rows([[5, 6, 7]])
    assert rows_of(tw)[1]["b"] == pairs[1]
    info = tw.tables.put("t", parts, key="")
    assert (info.key, info.rows, shapes(info)[0]) == (None, None, (2, None))
    with pytest.raises(TensorwireError, match="it has no key"):
        tw.tables.delete_rows("t", [0])


def test_every_write_honours_if_match(tw):
    stale = tw.tables.get("t").version
    latest = tw.tables.upsert("t", {"id": [7], "stock": [4]}, if_match=stale).version
    for write in (
        lambda: tw.tables.upsert("t", {"id": [7], "stock": [5]}, if_match=stale),
        lambda: tw.tables.delete_rows("t", [7], if_match=stale),
        lambda: tw.tables.put("t", ITEMS, if_match=stale),
        lambda: tw.tables.delete("t", if_match=stale),
    ):
        with pytest.raises(TensorwireError, match=f"has version {latest}"):
            write()
    assert tw.tables.put("t", ITEMS, if_match=latest).version != latest
    with pytest.raises(TensorwireError, match="there is no table absent"):
        tw.tables.upsert("absent", ITEMS)


def test_the_routes_take_json(http):
    put = http.put("/v1/tables/j?key=id", json={"id": [2**60, 2], "x": [0.5, 1.5]})
    patch = http.patch("/v1/tables/j", json={"id": [str(2**60)], "x": ["NaN"]})
    deleted = http.post("/v1/tables/j/delete", json=["2"])
    assert patch.headers["etag"] == json.dumps(patch.json()["version"]) != put.headers["etag"]
    assert (patch.json().keys(), deleted.json()["rows"]) == (put.json().keys(), 1)
    peek = http.get("/v1/tables/j/data?limit=5", headers={"accept": "application/json"})
    assert (peek.json()["x"]["data"], peek.headers["etag"]) == (["NaN"], deleted.headers["etag"])
    for refused in (
        http.get("/v1/tables/j/data?limit=-1"),
        http.patch("/v1/tables/j?key=x", json={"id": [2]}),
        http.post("/v1/tables/j/delete", json={"x": [2]}),
        http.post("/v1/tables/j/delete"),
    ):
        assert refused.status_code in (400, 422), refused.text
    http.delete("/v1/tables/j")


def test_plain_integers_reach_every_value_of_a_uint64_column(http, remote):
    ids = [2**64 - 1, 2**63, 5]
    remote.tables.put("hashed", {"id": ids[:1], "x": np.uint64([0])}, key="id")
    assert http.patch("/v1/tables/hashed", json={"id": ids, "x": ids}).is_success
    assert remote.tables.download("hashed")["x"].tolist() == ids
    assert http.post("/v1/tables/hashed/delete", json=ids[:1]).json()["rows"] == 2
    many = [0, *range(2**63, 2**63 + 140_000), 1]
    assert http.post("/v1/tables/hashed/delete", json=[*many, True]).status_code == 422
    assert http.post("/v1/tables/hashed/delete", json=many).json()["deleted"] == 1
    assert remote.tables.delete_rows("hashed", ids).rows == 0
    remote.tables.delete("hashed")


def test_every_table_is_written_in_the_latest_format(local, tmp_path):
    local.tables.put("plain", ITEMS)
    [manifest] = tmp_path.glob("data/tables/plain/*/manifest.json")
    assert json.loads(manifest.read_text())["format"] == FORMAT
