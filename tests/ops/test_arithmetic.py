import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_same, refused
from support.strategies import axes, dtypes, raggeds, shapes, sizes, tensors, values
from tensorwire import Ragged
from tensorwire._core.dtypes import BFLOAT16, DTYPES

operations = st.sampled_from(["add", "subtract", "multiply", "true_divide"])
numpy_dtypes = dtypes.filter(lambda dtype: dtype != BFLOAT16)


def by_numpy(name, x, y):
    assume(name != "subtract" or np.result_type(x, y).kind != "b")
    with np.errstate(all="ignore"):
        return np.asarray(getattr(np, name)(x, y))


def narrowed(data, shape):
    return tuple(data.draw(st.sampled_from([n, n, 1])) for n in shape)


@given(operations, shapes(), numpy_dtypes, numpy_dtypes, st.data())
def test_broadcasting_and_result_dtypes(tw, name, shape, left, right, data):
    x = data.draw(tensors(narrowed(data, shape), left))
    y = data.draw(tensors(narrowed(data, shape[data.draw(st.integers(0, 2)) :]), right))
    want = by_numpy(name, x, y)
    assert_same(getattr(tw, name)(x, y), want, "value")


@given(operations, numpy_dtypes, st.sampled_from([2, 2.5, True, 0, 1e9]), st.data())
def test_python_numbers_are_weak(tw, name, dtype, number, data):
    x = data.draw(tensors(dtype=dtype))
    for operands in ((x, number), (number, x)):
        want = by_numpy(name, *operands)
        assert_same(getattr(tw, name)(*operands), want, "value")


@given(
    operations, numpy_dtypes, numpy_dtypes, st.sampled_from(["ragged", "rows", "all"]), st.data()
)
def test_ragged_operands(tw, name, left, right, kind, data):
    x = data.draw(raggeds(dtype=left))
    element = narrowed(data, x.shape[2:])
    if kind == "ragged":
        y = others = data.draw(raggeds(element, right, lengths=x.lengths.tolist()))
    elif kind == "rows":
        y = others = data.draw(tensors((len(x), 1, *element), right))
    else:
        y = data.draw(tensors(element, right))
        others = [y] * len(x)
    dtype = by_numpy(name, np.ones(1, left), np.ones(1, right)).dtype
    pairs = list(zip(x, others, strict=True))
    forward, back = (
        [by_numpy(name, a, b) for a, b in pairs],
        [by_numpy(name, b, a) for a, b in pairs],
    )
    assert_same(getattr(tw, name)(x, y), reference.joined(forward, dtype, x.shape[2:]), "value")
    assert_same(getattr(tw, name)(y, x), reference.joined(back, dtype, x.shape[2:]), "value")


@pytest.mark.parametrize(
    ("other", "result"),
    [
        ("bfloat16", "bfloat16"),
        ("float16", "float32"),
        ("int8", "bfloat16"),
        ("bool", "bfloat16"),
        ("int16", "float32"),
        ("int64", "float64"),
    ],
)
def test_bfloat16_promotes_as_float16_does(either, other, result):
    x, y = np.array([1.5, -2], BFLOAT16), np.ones(2, DTYPES[other])
    assert_same(either.add(x, y), np.array([2.5, -1], DTYPES[result]))
    assert_same(either.true_divide(x, 2.0), np.array([0.75, -1], BFLOAT16))


def test_what_does_not_broadcast(local):
    with refused("invalid_input", "x, int64 (2,), and y, int64 (3,), do not broadcast"):
        local.add([1, 2], [1, 2, 3])
    with refused("invalid_input", "row 0 has length 2 against 1"):
        local.add([[1, 2], [3]], [[1], [2, 3]])
    with refused("invalid_input", "same rank", "expand_dims"):
        local.multiply([[[1, 2], [3, 4]], [[5, 6]]], [[1, 2], [3]])
    with refused("invalid_input", "1 on the ragged axis"):
        local.add([[1, 2], [3]], [10, 20])
    with refused("invalid_input", "uint8 cannot hold y", "300"):
        local.add(np.ones(1, np.uint8), 300)
    with refused("invalid_input", "boolean"):
        local.subtract([True], [False])


@pytest.mark.parametrize("name", ["sum", "mean"])
@given(x=values(tame=True), keepdims=st.booleans(), data=st.data())
def test_sum_and_mean(tw, name, x, keepdims, data):
    axis = data.draw(axes(x) | st.none()) if x.ndim else None
    want = reference.reduced(lambda t, a: reference.total(name, t, a), x, axis, keepdims)
    assert_same(getattr(tw, name)(x, axis=axis, keepdims=keepdims), want, "value")


def test_sums_lose_no_more_than_one_rounding(local):
    assert local.sum(np.ones(70_000, BFLOAT16)) == np.array(70_000, BFLOAT16)
    assert local.mean(np.full((100_000, 2), 60_000, np.float16), axis=0).tolist() == [60_000] * 2
    tenths = np.full((1 << 20, 2), 0.1, np.float32)
    assert_same(local.sum(tenths, axis=0), tenths[0] * (1 << 20))
    assert local.sum([2**62 + 1, 2**61]) == 2**62 + 2**61 + 1
    assert local.sum(np.array([2**63, 1], np.uint64)) == 2**63 + 1
    assert local.mean([2**63 - 1] * 4) == 2.0**63
    assert np.isnan(local.sum([np.inf, -np.inf]))
    with refused("invalid_input", "row 1", "empty"):
        local.mean([[1], []], axis=1, fill=None)


def product(x, y):
    dtype = np.result_type(*(np.float16 if t.dtype == BFLOAT16 else t.dtype for t in (x, y)))
    if dtype.kind in "iu" and max(x.itemsize, y.itemsize) <= 2:
        return np.asarray(x.astype(f"{dtype.kind}8") @ y.astype(f"{dtype.kind}8"))
    if dtype.kind != "f":
        return np.asarray(x @ y)
    names = {x.dtype.name, y.dtype.name}
    if dtype == np.float16 and "bfloat16" in names:
        dtype = np.float32 if "float16" in names else BFLOAT16
    return np.asarray(x.astype(float) @ y.astype(float)).astype(dtype)


@given(shapes(0, 2), sizes, sizes, sizes, st.data())
def test_matmul(tw, batch, rows, depth, columns, data):
    left = data.draw(
        st.sampled_from([(depth,), (rows, depth), (*narrowed(data, batch), rows, depth)])
    )
    right = data.draw(st.sampled_from([(depth,), (depth, columns), (*batch, depth, columns)]))
    x, y = data.draw(tensors(left, tame=True)), data.draw(tensors(right, tame=True))
    assert_same(tw.matmul(x, y), product(x, y), "value")
    swapped = y.swapaxes(-1, -2) if y.ndim > 1 else y
    assert_same(tw.matmul(x, swapped, transpose_y=True), product(x, y), "value")


@given(raggeds((3,), tame=True), tensors((3, 2), tame=True))
def test_matmul_of_ragged(tw, x, y):
    want = Ragged(product(x.values, y), x.offsets)
    assert_same(tw.matmul(x, y), want, "value")
    assert_same(tw.matmul(x, Ragged.from_rows(list(y))), want, "value")


def test_a_ragged_value_of_one_length_serves_as_a_tensor(local):
    table = Ragged.from_rows([[1.0, 2.0], [3.0, 4.0]])
    assert local.sum(table, axis=0).tolist() == [4, 6]
    assert local.matmul([[1.0, 1.0]], table, transpose_y=True).tolist() == [[3, 7]]
    assert np.shares_memory(local.reshape(table, [-1]), table.values)
    with refused("invalid_input", "2 entries", "needs 3", "transpose_y"):
        local.matmul(np.ones((1, 2)), np.ones((3, 2)))
