"""An integer is exact or refused, whatever it comes in."""

from array import array
from collections import deque, namedtuple
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from support.checks import arrow_bytes, assert_problem, assert_same, refused
from support.files import parquet_bytes, read
from tensorwire import Ragged
from tensorwire._core.values import as_value

BIG = 2**53 + 1
IDS = np.array([BIG, 5])
GAPS = pd.SparseDtype("int64", np.nan)
Pair = namedtuple("Pair", "a b")


class WithArray:
    def __array__(self, dtype=None, copy=None):
        return IDS


class WithDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


@pytest.mark.parametrize(
    "source",
    [
        deque([BIG, 5]),
        Pair(BIG, 5),
        array("q", [BIG, 5]),
        [str(BIG), 5],
        [np.int64(BIG), 5],
        [Decimal(BIG), Decimal(5)],
        pd.Series(IDS, index=["a", "b"]),
        pd.Series(IDS, dtype="Int64"),
        pd.Series(IDS, dtype="int64[pyarrow]"),
        pd.Series(IDS, dtype="category"),
        pd.Series(IDS, dtype="Sparse[int64]"),
        pd.Series([BIG, 5], dtype=object),
        pd.Series(IDS).array,
        pd.Index(IDS),
        pl.Series(IDS),
        pl.Series(IDS).cast(pl.Decimal(38, 0)),
        pa.chunked_array([[BIG], [5]]),
        WithArray(),
        WithDLPack(IDS),
    ],
    ids=lambda source: type(source).__name__,
)
def test_these_are_exact(source):
    assert_same(as_value(source), IDS)
    assert_same(Ragged(source, [0, 2]).values, IDS)
    assert_same(Ragged.from_rows([source, np.int8([1])]).values, np.array([BIG, 5, 1]))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ([BIG, 5.0], str(BIG)),
        ([[0.5], [2, -BIG]], str(BIG)),
        ([str(BIG), 0.5], str(BIG)),
        (deque([BIG, 0.5]), str(BIG)),
        (Pair(BIG, 0.5), str(BIG)),
        ([np.float32(1), BIG], str(BIG)),
        ([np.int64([2**63 - 1]), np.uint64([1])], "int64 and uint64"),
        ([IDS, np.float32([1, 2])], "float32 and int64"),
        (pd.arrays.SparseArray(np.array([BIG, np.nan], object), dtype=GAPS), "fillna"),
        (pd.DataFrame({"id": IDS, "score": [0.5, 1]}), str(BIG)),
        (pl.DataFrame({"id": IDS, "score": [0.5, 1]}), str(BIG)),
        (pa.table({"id": IDS, "score": [0.5, 1]}), str(BIG)),
        (["007", 7], "'007'"),
        (["-0", 1], "'-0'"),
        (np.array(["1", 2], object), "text"),
        (pd.DataFrame({"id": ["1", "2"], "score": [0.5, 1]}), "text"),
        ([1, np.datetime64(1, "ns")], "not a time"),
        ({1, 2}, "this set"),
        (pl.LazyFrame({"a": [1]}), "collect()"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_these_are_refused(source, words):
    with refused("invalid_input", words):
        as_value(source)
    with refused("invalid_input"):
        Ragged(source, [0, 2])


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch comes with the extra bench")


def test_a_torch_tensor_is_exact_or_refused(torch):
    test_these_are_exact(torch.tensor(IDS))
    test_these_are_refused(torch.eye(2).to_sparse(), "to_dense()")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_that_keeps_its_numbers_elsewhere_is_refused(torch):
    masked = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    for source in (masked, [masked]):
        with refused("invalid_input", "MaskedTensor", "to_tensor"):
            as_value(source)
    with refused("invalid_input", "WithDLPack", "no data"):
        as_value(WithDLPack(masked))
    assert_same(as_value(torch.nn.Parameter(torch.ones(2))), np.ones(2, np.float32))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_is_a_matrix_where_that_loses_nothing(frame):
    got = as_value(frame({"a": [2**53, 2], "b": [0.5, 1.0]}))
    assert_same(got, np.array([[2**53, 0.5], [2, 1]]))


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("[9007199254740993.0]", np.array([BIG])),
        ('{"dtype": "int64", "data": [9.007199254740993e15, 5.0]}', IDS),
        ('{"dtype": "int64", "data": ["007"]}', np.array([7])),
        ("[1.2345678901234567e18, 1e+300, 4]", np.array([1.2345678901234567e18, 1e300, 4])),
        ("[100000000000000000000, 0.5]", np.array([1e20, 0.5])),
    ],
)
def test_json_numbers(text, want):
    assert_same(read(text.encode()), want)


def test_ids_beside_a_float_find_no_other_key(http):
    keys = [2**53, BIG, 5]
    for reply in (
        http.post("/v1/ops/lookup", json={"keys": keys, "ids": [BIG, 5.0]}),
        http.post(f"/v1/ops/lookup?ids=[{BIG},5.0]", json={"keys": keys}),
    ):
        assert_problem(reply, 422, "invalid_input", str(BIG))


def decimals(numbers, scale=0):
    return pa.array([n if n is None else Decimal(n) for n in numbers], pa.decimal128(38, scale))


@pytest.mark.parametrize("rows", [None, 1])
def test_decimals(rows):
    def both(column):
        return arrow_bytes({"x": column}, rows=rows), parquet_bytes(
            {"x": column}, row_group_size=rows
        )

    ids = [5, 1234567890123456789, -1234567890123456790]
    for column, want in (
        (decimals(ids), np.array(ids)),
        (decimals(ids, 2), np.array(ids)),
        (pa.ListArray.from_arrays([0, 1, 3], decimals(ids)), Ragged(ids, [0, 1, 3])),
        (decimals([BIG, None]), np.ma.MaskedArray([BIG, 0], [False, True])),
        (decimals([5, None]), np.array([5, np.nan])),
        (decimals([2**70, "0.5"], 1), np.array([2.0**70, 0.5])),
    ):
        for data in both(column):
            assert_same(read(data), want, "value")
    for others in (["0.5"], [2**63]):
        for data in both(decimals([*others, BIG], 1)):
            with refused("invalid_input", f"row 1 has the whole decimal {BIG}"):
                read(data)


def test_a_decimal_with_an_absurd_scale():
    with refused("invalid_input", "scale"):
        read(arrow_bytes({"x": pa.nulls(1, pa.decimal128(38, -(10**9)))}))
