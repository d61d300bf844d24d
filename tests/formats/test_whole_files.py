"""Every reader accounts for all of its bytes, and sizes up metadata before parsing it."""

import gzip
import json
import struct
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

from support.checks import arrow_bytes, assert_problem, assert_same, npy_bytes, npz_bytes, refused
from support.files import contents, context_within, parquet_bytes, read
from tensorwire import Ragged
from tensorwire_service import formats
from tensorwire_service.formats import arrow_layout, parquet
from tensorwire_service.formats.contents import join
from tensorwire_service.formats.inflating import inflated
from tensorwire_service.resources.budget import Budget
from tensorwire_service.resources.time_slice import Reschedule, SchedulingClass, TimeSlice


def tensor_message(x):
    sink = pa.BufferOutputStream()
    pa.ipc.write_tensor(pa.Tensor.from_numpy(x), sink)
    return sink.getvalue().to_pybytes()


WRITERS = {
    "json": lambda x: json.dumps({"x": x.tolist()}).encode(),
    "npy": npy_bytes,
    "npz": lambda x: npz_bytes(x=x),
    "safetensors": lambda x: safetensors.numpy.save({"x": x}),
    "stream": lambda x: arrow_bytes({"x": x}),
    "stream without a marker": lambda x: arrow_bytes({"x": x})[:-8],
    "feather": lambda x: arrow_bytes({"x": x}, pa.ipc.new_file),
    "tensor": tensor_message,
    "parquet": lambda x: parquet_bytes({"x": x}, write_page_index=True),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_nothing_may_follow_a_file(write):
    x = np.array([1, 2, 3])
    assert_same(read(write(x)), x)
    for more in (write(10 * x), write(x[:0]), write(np.arange(999)), b"\n" + write(x), b"more"):
        with refused("unreadable_body"):
            read(write(x) + more)


def test_a_long_json_text_is_checked_to_its_end(http):
    numbers = json.dumps(list(range(60_000)))
    with refused("unreadable_body"):
        read(f"{numbers} {numbers}".encode())
    body = f'{{"x": [1], "y": {numbers[:-1]},]}}'
    reply = http.put("/v1/tables/unchecked?columns=x", content=body)
    assert_problem(reply, 400, "unreadable_body", "invalid JSON")


def test_every_member_of_a_compressed_body_is_read():
    pieces = [b"a", bytes(1 << 20), b"", np.random.default_rng(0).bytes(70_000), bytes(3 << 20)]
    for compress in (gzip.compress, zlib.compress):
        body = b"".join(map(compress, pieces))
        assert inflated(memoryview(body), 1 << 30, context_within()) == b"".join(pieces)
        for damaged in (body + b"more", body[:-1], body + body[:5]):
            with refused("unreadable_body"):
                inflated(memoryview(damaged), 1 << 30, context_within())


def test_a_gzip_member_for_each_batch(http):
    stream = arrow_bytes({"x": [1, 2, 3, 10, 20, 30]}, rows=3)
    cut = len(arrow_bytes({"x": [1, 2, 3]})) - 8
    body = gzip.compress(stream[:cut]) + gzip.compress(stream[cut:])
    headers = {"content-encoding": "gzip", "accept": "application/json"}
    [total] = http.post("/v1/ops/sum", content=body, headers=headers).json().values()
    assert total["data"] == [66]


def test_nothing_may_follow_a_multipart_body(http):
    body = b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n[2, 1]\r\n--b--\r\n'
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert http.post("/v1/ops/sort", content=body, headers=headers).is_success
    reply = http.post("/v1/ops/sort", content=2 * body, headers=headers)
    assert_problem(reply, 400, "unreadable_body", "follow")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1,2\n3,4\n", "CSV"),
        ("1\r\n2\r\n", "CSV"),
        ("0.5 1.5\n2.5 3.5\n", "CSV"),
        ('"id","score"\n1,0.5', "CSV"),
        ("\ufeffid;score\r\n1;0,5", "CSV"),
        ('{"x": 1}\n{"x": 2}\n', "JSON Lines"),
        ("[1]\r\n" * 60_000, "JSON Lines"),
        ("2 3\nthe 0.1 0.2 0.3\n", "word2vec"),
        ("the 0.1 -0.2 0.3\n", "word2vec"),
    ],
    ids=range(9),
)
def test_tables_in_text_are_named(text, kind):
    with pytest.raises(ValueError, match=f"{kind}.*npy, npz.*Parquet.*convert it"):
        read(text.encode())


def test_a_name_that_is_too_long_for_npz():
    with refused("not_acceptable", "too long"):
        formats.write(formats.NPZ, {"n" * 70_000: np.zeros(1)}, Budget())


def test_an_npz_directory_is_refused_before_it_is_parsed(monkeypatch):
    file = npz_bytes(x=np.zeros(1))
    start, count = file.rindex(b"PK\x01\x02"), 100_000
    directory = file[start:-22] * count
    end = struct.pack("<4s8xIIH", b"PK\x05\x06", len(directory), start, 0)
    monkeypatch.setattr(zipfile, "ZipInfo", None)
    with refused("limit_exceeded", "16,384 members"):
        contents(file[:start] + directory + end)


def test_a_safetensors_header_of_empty_lists():
    header = b'{"x":[%b[]]}' % (b"[]," * 300_000)
    with refused("limit_exceeded", "65,536 tensors"):
        contents(struct.pack("<Q", len(header)) + header)


def test_a_parquet_footer_is_refused_before_it_is_parsed(monkeypatch):
    def file(footer):
        return b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"

    many_groups = parquet_bytes({"x": np.arange(1000)}, row_group_size=1)
    assert len(read(many_groups, limit=8 << 20)) == 1000
    monkeypatch.setattr(parquet.pq, "ParquetFile", None)
    # A version, a schema of one field, no rows, and a row group of 16,384 chunks of 3 bytes.
    chunks = b"\x15\x02\x19\x1c\x48\x01r\0\x16\0\x19\x1c\x19\xfc\x80\x80\x01" + b"\x26\0\0" * 16_384
    # A group whose name has 16,384 letters, which each of its 127 leaves repeats.
    paths = b"\x15\x02\x19\xfc\x80\x01\x48\x80\x80\x01" + b"g" * 16_384 + b"\x15\xfe\x01\0"
    for data in (many_groups, file(chunks + b"\0\0"), file(paths + b"\x48\x01a\0" * 127 + b"\0")):
        with refused("limit_exceeded", "Parquet", "max_request_bytes"):
            contents(data, context_within(3 << 19))


def test_an_arrow_schema_and_its_batches_are_counted(monkeypatch):
    wide = arrow_bytes({f"c{i}": [1] for i in range(1000)})
    with refused("limit_exceeded", "Arrow schema", "max_request_bytes"):
        contents(wide, context_within(1 << 20))
    for data in (wide, arrow_bytes({"x": np.arange(500)}, rows=1)):
        with pytest.raises(Reschedule):
            contents(data, context_within(time_slice=TimeSlice(SchedulingClass.INLINE)))
    monkeypatch.setattr(arrow_layout, "MAX_BATCHES", 3)
    for new in (pa.ipc.new_stream, pa.ipc.new_file):
        with refused("limit_exceeded", "3 batches"):
            contents(arrow_bytes({"x": np.arange(4)}, new, rows=1))


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_wide_table_is_not_opened_for_each_column(compression, monkeypatch):
    columns = {f"c{i}": np.arange(4) + i for i in range(300)}
    tags = pa.array(list("abab")).dictionary_encode()
    data = arrow_bytes({**columns, "c150": tags}, rows=2, compression=compression)
    opened, open_stream = [], pa.ipc.open_stream
    monkeypatch.setattr(
        pa.ipc, "open_stream", lambda *a, **k: opened.append(1) or open_stream(*a, **k)
    )
    table, ctx = contents(data), context_within()
    columns["c150"] = np.array(list("abab"), "T")
    assert_same({name: table.entries[name].read(ctx.budget) for name in table.usable()}, columns)
    assert len(opened) <= 10


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_comes_in_pieces(save):
    x = (np.arange(18 << 20, dtype=np.uint32) % 251).astype(np.uint8).reshape(-1, 3)
    rows = Ragged(x, np.r_[0, 0, np.arange(5, len(x), 100_003), len(x), len(x)])
    arrays = {"x": np.asfortranarray(x), "rows.values": x, "rows.offsets": rows.offsets}
    ctx = context_within(14 << 20)
    entries, held = contents(npz_bytes(save, **arrays), ctx).entries, ctx.budget.held
    for name, want in (("x", x), ("rows", rows)):
        pieces = []
        for piece in entries[name].pieces(ctx.budget):
            pieces.append(piece)
            ctx.budget.release_to(held)
        assert_same(join(pieces, Budget()), want)


def test_a_stored_member_is_checked_against_its_sum():
    data = bytearray(npz_bytes(x=np.zeros(1 << 20)))
    data[1 << 22] = 1
    with refused("unreadable_body", "CRC"):
        list(contents(data).entries["x"].pieces(Budget()))


def test_text_that_resembles_parquet_metadata():
    columns = {"note": ["ARROW:schema", "ARROW:schema"], "magic": ["PAR1PAR1", "PAR1"], "x": [1, 2]}
    assert read(parquet_bytes(columns, compression="none", write_page_index=True)).tolist() == [
        1,
        2,
    ]
