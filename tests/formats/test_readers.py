import io
import json
import struct
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from support.checks import arrow_bytes, assert_same, npy_bytes, npz_bytes, refused
from support.files import contents, parquet_bytes, read
from tensorwire import Ragged


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("[1, 2]", np.array([1, 2])),
        ("[1, 2.0]", np.array([1.0, 2.0])),
        ("[true, false]", np.array([True, False])),
        ("[]", np.array([], np.int64)),
        ("[[], []]", np.empty((2, 0), np.int64)),
        ("7", np.array(7)),
        ('["9007199254740993", -1]', np.array([2**53 + 1, -1])),
        ('["NaN", NaN, "-Infinity", 1]', np.array([np.nan, np.nan, -np.inf, 1])),
        ('{"dtype": "uint64", "data": ["18446744073709551615"]}', np.array([2**64 - 1], np.uint64)),
        (
            '{"x": {"dtype": "int8", "shape": [1, 2], "data": [1.0, 2]}}',
            np.array([[1, 2]], np.int8),
        ),
        ('{"x": [[[1, 2]], []]}', Ragged([[1, 2]], [0, 1, 1])),
        ('{"x": {"rows": [[1], [2]], "dtype": "uint8"}}', Ragged(np.uint8([1, 2]), [0, 1, 2])),
        ('{"values": [1.5], "offsets": [0, 0, 1]}', Ragged([1.5], [0, 0, 1])),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json(text, want, encoding):
    assert_same(read(f"\r\n{text}\r\n".encode(encoding)), want, "value")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "it is null"),
        ([[[1], None]], "only a row may be null"),
        ({"values": [1], "offsets": [0, None]}, "not text or nulls"),
        ([1, "1.5"], "the string '1.5'"),
        ([1, True], "mixed"),
        ([2**63], "int64 cannot hold 9223372036854775808"),
        ([[1], 2], "lists and numbers are mixed"),
        ([1, [2]], "entry 1 is a list"),
        ([[[1], [2, 3]]], "only axis 1 may be ragged"),
        ({"dtype": "int32", "data": [1, 1.9]}, "int32 cannot hold 1.9 (entry 1)"),
        ({"dtype": "float16", "data": [1e9]}, "float16 cannot hold"),
        ({"dtype": "complex64", "data": []}, "dtype 'complex64'"),
        ({"shape": [2, 2], "data": [1]}, "has 4 entries, but data has 1"),
        ({"shape": [-1], "data": [1]}, "shape [-1]"),
        ({"shape": [2, 1], "data": [[1, 2]]}, "nested as (1, 2)"),
        ({"value": [1]}, "keys value"),
        ({"values": [1, 2], "offsets": [0, 2, 1, 2]}, "fall from 2 to 1 at row 1"),
        ({"values": [1, 2], "offsets": [1, 2]}, "start at 0"),
        ({"values": [1, 2], "offsets": [0, 3]}, "end at 3"),
        ({"values": [1, 2], "offsets": [0, 0.5, 2]}, "0.5 is not a whole number"),
    ],
)
def test_json_that_would_lose_something_is_refused(value, words):
    with refused("invalid_input", words):
        read(json.dumps({"x": value}).encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [(b'{"x": [1,]}', "line 1"), (b'{"x": 1, "x": 2}', "x twice"), (b"[" * 100_000, "too deeply")],
    ids=["comma", "repeat", "deep"],
)
def test_malformed_json(text, words):
    with refused("unreadable_body", words):
        read(text)


def test_npy_headers_that_lie():
    good = npy_bytes(np.zeros((2, 3), np.float32))
    with refused("unreadable_body", "400,000,000,000 bytes", "24 follow"):
        read(good.replace(b"(2, 3), }" + b" " * 10, b"(1000000, 100000),}"))
    with refused("invalid_input", "shape (-2, -3)"):
        read(good.replace(b"(2, 3), }  ", b"(-2, -3), }"))
    for array, words in ((np.array(["a"]), "strings"), (np.zeros(1, complex), "complex")):
        with refused("invalid_input", words):
            read(npy_bytes(array))


def test_npz():
    x = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    keys = {"x.values": x, "x.offsets": np.uint8([0, 0, 2]), "names": np.array([{}])}
    data = npz_bytes(np.savez_compressed, **keys)
    assert_same(read(data), Ragged(x, [0, 0, 2]))
    assert contents(data).usable() == ["x"]
    with refused("invalid_input", "pickle"):
        read(data, "names")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", npy_bytes(x))
    with refused("invalid_input", "not deflate"):
        read(file.getvalue())


def test_safetensors_that_lie():
    def file(*spans):
        entries = {
            f"t{i}": {"dtype": "I8", "shape": [4], "data_offsets": s} for i, s in enumerate(spans)
        }
        header = json.dumps(entries).encode()
        return struct.pack("<Q", len(header)) + header + bytes(4)

    for spans, words in (
        ([[0, 9]], "outside"),
        ([[0, 3]], "does not match"),
        ([[0, 4]] * 2, "overlap"),
    ):
        with refused("unreadable_body", words):
            contents(file(*spans))


ZEROS = np.zeros(1 << 21)


@pytest.mark.parametrize(
    "make",
    [
        lambda: npz_bytes(np.savez_compressed, x=ZEROS),
        lambda: arrow_bytes({"x": ZEROS}, compression="zstd"),
        lambda: arrow_bytes({"x": ZEROS}, pa.ipc.new_file, 1 << 16, compression="lz4"),
        lambda: arrow_bytes({"x": pa.DictionaryArray.from_arrays([0], ZEROS)}, compression="zstd"),
        lambda: arrow_bytes(
            {"x": pa.ListViewArray.from_arrays([0] * 2048, [1024] * 2048, ZEROS[:1024])}
        ),
        lambda: parquet_bytes({"x": ZEROS}, compression="zstd"),
    ],
)
def test_what_inflates_past_the_budget_is_refused_before_it_is_inflated(make):
    data, pool, usual = (
        make(),
        pa.proxy_memory_pool(pa.system_memory_pool()),
        pa.default_memory_pool(),
    )
    pa.set_memory_pool(pool)
    try:
        with refused("limit_exceeded", "max_request_bytes"):
            read(data, limit=8 << 20)
    finally:
        pa.set_memory_pool(usual)
    assert pool.max_memory() < 1 << 20
    assert len(read(data))


def test_unused_columns_are_not_inflated_whatever_their_type():
    rows = 1 << 18
    columns = {
        "nothing": pa.nulls(rows),
        "view": pa.array(["long enough to need a buffer"] * rows, pa.string_view()),
        "record": pa.array([{"a": 1, "b": [2.0]}] * rows),
        "tag": pa.array(["a"] * rows).dictionary_encode(),
        "x": np.ones(rows, np.int8),
        "wide": np.zeros(rows),
    }
    for data in (arrow_bytes(columns, compression="zstd"), parquet_bytes(columns)):
        assert contents(data).usable() == ["view", "tag", "x", "wide"]
        assert_same(read(data, limit=6 * rows), columns["x"])
        assert_same(read(data, "record.a"), np.ones(rows, int))


def test_corrupt_offsets_in_the_middle():
    data = arrow_bytes({"x": [[1], [2], [3]]})
    with refused("unreadable_body", "Offset"):
        read(data.replace(struct.pack("<4i", 0, 1, 2, 3), struct.pack("<4i", 0, 1 << 30, 2, 3)))


@pytest.mark.parametrize("rows", [None, 1])
@pytest.mark.parametrize(
    ("column", "want"),
    [
        (pa.array([[], [[1, 2]], []]), Ragged([[1, 2]], [0, 0, 1, 1])),
        (pa.array([[], []]), Ragged(np.empty(0), [0, 0, 0])),
        (
            pa.array([[0.5, None]], pa.list_(pa.float32())),
            Ragged(np.float32([0.5, np.nan]), [0, 2]),
        ),
        (pa.array([Decimal("0.3"), None, Decimal("123456.7")]), np.array([0.3, np.nan, 123456.7])),
        (pa.ListViewArray.from_arrays([2, 0], [1, 3], [1, 2, 3]), Ragged([3, 1, 2, 3], [0, 1, 4])),
        (pa.array([[True], [False, True]]), Ragged([True, False, True], [0, 1, 3])),
        (pa.array([], pa.list_(pa.int8(), 3)), np.empty((0, 3), np.int8)),
        (pa.array(np.float16([1.5])), np.float16([1.5])),
    ],
)
def test_arrow_columns(column, want, rows):
    assert_same(read(arrow_bytes({"x": column}, rows=rows)), want, "value")
    assert_same(read(parquet_bytes({"x": column}, row_group_size=rows)), want, "value")


@pytest.mark.parametrize("rows", [None, 1])
@pytest.mark.parametrize(
    ("column", "words"),
    [
        (
            pa.array([(0, 1, 0), None, (1, 0, 0)], pa.month_day_nano_interval()),
            "row 2 is an interval",
        ),
        ([[[1, 2]], None, [None, [3]]], "row 2 has an inner list"),
        ([[[1, 2]], [], [[3]]], "row 2 has an inner list"),
    ],
)
def test_an_arrow_refusal_names_the_row(column, words, rows):
    with refused("invalid_input", words):
        read(arrow_bytes({"x": column}, rows=rows))


def test_data_frames():
    vectors = np.arange(6, dtype=np.float32).reshape(3, 2)
    frame = pd.DataFrame({"x": list(vectors)}, index=pd.Index([7, 5, 9], name="item"))
    data = frame.to_parquet()
    assert contents(data).usable() == ["x"]
    assert_same(read(data), Ragged.from_rows(list(vectors)))
    assert read(data, "item").tolist() == [7, 5, 9]
    for save in (pl.DataFrame.write_parquet, pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream):
        file = io.BytesIO()
        save(pl.DataFrame({"name": ["a", "b", "c"], "x": vectors}), file, compression="zstd")
        assert_same(read(file.getvalue()), vectors)


@pytest.mark.parametrize(("data", "words"), [(b"\x80\x04.", "pickle"), (b"a,b\n1,2", "a,b")])
def test_other_formats_are_named(data, words):
    with refused("unsupported_format", words):
        read(data)


@pytest.mark.parametrize("name", ["x", "last"])
def test_a_damaged_column_chunk_is_an_error_and_no_abort(name):
    columns = {"x": [[1]] * 3, "last": [[1]] * 3} | {name: [[1], [], None]}
    data = parquet_bytes(columns)
    # In the footer, how many entries have each definition level: four i64, which become three.
    histogram = b"\x46\x02\x02\x00\x02"
    at = data.rindex(histogram)
    size = struct.unpack("<I", data[-8:-4])[0] - 1
    damaged = data[:at] + b"\x36" + data[at + 2 : -8] + struct.pack("<I", size) + b"PAR1"
    with refused("unreadable_body", "histogram"):
        read(damaged)
