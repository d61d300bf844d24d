"""Text in every format and library, and within the limits."""

import io
import json
import struct
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.http as triton

from support.checks import arrow_bytes, assert_same, refused
from support.files import context_within, listed, parquet_bytes, read
from tensorwire import Pipeline, Ragged
from tensorwire._core.formats import arrow
from tensorwire._core.text import Dictionary, Text
from tensorwire_service import formats
from tensorwire_service.frontends.cli import main

ARROW, SAFETENSORS = formats.ARROW_STREAM.media_type, formats.SAFETENSORS.media_type
GIVEN = ["b-17", "", "a\0", "é" * 20, "b-17", "7"]
WANTED = np.array(GIVEN, "T")
TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]


def echo(*names):
    p = Pipeline()
    p.output(**{name: p.input(name) for name in names})
    return p


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_arrow_and_parquet(kind):
    column = pa.array(["cut off", *GIVEN], kind)[1:]
    lists = pa.ListArray.from_arrays([0, 0, 4, 6], column)
    for save in (lambda x: arrow_bytes(x, rows=2), lambda x: parquet_bytes(x, row_group_size=4)):
        assert_same(read(save({"x": column})), WANTED)
        assert listed(read(save({"x": pa.array([*GIVEN, None], kind)}))) == [*GIVEN, None]
        assert_same(read(save({"x": lists})), Ragged(WANTED, [0, 0, 4, 6]))
        assert_same(read(save({"x": column[:0]})), WANTED[:0])
        assert_same(read(save({"x": column[1:2]})), WANTED[1:2])


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_encodings(encoding):
    data = parquet_bytes({"x": GIVEN}, use_dictionary=False, column_encoding=encoding)
    assert_same(read(data), WANTED)


def test_what_the_sdk_takes(either):
    for given in (
        GIVEN,
        WANTED,
        np.array(GIVEN, object),
        np.array(GIVEN, np.dtypes.StringDType(na_object=None)),
        pd.Series(GIVEN),
        pd.Series(GIVEN, dtype=object),
        pd.Series(GIVEN, dtype="string[python]"),
        pd.Series(GIVEN, dtype="category"),
        pl.Series(GIVEN),
        pl.Series(GIVEN, dtype=pl.Categorical),
        pa.chunked_array([GIVEN[:2], GIVEN[2:]]),
    ):
        got = either.reshape(given, shape=[-1])
        assert type(got) is np.ndarray
        assert_same(got, WANTED)
    for digits in (np.array(["1", "2"]), pd.Series(["1", "2"]), pl.Series(["1", "2"])):
        assert_same(either.reshape(digits, shape=[-1]), np.array(["1", "2"], "T"))
    tags = [["a", "7"], [], ["7"]]
    arrays = [np.array(row, object) for row in tags]
    for given in (tags, arrays, pd.Series(tags), pl.Series(tags), Ragged.from_rows(tags)):
        assert either.sequence_reverse(given).tolist() == [["7", "a"], [], ["7"]]
    assert Ragged.from_arrow(Ragged.from_rows(tags).to_arrow()).tolist() == tags
    for broken in (["\ud800"], np.array(["\ud800"]), np.array(["\ud800"], object), "\ud800"):
        with refused("invalid_input", "surrogate"):
            either.reshape(broken, shape=[-1])


def test_a_null_is_not_the_empty_string(either):
    gap = ["a", None]
    for given in (
        np.array(gap, object),
        np.array(gap, np.dtypes.StringDType(na_object=None)),
        pd.Series(["a", np.nan], dtype=object),
        pd.Series(gap, dtype="category"),
        pl.Series(gap),
        pa.DictionaryArray.from_arrays([0, 1], gap),
    ):
        assert either.equal(given, "").tolist() == [False, None]


@pytest.mark.parametrize("shape", [(), (0,), (6,), (2, 3), (2, 0), (1, 3, 2)])
def test_any_value_beside_text_comes_back(remote, shape):
    inputs = {
        "a": np.resize(WANTED, shape),
        "b": np.ones(shape, ml_dtypes.bfloat16),
        "c": np.ones(shape, bool),
    }
    assert_same(got := remote.run(echo(*inputs), **inputs), inputs)
    assert got["b"].flags.writeable
    inputs |= {"d": Ragged(WANTED.reshape(3, 2), [0, 0, 3]), "e": np.float16(2)[...]}
    assert_same(remote.run(echo(*inputs), **inputs), inputs)


def test_json(http):
    def post(path, body, accept="*/*"):
        return http.post(f"/v1/ops/{path}", content=json.dumps(body), headers={"accept": accept})

    assert post("gather", {"x": ["007", "7", ""], "indices": [1, 2]}).json() == {
        "out": {"dtype": "string", "shape": [2], "data": ["7", ""]}
    }
    typed = {"dtype": "string", "rows": [["1"], ["2", "3"]]}
    assert post("sequence_last", typed).json()["out"]["data"] == ["1", "3"]
    halves = {"values": ["a", "b"], "offsets": [0, 2]}
    assert post("sequence_reverse", halves).json()["out"]["values"]["data"] == ["b", "a"]
    assert post('equal?y="7"', ["7", "x"]).json()["out"]["data"] == [True, False]
    assert "surrogate" in post("lengths", [["\ud800"]]).json()["detail"]
    assert "entry 1 is 2" in post("lengths", {"dtype": "string", "data": [["1", 2]]}).text
    reply = post("sequence_reverse", [[2**63 - 1, 1], [-2]], "application/json; int64=string")
    assert reply.json()["out"] == {
        "values": {"dtype": "int64", "shape": [3], "data": ["1", str(2**63 - 1), "-2"]},
        "offsets": [0, 2, 3],
    }
    for accept in (SAFETENSORS, "application/x-npz, application/x-npy"):
        refusal = post("reshape?shape=1", ["a"], accept)
        assert (refusal.status_code, refusal.json()["detail"][:11]) == (406, "out is text")
    binary = post("reshape?shape=2", ["a", ""], "application/octet-stream")
    assert pa.ipc.open_stream(binary.content).read_all().to_pydict() == {"out": ["a", ""]}


def test_a_column_of_text_is_not_taken_for_an_unnamed_input(http):
    data = parquet_bytes({"id": ["a", "b"], "score": [1, 2]})
    assert http.post("/v1/ops/sum", content=data, headers={"accept": "application/json"}).is_success


@pytest.mark.parametrize("binary", [True, False])
def test_v2(server, remote, binary):
    p = Pipeline()
    ids = p.reshape(p.input("ids"), shape=[-1])
    p.output(known=ids[p.isin(ids, ["é", "7", ""])])
    remote.pipelines.put("known-words", p)
    given = triton.InferInput("ids", [2, 2], "BYTES")
    given.set_data_from_numpy(np.array([["é", "x"], ["7", ""]], object), binary)
    wanted = triton.InferRequestedOutput("known", binary_data=binary)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        metadata = client.get_model_metadata("known-words")
        got = client.infer("known-words", [given], outputs=[wanted]).as_numpy("known")
    remote.pipelines.delete("known-words")
    assert [each["datatype"] for each in metadata["inputs"] + metadata["outputs"]] == ["BYTES"] * 2
    assert [each.decode() if binary else each for each in got] == ["é", "7", ""]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\1\0\0\0\xff", "UTF-8"),
        (b"\2\0\0\0a", "length"),
        (b"\0\0\0\0a", "length"),
        (b"", "length"),
    ],
)
def test_v2_bytes_that_are_no_text(http, data, words):
    size = {"binary_data_size": len(data)}
    tensor = {"name": "x", "datatype": "BYTES", "shape": [1, 1], "parameters": size}
    head = json.dumps({"inputs": [tensor]}).encode()
    length = {"inference-header-content-length": str(len(head))}
    reply = http.post("/v2/models/lengths/infer", content=head + data, headers=length)
    assert reply.is_client_error
    assert words in reply.json()["error"]


def test_the_command(tmp_path, capsys):
    p = Pipeline()
    p.output(ids=p.input("id")[p.input("kind") == p.param("wanted")])
    (plan := tmp_path / "plan.json").write_text(json.dumps(p.to_dict()))
    (data := tmp_path / "items.parquet").write_bytes(
        parquet_bytes({"id": ["a", "b"], "kind": ["1.5", "1.50"]})
    )
    command = ["run", str(plan), str(data), "wanted=1.50", "--data-dir", str(tmp_path / "data")]
    main(command)
    assert capsys.readouterr().out == "ids: string (1,)\n['b']\n"
    main([*command, "-o", str(tmp_path / "out.parquet")])
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"ids": ["b"]}


def test_an_entry_has_a_limit(remote, http):
    longest = "é" * (32 << 10)
    assert remote.lengths([[longest]]).tolist() == [1]
    with refused("limit_exceeded", "65,537 bytes", "max_text_bytes"):
        remote.lengths([[longest + "a"]])
    assert "max_text_bytes" in http.post("/v1/ops/lengths", json=[[longest + "a"]]).text


def test_bad_utf8_is_refused():
    with refused("unreadable_body", "UTF"):
        read(arrow_bytes({"x": ["abcd"]}).replace(b"abcd", b"a\xffcd"))


def test_a_long_string_that_repeats_is_not_decoded_past_the_limit(remote, http):
    long, repeats = "x" * 60_000, np.zeros(1_000_000, np.int32)
    with refused("limit_exceeded", "60,000,000,000 bytes", "max_request_bytes"):
        remote.gather([long], repeats)
    body = b"".join(arrow.write({"x": np.array([long], "T"), "indices": repeats}))
    reply = http.post("/v1/ops/gather", content=body, headers={"accept": "application/json"})
    assert "max_json_bytes" in reply.text
    p = Pipeline()
    many = p.input("x")[p.input("repeats")]
    p.output(same=p.sum(many == many[::-1]), known=p.sum(p.isin(many, many)))
    assert list(remote.run(p, x=[long], repeats=repeats).values()) == [len(repeats)] * 2


def test_small_files_that_decode_to_much_text():
    long, rows = "x" * 60_000, 100_000
    coded = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [long])
    file = io.BytesIO()
    pq.write_table(pa.table({"x": coded}), file, store_schema=False)
    for data in (arrow_bytes({"x": coded}, rows=1000), file.getvalue()):
        assert read(data, limit=4 << 20).shape == (rows,)
    view = pa.py_buffer(struct.pack("<i4sii", len(long), b"xxxx", 0, 0) * rows)
    views = pa.Array.from_buffers(pa.string_view(), rows, [None, view, pa.py_buffer(long.encode())])
    starts, sizes = np.zeros(rows, np.int32), np.ones(rows, np.int32)
    lists = pa.ListViewArray.from_arrays(starts, sizes, [long, *[""] * rows])
    for column in (views, lists):
        with refused("limit_exceeded", "max_request_bytes"):
            read(arrow_bytes({"x": column}), limit=64 << 20)


@pytest.mark.parametrize("format", [formats.JSON, formats.ARROW_STREAM])
def test_a_reply_touches_only_the_strings_that_it_uses(format):
    words = Dictionary(np.arange(4_000_001), np.full(4_000_000, ord("a"), np.uint8))
    ctx = context_within(10_000)
    formats.write(format, {"x": Text.scalar("a")}, ctx.budget)  # Loads pyarrow's modules.
    tracemalloc.start()
    try:
        chunks = formats.write(format, {"x": Text(np.int32([7, 3_000_000]), words)}, ctx.budget)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
    assert_same(read(b"".join(chunks)), np.array(["a", "a"], "T"))
