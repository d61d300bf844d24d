"""Nulls, times, UUIDs and structs are read the same from every library and format."""

import io
import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import arrow_bytes, npy_bytes, npz_bytes, refused
from support.files import (
    context_within,
    listed,
    parquet_bytes,
    read,
    table,
    typed_list,
    typed_lists,
)
from tensorwire import Ragged
from tensorwire._core.formats import messages
from tensorwire._core.formats.json import from_value
from tensorwire._core.times import parse_times
from tensorwire._core.upload import table_upload
from tensorwire._core.upload.choosing import Choices, dtypes_in
from tensorwire._core.values import as_value, with_decoded_text
from tensorwire_service import formats
from tensorwire_service.formats import deferred_text
from tensorwire_service.formats.deferred import produced
from tensorwire_service.formats.table_columns import chosen
from tensorwire_service.resources.budget import Budget

BIG, ID = 2**53 + 1, UUID("0a1b2c3d-0000-4000-8000-00000000beef")
PARIS = datetime(2025, 3, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
GIVEN = {
    "id": [ID, None, ID],
    "count": [BIG, None, 3],
    "sold": [None, True, False],
    "name": ["7", "", None],
    "added": [PARIS, None, PARIS],
    "seen": [None, datetime(2025, 3, 1, 0, 0, 0, 5), None],
    "day": [date(1969, 12, 31), None, None],
    "took": [timedelta(days=1, seconds=0.5), None, -timedelta(seconds=1)],
    "tags": [["a", None], None, []],
    "meta": [{"a": 1, "b": {"c": "x"}}, None, {"a": None, "b": None}],
}
WANTED = {
    "id": ("string", [str(ID), None, str(ID)]),
    "count": ("int64", GIVEN["count"]),
    "sold": ("bool", GIVEN["sold"]),
    "name": ("string", GIVEN["name"]),
    "added": ("datetime64[us, Europe/Paris]", [(at := "2025-03-01T11:00:00.000000Z"), None, at]),
    "seen": ("datetime64[us]", [None, "2025-03-01T00:00:00.000005", None]),
    "day": ("datetime64[D]", ["1969-12-31", None, None]),
    "took": ("timedelta64[us]", ["PT86400.5S", None, "-PT1S"]),
    "tags": ("string", GIVEN["tags"]),
    "meta.a": ("int64", [1, None, None]),
    "meta.b.c": ("string", ["x", None, None]),
}
TABLE = pa.table(GIVEN | {"id": pa.array([ID.bytes, None, ID.bytes], pa.uuid())})
AS_TEXT = TABLE.set_column(0, "id", pa.array(WANTED["id"][1]))
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def sent(data, **options):
    """Give what the server reads of the SDK's upload."""
    choices = Choices(**options)
    body = data if isinstance(data, bytes) else b"".join(table_upload(data, choices).pieces())
    return chosen(table(body), choices, context_within())


def saved(save, *arguments):
    save(*arguments, file := io.BytesIO())
    return file.getvalue()


def in_duckdb():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("set TimeZone = 'Europe/Paris'")
    return connection.from_arrow(TABLE)


HOLDERS = {
    "lists": lambda: GIVEN,
    "records": lambda: [
        dict(zip(GIVEN, row, strict=True)) for row in zip(*GIVEN.values(), strict=True)
    ],
    "objects": lambda: pd.DataFrame(GIVEN, dtype=object),
    "objects with NaN": lambda: pd.DataFrame(
        {n: [np.nan if x is None and n != "count" else x for x in GIVEN[n]] for n in GIVEN},
        dtype=object,
    ),
    "nullable": lambda: TABLE.to_pandas(types_mapper=NULLABLE.get).assign(meta=GIVEN["meta"]),
    "categories": lambda: pd.DataFrame(GIVEN, dtype=object).astype(
        dict.fromkeys(["count", "sold", "name"], "category")
    ),
    "ArrowDtype": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pyarrow": lambda: TABLE,
    "pyarrow's columns": lambda: dict(zip(GIVEN, TABLE.columns, strict=True)),
    "polars": lambda: pl.from_arrow(AS_TEXT),
    "polars' objects": lambda: pl.from_arrow(AS_TEXT).with_columns(id=pl.Series(GIVEN["id"])),
    "polars' columns": lambda: pl.from_arrow(AS_TEXT).to_dict(),
    "DuckDB": in_duckdb,
    "Arrow": lambda: arrow_bytes(TABLE, rows=1, compression="zstd"),
    "Parquet": lambda: parquet_bytes(TABLE, row_group_size=2),
    "polars' Parquet": lambda: saved(pl.DataFrame.write_parquet, pl.from_arrow(AS_TEXT)),
    "polars' Arrow": lambda: saved(pl.DataFrame.write_ipc, pl.from_arrow(AS_TEXT)),
}


@pytest.mark.parametrize("held", HOLDERS.values(), ids=HOLDERS)
def test_every_library_gives_the_same_columns(held):
    assert typed_lists(sent(held())) == WANTED
    assert list(sent(held(), columns=["meta", "day"]).entries) == ["meta.a", "meta.b.c", "day"]
    assert list(sent(held(), columns=["meta.b"]).entries) == ["meta.b.c"]
    assert list(sent(held(), drop=["meta"]).entries) == list(WANTED)[:-2]
    assert list(sent(held(), drop=["meta.b"]).entries) == list(WANTED)[:-1]


def test_duckdbs_parquet(tmp_path):
    query = "* replace (took + interval 2 second as took)"
    in_duckdb().select(query).write_parquet(str(path := tmp_path / "saved.parquet"))
    assert typed_lists(sent(path)) == WANTED | {
        "added": ("datetime64[us, UTC]", WANTED["added"][1]),
        "took": ("timedelta64[us]", ["PT86402.5S", None, "PT1S"]),
    }


def test_duckdbs_lists_in_parquet(tmp_path):
    rows = "values ([interval 1 day, null], [1, 2]::float[2]), (null, null), ([], [3, 4])"
    duckdb.sql(f"from ({rows}) t(took, v)").write_parquet(str(path := tmp_path / "saved.parquet"))
    assert typed_lists(sent(path, drop=["v"])) == {
        "took": ("timedelta64[us]", [["PT86400S", None], None, []])
    }
    with refused("invalid_input", "null ARRAY", "::FLOAT[]"):
        typed_lists(sent(path))


def test_sparks_timestamps_reach_the_year_9999():
    data = parquet_bytes({"x": [datetime(9999, 12, 31)]}, use_deprecated_int96_timestamps=True)
    assert listed(read(data)) == ["9999-12-31T00:00:00.000000"]


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ([time(12)], "date"),
        ([b"ab"], "hex"),
        ([[{"a": 1}]], "each of"),
        ([{"a": b"ab"}], "hex"),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "keys and"),
        (pa.array(pd.period_range("2025", periods=1)), "to_timestamp"),
    ],
    ids=str,
)
def test_what_cannot_be_kept_is_refused_by_name(local, tmp_path, column, words):
    pq.write_table(arrow := pa.table({"odd": column, "n": [1]}), path := tmp_path / "a.parquet")
    for data in ({"odd": column, "n": [1]}, arrow, path):
        with refused("invalid_input", "odd", words, "drop="):
            local.tables.put("t", data)
        assert list(local.tables.put("t", data, drop=["odd"]).columns) == ["n"]


def test_a_field_may_not_hide_a_column(local):
    columns = {"a": [{"b": 1}], "a.b": [2]}
    for data in (columns, pa.table(columns), [{"a": {"b": 1}, "a.b": 2}]):
        with refused("invalid_input", "'a.b'", "two columns have this name", "struct"):
            local.tables.put("t", data)


@pytest.mark.parametrize(
    ("source", "dtype", "want"),
    [
        (np.ma.MaskedArray([[1, 2], [3, 4]], [[0, 1], [1, 1]], "u1"), "uint8", [[1, None], None]),
        (np.ma.MaskedArray([0.5, 2], [0, 1]), "float64", [0.5, None]),
        (np.ma.MaskedArray(["a", "b"], [0, 1]), "string", ["a", None]),
        (np.array(["2025-03", "NaT"], "M8[M]"), "datetime64[D]", ["2025-03-01", None]),
        (np.array([1], ">m8[h]"), "timedelta64[s]", ["PT3600S"]),
        (pd.to_timedelta([1, None]), "timedelta64[ns]", ["PT0.000000001S", None]),
        ([pd.Timestamp(1), pd.NaT], "datetime64[ns]", ["1970-01-01T00:00:00.000000001", None]),
        (
            [date(1970, 1, 1), np.datetime64(1, "s")],
            "datetime64[s]",
            ["1970-01-01T00:00:00", "1970-01-01T00:00:01"],
        ),
        ([PARIS, PARIS.astimezone(timezone(timedelta(hours=5)))], "datetime64[us, UTC]", [at, at]),
        ([np.int8(1), None, pd.NA], "int8", [1, None, None]),
        ([np.float32([1, 2]), np.nan], "float32", [[1, 2], None]),
        ([np.int8([1]), None, np.ma.MaskedArray([2, 3], [0, 1])], "int64", [[1], None, [2, None]]),
        ([[], None, [None]], "null", [[], None, [None]]),
        (pd.DataFrame({"a": pd.array([1, None]), "b": [3, 4]}), "int64", [[1, 3], [None, 4]]),
        (pa.array([[1, None], None], pa.list_(pa.int8(), 2)), "int8", [[1, None], None]),
        (pa.array([86_400_000], pa.date64()), "datetime64[D]", ["1970-01-02"]),
        (Ragged.from_rows([["a", None], []]), "string", [["a", None], []]),
        (ID, "string", str(ID)),
        ([np.array(["7"]), np.array([]), np.array(["bb"])], "string", [["7"], [], ["bb"]]),
        (np.ma.MaskedArray(np.array([["a"], 0], object), [0, 1]), "string", [["a"], None]),
        ([[Decimal("1.5"), 2], None, []], "float64", [[1.5, 2], None, []]),
        (pl.Series([BIG, None], dtype=pl.Int128), "int64", [BIG, None]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_the_sdk_takes(source, dtype, want):
    assert typed_list(as_value(source)) == (dtype, want)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ([PARIS, datetime(2025, 3, 1)], "with a zone and a time with no zone"),
        ([PARIS, timedelta(1)], "a duration and a time"),
        ([datetime(9999, 1, 1), pd.Timestamp(1)], "cannot hold 9999"),
        ([timedelta.max, timedelta(0)], "beyond"),
        ([True, None, 2], "mixed"),
        ([[Decimal(BIG), Decimal("0.5")]], "float64 would change"),
    ],
    ids=str,
)
def test_what_would_change_is_refused(source, words):
    with refused("invalid_input", words):
        as_value(source)


@pytest.mark.parametrize(
    ("want", "typed"),
    [
        ("2025-03-01", ["2025-03-01", " 2025/03/01", "2025-3-1"]),
        ("2025-03-01T09:00:00", ["2025-03-01T09", "2025-3-1 9:00", "2025-03-01 09:00:00.000"]),
        ("2025-03-01T00:00:00Z", ["2025-03-01Z", "2025-03-01 00:00 UTC", "2025-02-28t19:00-0500"]),
    ],
)
def test_times_as_people_type_them(want, typed):
    assert [typed_list(parse_times([each]))[1] for each in typed] == [[want]] * 3


def test_times_that_could_mean_two_things():
    for typed in ("01/03/2025", "1.3.25"):
        with refused("invalid_input", "ambiguous"):
            parse_times([typed])
    for typed in ("2025-03-01-05:00", "2025-03-01 9", "2025-03-01 2:30 PM"):
        with refused("invalid_input", "is no time"):
            parse_times([typed])


def test_a_null_is_not_nan():
    for data in (arrow_bytes({"x": pa.array([np.nan, None])}), b"[NaN, null]"):
        reply = b"".join(formats.write(formats.ARROW_STREAM, {"x": read(data)}, Budget()))
        assert str(pa.ipc.open_stream(reply).read_all()["x"].to_pylist()) == "[nan, None]"


LEAVES = {
    pa.int8(): st.integers(-5, 5),
    pa.bool_(): st.booleans(),
    pa.float32(): st.sampled_from([0.5, -1.0]),
    pa.large_string(): st.text("ab", max_size=2),
    pa.date32(): st.dates(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(UTC)),
    pa.duration("ms"): st.integers(-9, 9),
}


@st.composite
def columns(draw):
    kind = draw(st.sampled_from(list(LEAVES)))
    items = st.none() | LEAVES[kind]
    for size in draw(st.sampled_from([(), (None,), (2,), (2, None), (1, 2)])):
        kind = pa.list_(kind, size) if size else pa.large_list(kind)
        items = st.lists(items, min_size=size or 0, max_size=size or 3)
    return pa.array(draw(st.lists(st.none() | items, max_size=6)), kind)[draw(st.integers(0, 1)) :]


@given(columns(), st.sampled_from([None, 1, 2]))
def test_any_column_comes_back(column, rows):
    value = read(arrow_bytes({"x": column}, rows=rows))
    assert typed_list(read(parquet_bytes({"x": column}, row_group_size=rows))) == typed_list(value)
    for format in formats.STREAMED:
        written = b"".join(formats.write(format, {"x": value}, Budget()))
        assert typed_list(read(written)) == typed_list(value)
    stream = b"".join(formats.write(formats.ARROW_STREAM, {"x": value}, Budget()))
    assert pa.ipc.open_stream(stream).read_all()["x"].to_pylist() == column.to_pylist()
    # A user gets NaN for a null float, and an empty list for a null one.
    result = with_decoded_text(value)
    again = repr(result)
    assert repr(messages.read(memoryview(bytearray(stream)))["x"]) == again
    text = b"".join(formats.write(formats.JSON, {"x": value}, Budget()))
    for back in (as_value(result), read(text), read(json.dumps(from_value(value)).encode())):
        assert (repr(with_decoded_text(back)), back.dtype.metadata) == (again, value.dtype.metadata)


def test_json_gives_nulls_and_times():
    values = {name: as_value(GIVEN[name]) for name in ("count", "added", "took", "tags")}
    values |= {"price": as_value([0.5, None]), "one": as_value(np.ma.MaskedArray(1, True))}
    nested = formats.json_format(is_nested=True, int64_as_strings=True)
    assert json.loads(b"".join(formats.write(nested, values, Budget()))) == {
        "count": [str(BIG), None, "3"],
        "added": WANTED["added"][1],
        "took": WANTED["took"][1],
        "tags": [["a", None], [], []],
        "price": [0.5, "NaN"],
        "one": None,
    }


def test_formats_without_nulls_or_times():
    def written(format, source):
        return b"".join(formats.write(format, {"x": as_value(source)}, Budget()))

    for format in (formats.NPY, formats.NPZ, formats.SAFETENSORS):
        with refused("not_acceptable", "x has nulls", "fill_null", "accept JSON or Arrow"):
            written(format, [1, None])
        with refused("not_acceptable", "x is datetime64[us, Europe/Paris]", "JSON or Arrow"):
            written(format, [PARIS])
        assert str(listed(read(written(format, [0.5, None])))) == "[0.5, nan]"
    assert typed_list(read(written(formats.NPZ, GIVEN["took"]))) == WANTED["took"]
    hours = np.array([1, "NaT"], "m8[h]")
    for data in (npy_bytes(hours), npz_bytes(x=hours)):
        assert typed_list(read(data)) == ("timedelta64[s]", ["PT3600S", None])


def test_nothing_under_a_null_is_sent():
    text, numbers = as_value(["secret" * 9, None] * 40_000), as_value([1, None] * 40_000)
    numbers.value[1::2] = 0x5EC2E7
    reply = b"".join(produced(deferred_text.write({"a": text, "b": numbers}, context_within())))
    assert (reply.count(b"secret" * 9), reply.count(b"\xe7\xc2\x5e")) == (40_000, 0)
    assert listed(read(reply, "a")) == listed(text)


def test_dtypes_may_have_a_zone():
    given = dtypes_in("a:b:datetime64[us, Europe/Paris],c:datetime64[s,UTC+01:00],d:int8")
    dtypes = Choices(dtypes=given | {"e": pd.DatetimeTZDtype("ms", "UTC")}).dtypes
    zones = {name: dtype.metadata and dtype.metadata["zone"] for name, dtype in dtypes.items()}
    assert zones == {"a:b": "Europe/Paris", "c": "+01:00", "d": None, "e": "UTC"}
    with refused("invalid_attribute", "unknown time zone 'Europe/Pariss'"):
        Choices(dtypes={"a": "datetime64[us, Europe/Pariss]"})


def test_a_table_gives_what_it_took_and_takes_that_back(either):
    data = GIVEN | {"n": [1, 2, 3]}
    info = either.tables.put("typed", data, key="n")
    got = either.tables.download("typed")
    want = WANTED | {"tags": ("string", [["a", None], [], []]), "n": ("int64", data["n"])}
    assert {name: typed_list(as_value(value)) for name, value in got.items()} == want
    assert (type(got["count"]), type(got["n"])) == (np.ma.MaskedArray, np.ndarray)
    either.tables.upsert("typed", got)
    assert repr(either.tables.download("typed")) == repr(got)
    assert either.tables.put("typed", got).columns == info.columns
    either.tables.delete("typed")
