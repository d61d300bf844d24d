"""What is written comes back bit for bit, in our readers and in each format's own library."""

import io
import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import safetensors.numpy
from hypothesis import assume, given
from hypothesis import strategies as st

from support.checks import DATA, assert_same, refused
from support.files import contents
from support.strategies import values
from tensorwire import Ragged
from tensorwire._core.dtypes import BFLOAT16
from tensorwire._core.formats.keys import flat_keys
from tensorwire_service import formats
from tensorwire_service.formats import ARROW_STREAM, JSON, NPY, NPZ, SAFETENSORS, WRITABLE
from tensorwire_service.resources.budget import Budget

outputs = st.lists(values(), max_size=3).map(lambda each: dict(zip("zab", each, strict=False)))
plain_outputs = outputs.filter(lambda each: all(v.dtype != BFLOAT16 for v in each.values()))


def written(format, named):
    return b"".join(formats.write(format, named, Budget()))


def read(data):
    return {name: entry.read(Budget()) for name, entry in contents(data).entries.items()}


@given(outputs)
def test_formats_that_hold_every_dtype(named):
    assert_same(read(written(SAFETENSORS, named)), named)
    text = written(JSON, named)
    assert list(json.loads(text, parse_constant=pytest.fail)) == list(named)
    assert_same(read(text), named, "value")


@given(plain_outputs)
def test_npz_and_safetensors_open_in_their_own_libraries(named):
    keyed = flat_keys(named)
    assert_same(read(written(NPZ, named)), named)
    assert_same(dict(np.load(io.BytesIO(written(NPZ, named)))), keyed)
    loaded = safetensors.numpy.load(written(SAFETENSORS, named))
    assert_same({key: loaded[key] for key in keyed}, keyed)
    for tensor in keyed.values():
        assert_same(np.load(io.BytesIO(written(NPY, {"out": tensor}))), tensor)


@given(plain_outputs)
def test_arrow_opens_in_pyarrow_and_polars(named):
    assume(named)
    data = written(ARROW_STREAM, named)
    assert_same(read(data), named)
    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)
    in_cells = table.schema.metadata == {b"tensorwire.layout": b"cell"}
    assert in_cells == (
        len({v.shape[:1] for v in named.values()}) > 1 or not min(v.ndim for v in named.values())
    )
    frame = pl.read_ipc_stream(data)
    for name, value in named.items():
        want = repr([value.tolist()] if in_cells else value.tolist())
        assert repr(table[name].to_pylist()) == want
        assert frame[name].len() == table.num_rows


@pytest.mark.parametrize(
    ("format", "suffix"),
    list(zip(WRITABLE[:5], ["json", "arrow", "npz", "npy", "safetensors"], strict=True)),
)
def test_golden_bytes(format, suffix):
    named = {"values": np.array([[1.5, np.nan], [-0.0, np.inf]], np.float32)}
    if format is not NPY:
        named |= {"ids": Ragged.from_rows([[2**53 + 1], []]), "mask": np.array([True, False])}
    assert written(format, named) == (DATA / f"golden/reply.{suffix}").read_bytes()


def test_a_format_refuses_what_it_cannot_hold():
    for format in (NPY, NPZ, ARROW_STREAM):
        with refused("not_acceptable", "bfloat16", "safetensors"):
            written(format, {"out": np.zeros(1, BFLOAT16)})
    with refused("not_acceptable", "is ragged"):
        written(NPY, {"out": Ragged([1], [0, 1])})
    with refused("not_acceptable", "clash"):
        written(NPZ, {"a": Ragged([1], [0, 1]), "a.values": np.zeros(1)})
