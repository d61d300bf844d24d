"""Records are rows, and the parts of a table join where their types differ."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import arrow_bytes, npy_bytes, refused
from support.files import context_within, parquet_bytes, table, typed_lists
from tensorwire._core.upload import table_upload
from tensorwire._core.upload.choosing import Choices
from tensorwire_service.formats import parts
from tensorwire_service.formats.table_columns import as_rows
from tensorwire_service.resources.budget import Budget
from tensorwire_service.resources.tuning import TUNING

BIG = 2**53 + 1
FIELDS = {
    "n": st.integers(-3, 3) | st.just(BIG),
    "price": st.sampled_from([1, 0.5]),
    "name": st.sampled_from(["7", "}\n{", "é"]),
    "tags": st.lists(st.none() | st.sampled_from(["a", "7"]), max_size=2),
    "vector": st.just([0.5, 1]),
    "meta": st.fixed_dictionaries({}, optional={"a": st.none() | st.booleans()}),
}
records = st.lists(
    st.fixed_dictionaries(
        {"id": st.integers(0, 9)}, optional={name: st.none() | x for name, x in FIELDS.items()}
    ),
    min_size=1,
    max_size=6,
)


def from_the_sdk(data):
    return b"".join(table_upload(data, Choices(is_put=False)).pieces())


def read_back(body, columns=()):
    """Give each row with only the fields that it has."""
    contents = as_rows(table(body), "id", columns)
    rows = [{} for _ in typed_lists(contents)["id"][1]]
    for name, (_, values) in typed_lists(contents).items():
        absent = contents.entries[name].absent
        for at in np.flatnonzero(~absent(Budget())) if absent else range(len(values)):
            rows[at][name] = values[at]
    return rows


def flat(record):
    if (meta := record.get("meta", {})) is None:
        meta = {"a": None, "b": None}
    return {n: x for n, x in record.items() if n != "meta"} | {f"meta.{n}": meta[n] for n in meta}


@given(records, st.sampled_from([None, 10, 60, 150]), st.sampled_from(["\n", "\r", " \r\n\n"]))
def test_a_missing_field_is_not_a_null(given, run_bytes, line_end):
    lines = line_end.join(map(json.dumps, given)) + "\n"
    bodies = [from_the_sdk(given), json.dumps(given).encode(), lines.encode("utf-16")]
    with pytest.MonkeyPatch.context() as patch:
        if run_bytes:
            patch.setattr(TUNING, "short_json_bytes", 0)
            patch.setattr(TUNING, "json_run_bytes", run_bytes)
        for body in bodies:
            assert read_back(body, ["meta.a", "meta.b"]) == list(map(flat, given))
        for body in (from_the_sdk(given[0]), json.dumps(given[0]).encode()):
            assert read_back(body, ["meta.a", "meta.b"]) == [flat(given[0])]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('[{"id": 1}, 2]', "invalid_input", "record 1 is 2"),
        ('{"id": 1}\n{"id": 2}\n{"id": ', "unreadable_body", "line 3"),
        ('[{"id": 1}, {"id": "a"}]', "invalid_input", "entry 1 is the string 'a'"),
        ('[{"id": 1, "a": {"b": 1}}, {"id": 2, "a": 3}]', "invalid_input", "dicts, but also 3"),
        ('{"id": {"0": 1, "1": 2}}', "invalid_input", "orient='records'"),
        ('{"id": 1, "a": [{"b": 1}]}', "invalid_input", "each of their fields"),
        (json.dumps([{"id": 1, f"k{n}": 1} for n in range(5000)]), "invalid_input", "4,096"),
    ],
    ids=range(7),
)
def test_records_that_make_no_table(text, code, words):
    with refused(code, words):
        read_back(text.encode())


def joined(*files):
    decoded = (parts.DecodedPart(f"part-{n}", table(each)) for n, each in enumerate(files))
    return typed_lists(as_rows(parts.joined(decoded, context_within()), None))


def stamps(unit, zone=None):
    return pa.array([1], pa.timestamp(unit, zone))


@pytest.mark.parametrize(
    ("first", "second", "dtype", "want"),
    [
        ([1], [0.5, None], "float64", [1, 0.5, None]),
        ([None], [BIG], "int64", [None, BIG]),
        ([BIG], pa.nulls(1, pa.float64()), "int64", [BIG, None]),
        (np.array([np.nan]), ["a"], "string", [None, "a"]),
        (pa.array([1], pa.int8()), [300], "int64", [1, 300]),
        ([1], pa.array([2**63], pa.uint64()), "uint64", [1, 2**63]),
        ([None], [[1, 2]], "int64", [None, [1, 2]]),
        ([[]], [["a"]], "string", [[], ["a"]]),
        (pa.array([[1.0]], pa.list_(pa.float32(), 1)), [None], "float32", [[1], None]),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), [[2, 3]], "int64", [[1], [2, 3]]),
        ([None], [None], "null", [None, None]),
        (pa.nulls(0), pa.array([], pa.string()), "string", []),
        (
            pa.nulls(1, pa.timestamp("ns")),
            stamps("ms", "UTC"),
            "datetime64[ms, UTC]",
            [None, "1970-01-01T00:00:00.001Z"],
        ),
        (
            stamps("ms", "Europe/Paris"),
            stamps("us", "UTC"),
            "datetime64[us, UTC]",
            ["1970-01-01T00:00:00.001000Z", "1970-01-01T00:00:00.000001Z"],
        ),
    ],
    ids=str,
)
def test_parts_that_differ_in_type(first, second, dtype, want):
    assert joined(parquet_bytes({"x": first}), arrow_bytes({"x": second})) == {"x": (dtype, want)}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([0.5], [BIG], f"float64 would change {BIG}"),
        ([1], ["a"], "it is string (rows), but in 'part-0' it is int64 (rows)"),
        ([1], [True], "it is bool"),
        ([1], [[1]], "ragged"),
        ([[1]], [1], "ragged"),
        (stamps("ms"), stamps("ms", "UTC"), "it is datetime64[ms, UTC]"),
        (stamps("ns"), pa.array([2**62], pa.timestamp("us")), "cannot hold"),
    ],
    ids=str,
)
def test_parts_that_do_not_join(first, second, words):
    with refused("invalid_input", "'part-1'", words):
        joined(parquet_bytes({"x": first}), parquet_bytes({"x": second}))


def test_parts_that_differ_in_their_columns():
    assert joined(
        parquet_bytes({"id": [1], "meta": [None], "day": pa.array([0], pa.date32())}),
        parquet_bytes({"meta": [{"a": 1}], "id": [2]}),
        b'[{"id": "3", "meta": {"b": "x"}, "day": "2025-03-01"}]',
        parquet_bytes({"id": np.empty(0), "later": pa.array([], pa.int8())}),
        b"[]",
    ) == {
        "id": ("int64", [1, 2, 3]),
        "day": ("datetime64[D]", ["1970-01-01", None, "2025-03-01"]),
        "meta.a": ("int64", [None, 1, None]),
        "meta.b": ("string", [None, None, "x"]),
        "later": ("int8", [None] * 3),
    }
    with refused("invalid_input", "share no column"):
        joined(parquet_bytes({"a": [1]}), parquet_bytes({"b": [1]}))
    with refused("invalid_input", "(1, 3)", "(rows, 2)"):
        joined(npy_bytes(np.ones((1, 2))), npy_bytes(np.ones((1, 3))))


def test_records_by_curl(http, remote):
    def rows():
        return {name: each.tolist() for name, each in remote.tables.download("lines").items()}

    path, lines = "/v1/tables/lines", '{"id": 1, "at": "2025-03-01"}\n{"id": 2, "m": {"a": 5}}\n'
    assert http.put(f"{path}?key=id", content=lines).is_success
    assert rows() == {"id": [1, 2], "at": ["2025-03-01", None], "m.a": [None, 5]}
    for body in ('{"id": 1, "m": {"a": 6}}', '[{"id": 1, "at": "x"}, {"id": 2, "m": null}]', "[]"):
        assert http.patch(path, content=body).is_success
    assert rows() == {"id": [1, 2], "at": ["x", None], "m.a": [6, None]}
    headers = {"content-type": "application/x-ndjson"}
    query = "?key=&dtypes=at:datetime64[s, Europe/Paris]"
    assert http.put(
        path + query, content='{"at": "2025-03-01T01:00+01"}', headers=headers
    ).is_success
    assert rows() == {"at": [datetime(2025, 3, 1)]}
    remote.tables.delete("lines")


def test_a_frame_of_empty_lists_has_no_types(either, tmp_path):
    frame = pd.DataFrame({"id": [], "tags": [], "price": np.float32([])})
    frame.to_parquet(path := tmp_path / "empty.parquet")
    for data in (frame, path):
        either.tables.put("none", data, key="id")
        info = either.tables.upsert("none", {"id": "a", "tags": ["x"], "price": 1})
        assert [str(each.dtype) for each in info.columns.values()] == ["string"] * 2 + ["float32"]
    either.tables.delete("none")


def test_a_file_of_one_line_is_one_row(either, tmp_path):
    (path := tmp_path / "one.jsonl").write_text('{"a": [1, 2], "b": [3, 4]}\n')
    for data, rows in ((path, 1), ([path, path], 2)):
        assert either.tables.put("one", data).columns["a"].shape == (rows, 2)
    either.tables.delete("one")
