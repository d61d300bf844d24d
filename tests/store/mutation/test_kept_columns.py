"""A table keeps every column that it is given, or the write is refused with the way out."""

from contextlib import suppress
from datetime import date, time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import assert_problem, assert_same, refused
from support.files import parquet_bytes
from tensorwire import NotFoundError

BIG = 2**53 + 1
URL = "/v1/tables/kept"


@pytest.fixture
def tables(either):
    yield either.tables
    with suppress(NotFoundError):
        either.tables.delete("kept")


@pytest.fixture
def web(http):
    yield http
    http.delete(URL)


def lists_of(tables):
    return {name: value.tolist() for name, value in tables.download("kept").items()}


UNFIT = {"bytes": [b"a", b"b"], "times of day": [time(1), time(2)]}


@pytest.mark.parametrize("odd", UNFIT.values(), ids=UNFIT)
def test_a_column_that_cannot_be_kept_leaves_the_old_table(tables, odd, tmp_path):
    before = tables.put("kept", {"id": [1], "odd": [1]}, key="id")
    given = {"id": [1, 2], "odd": odd}
    pq.write_table(pa.table(given), path := tmp_path / "given.parquet")
    for data in (given, pd.DataFrame(given), pa.table(given), path):
        for key in ("id", ""):
            with refused("invalid_input", "column odd: ", "drop=odd"):
                tables.put("kept", data, key=key)
        with refused("invalid_input", "column odd: "):
            tables.upsert("kept", data)
    assert tables.get("kept") == before
    for data in (given, pa.table(given), path):
        assert tables.put("kept", data, drop=["odd"]).skipped == {"odd": "drop names it"}


@pytest.mark.parametrize("query", ["", "?key=id"])
@pytest.mark.parametrize("odd", ['[1.5, "n/a"]', '["a", 1]', '["a", "\\ud800"]'])
def test_json_columns_are_not_left_out(web, query, odd):
    body = f'{{"id": [1, 2], "odd": {odd}}}'
    assert_problem(
        web.put(URL + query, content=body), 422, "invalid_input", "column odd", "drop=odd"
    )
    assert list(web.put(f"{URL}?drop=odd", content=body).json()["columns"]) == ["id"]


def test_a_file_in_a_form_is_one_column(web):
    file = parquet_bytes({"x": [1], "day": [date(2025, 1, 1)]})
    assert_problem(web.put(URL, files={"file": file}), 422, "invalid_input", "x, day", "curl -T")
    assert list(web.put(URL, files={"x": file}).json()["columns"]) == ["x"]


def test_an_upsert_of_a_column_that_was_left_out_is_refused(tables):
    frame = pd.DataFrame({"id": [1], "x": [1], "note": ["a"]})
    before = tables.put("kept", frame, key="id", drop=["note"])
    for data in (frame, frame.set_index("note"), pa.Table.from_pandas(frame.set_index("note"))):
        with refused("invalid_input", "no column note", "drop=note"):
            tables.upsert("kept", data)
    assert tables.get("kept") == before
    assert tables.upsert("kept", frame.assign(x=2), drop=["note"]).updated == 1
    assert lists_of(tables) == {"id": [1], "x": [2]}
    tables.upsert("kept", frame.assign(x=3), columns=["id", "x"])
    assert lists_of(tables) == {"id": [1], "x": [3]}


def test_a_choice_must_name_columns(tables, tmp_path):
    pq.write_table(table := pa.table({"price": [1], "x": [2]}), path := tmp_path / "t.parquet")
    for data in (table, table.to_pydict(), path):
        for choice in ("columns", "drop", "ragged", "dtypes"):
            with refused("invalid_input", "prize", "did you mean price"):
                tables.put("kept", data, **{choice: {"prize": "int8"}})
        with refused("invalid_attribute", "columns names no column"):
            tables.put("kept", data, columns=[])
        with refused("invalid_input", "no column to store"):
            tables.put("kept", data, drop=["price", "x"])
    tables.put("kept", table)
    with refused("invalid_attribute", "columns names no column"):
        tables.download("kept", [])


def test_dtypes_cast_as_an_upsert_does(tables):
    given = {"id": ["7", str(BIG)], "v": [[0.1], [2]], "n": [1.0, 2.0], "tags": [[], []]}
    dtypes = {"id": int, "v": np.float16, "n": "uint8", "tags": str}
    tables.put("kept", given, key="id", dtypes=dtypes)
    got = tables.download("kept")
    assert got.pop("tags").dtype == np.dtype("T")
    want = {"id": np.array([7, BIG]), "v": np.float16([[0.1], [2]]), "n": np.uint8([1, 2])}
    assert_same(got, want)
    with refused("invalid_input", "column tags: it holds text"):
        tables.upsert("kept", {"id": [7], "tags": [[1]]})
    for values, dtype in (
        ([1, 1, 256], "uint8"),
        ([1, 1, 1.5], "int64"),
        ([1, 1, 1e9], "float16"),
        ([1, 1, BIG], "float64"),
        ([1, None, BIG], "float64"),
        ([None, 1, 2**31], "int32"),
    ):
        with refused("invalid_input", "column x", "row 2"):
            tables.put("kept", pa.table({"x": values}).to_reader(2), key="", dtypes={"x": dtype})
    with refused("invalid_attribute", "'double'", "float64"):
        tables.put("kept", given, dtypes={"v": "double"})


def test_dtypes_in_a_query(web):
    body = {"id": [str(BIG), "2"], "a:b": [1, None], "none": [None, None]}
    for dtypes in (
        "id:int64,a:b:float32,none:float16",
        '{"id": "int64", "a:b": "float32", "none": "float16"}',
    ):
        assert web.put(URL, params={"dtypes": dtypes}, json=body).is_success
        got = web.get(f"{URL}/data", headers={"accept": "application/json"}).json()
        assert [(each["dtype"], each["data"]) for each in got.values()] == [
            ("int64", [BIG, 2]),
            ("float32", [1, "NaN"]),
            ("float16", ["NaN", "NaN"]),
        ]
    for dtypes in ("id", "id:int8,id:int8", "id:long", "{", '{"id": 1}'):
        assert_problem(web.put(URL, params={"dtypes": dtypes}, json=body), 422, "invalid_attribute")
    lossy = {"x": [BIG, None]}
    assert_problem(web.put(f"{URL}?dtypes=x:float64", json=lossy), 422, "invalid_input", "row 0")


def test_an_empty_table_is_typed_by_dtypes(tables):
    empty = {"id": [], "tags": [], "price": []}
    dtypes = {"id": "string", "tags": "string", "price": "float32"}
    for data in (empty, pa.table(empty)):
        tables.put("kept", data, key="id", ragged=["tags"], dtypes=dtypes)
        tables.upsert("kept", row := {"id": ["a"], "tags": [["x", "y"]], "price": [0.5]})
        assert lists_of(tables) == row


def test_the_columns_dtype_decides_what_a_null_means(remote, local, web):
    rows = {"id": ["a", "b"], "kind": ["x", "y"], "stock": [1, 2], "price": [1.5, 2.5]}

    def by_json(data):
        reply = web.patch(URL, json=data).json()
        if "detail" in reply:
            raise ValueError(reply["detail"])

    for tables, upsert in (
        (remote.tables, by_json),
        (remote.tables, lambda data: remote.tables.upsert("kept", data)),
        (local.tables, lambda data: local.tables.upsert("kept", data)),
        (local.tables, lambda data: local.tables.upsert("kept", pl.DataFrame(data))),
    ):
        tables.put("kept", rows, key="id")
        for values in ([None, None], ["a", None]):
            with pytest.raises(ValueError, match=r"column id: .*null"):
                upsert({"id": values, "stock": [5, 6]})
        assert lists_of(tables) == rows
        for name in ("kind", "stock"):
            for values in ([None, None], [rows[name][0], None], rows[name]):
                upsert({"id": rows["id"], name: values})
                assert lists_of(tables) == rows | {name: values}
        for values in ([None, None], [3, None], [3.5, None]):
            upsert({"id": rows["id"], "price": values})
            assert_same(tables.download("kept")["price"], np.array(values, float), "value")


@pytest.mark.parametrize("first", [[["red"], ["green"]], [[1], [2]], [[], []]], ids=str)
def test_lists_may_get_any_length(tables, first, tmp_path):
    given = {"id": [1, 2], "tags": first}
    (path := tmp_path / "given.json").write_text(str(given).replace("'", '"'))
    for data in (given, pd.DataFrame(given), pa.table(given), path):
        for later in [first[0] * 2] if first[0] else (["7", "b"], [7, 8], [0.5, 1]):
            assert tables.put("kept", data, key="id").columns["tags"].shape == (2, None)
            assert tables.upsert("kept", {"id": [2, 3], "tags": [later, []]}).inserted == 1
            assert lists_of(tables) == {"id": [1, 2, 3], "tags": [first[0], later, []]}


@pytest.mark.parametrize("first", [["red"], [1, 2]], ids=str)
def test_the_first_lists_of_a_column_of_nulls_do_not_fix_its_width(tables, first):
    record = {"id": 1, "tags": first}
    for data in (record, [record], {"id": [1], "tags": [first]}, pd.DataFrame([record])):
        tables.put("kept", {"id": [1, 2], "tags": [None, None]}, key="id")
        assert tables.upsert("kept", data).columns["tags"].shape == (2, None)


def test_nan_alone_is_a_null_list_or_vector(tables):
    tables.put("kept", {"id": [1, 2], "tags": [["a"], ["b"]], "v": [[0.5], [1.5]]}, key="id")
    tables.upsert("kept", [{"id": 1, "tags": np.nan, "v": np.nan}])
    assert tables.download("kept", where="tags is None and v is None")["id"].tolist() == [1]


def test_arrays_and_tables_without_a_key_keep_their_width(tables):
    pairs = [[1, 2], [3, 4]]
    for x in (
        np.array(pairs),
        pa.array(pairs, pa.list_(pa.int8(), 2)),
        np.divide(pairs, 2).tolist(),
    ):
        assert tables.put("kept", {"id": [1, 2], "x": x}, key="id").columns["x"].shape == (2, 2)
    assert_same(
        tables.put("kept", {"x": pairs, "y": 5}, key="") and tables.download("kept"),
        {"x": np.array(pairs), "y": np.array(5)},
    )


def test_empty_lists_take_the_type_of_their_first_values_once(tables):
    given = {"id": ["a"], "tags": [[]], "seen": [[]], "v": [[0.5]], "note": [1]}
    first = tables.put("kept", given, key="id", drop=["note"])
    with refused("invalid_input", "lacks"):
        tables.upsert("kept", {"id": ["b"], "tags": [["x"]]})
    assert tables.get("kept") == first
    info = tables.upsert("kept", {"id": ["a"], "tags": [["x"]]}, if_match=first.version)
    assert (info.skipped, info.columns["v"]) == (first.skipped, first.columns["v"])
    tables.upsert("kept", {"id": ["a"], "seen": [[0.5]]})
    with refused("invalid_input", "column tags: it holds text"):
        tables.upsert("kept", {"id": ["a"], "tags": [[1]]})
    assert lists_of(tables) == {"id": ["a"], "tags": [["x"]], "seen": [[0.5]], "v": [[0.5]]}


FRAME = pd.DataFrame({"x": [1, 2, 3]})
INDEXES = {
    "a named range": (pd.RangeIndex(10, 13, name="id"), {"id": [10, 11, 12]}, []),
    "named from 0": (pd.RangeIndex(3, name="id"), {"id": [0, 1, 2]}, []),
    "falling": (pd.RangeIndex(4, -2, -2, name="id"), {"id": [4, 2, 0]}, []),
    "named text": (pd.Index(list("abc"), name="id"), {"id": list("abc")}, []),
    "unnamed text": (pd.Index(list("abc")), {"index": list("abc")}, []),
    "unnamed floats": (pd.Index([0.5, 1, 2]), {"index": [0.5, 1, 2]}, []),
    "row numbers": (pd.RangeIndex(3), {}, []),
    "listed row numbers": (pd.Index([0, 1, 2]), {}, []),
    "a later range": (pd.RangeIndex(5, 8), {}, ["index"]),
    "other integers": (pd.Index([7, 1, 5]), {}, ["index"]),
    "two levels": (
        pd.MultiIndex.from_arrays([list("abc"), [5, 6, 7]]),
        {"level_0": list("abc")},
        ["level_1"],
    ),
}


@pytest.mark.parametrize(("index", "columns", "skipped"), INDEXES.values(), ids=INDEXES)
def test_a_pandas_index(tables, tmp_path, index, columns, skipped):
    frame, halves = FRAME.set_axis(index), [tmp_path / f"{n}.parquet" for n in range(2)]
    frame.to_parquet(path := tmp_path / "whole.parquet")
    frame.iloc[:2].to_parquet(halves[0])
    frame.iloc[2:].to_parquet(halves[1])
    for data in (
        frame,
        pa.Table.from_pandas(frame),
        path,
        halves,
        [frame.iloc[:2], frame.iloc[2:]],
    ):
        assert (
            list(
                tables.put("kept", data, key=next(iter(columns)) if "id" in columns else "").skipped
            )
            == skipped
        )
        assert lists_of(tables) == {"x": [1, 2, 3], **columns}
        if "id" in columns:
            assert (
                tables.upsert("kept", data).updated == tables.delete_rows("kept", path).deleted == 3
            )


def test_a_pandas_index_that_cannot_be_kept(tables):
    binary = FRAME.set_axis([b"a", b"b", b"c"])
    cut = pa.Table.from_pandas(FRAME.rename_axis("id"))[1:]
    for data, name in ((binary, "index"), (pa.Table.from_pandas(binary), "index"), (cut, "id")):
        with refused("invalid_input", f"column {name}", f"drop={name}"):
            tables.put("kept", data)
        assert list(tables.put("kept", data, drop=[name]).columns) == ["x"]
    assert list(tables.put("kept", FRAME.set_index("x", drop=False)).columns) == ["x"]
    with refused("invalid_input", "two columns have this name"):
        tables.put("kept", FRAME.rename_axis("x"))


def test_column_names(tables):
    names = ["unit\u00a0price", "می\u200cروم", "a\u3000b", "👩\u200d🔬"]
    assert list(tables.put("kept", {name: [1] for name in names}, key=names[0]).columns) == names
    assert tables.upsert("kept", {name: [2] for name in names}).inserted == 1
    for odd in ("a\nb", ""):
        with refused("invalid_input", "its name"):
            tables.put("kept", {odd: [1], "data": [1]}, key="")
        assert len(tables.put("kept", {odd: [1], "data": [1]}, key="", drop=[odd]).skipped) == 1
