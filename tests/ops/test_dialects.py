"""Where a framework is wrong or undefined. The recorded cases cover where it is right."""

from operator import attrgetter

import numpy as np
import pytest

from support.checks import assert_same, refused
from tensorwire import Pipeline, TopK, Unpacked


def test_mxnet_topk_gives_each_ret_typ(either):
    x = np.array([[1, 3, 3, 0]], np.int8)
    values, indices = np.array([[3, 3]], np.int8), np.array([[1, 2]], np.float32)
    assert_same(either.mxnet.topk(x, k=2), indices)
    assert_same(either.mxnet.topk(x, k=2, ret_typ="value"), values)
    both = either.mxnet.topk(x, k=2, ret_typ="both")
    assert isinstance(both, TopK)
    assert_same(both, [values, indices])
    assert_same(either.mxnet.topk(x, ret_typ="mask", axis=None), np.array([[0, 1, 0, 0]], np.int8))


X, LENGTHS = np.float32([[1, 5, 3], [4, 2, 6]]), np.array([1, 2, 1])


@pytest.mark.parametrize(
    ("name", "in_order"),
    [
        ("mxnet.sort", {"data": X, "axis": 0, "is_ascend": False}),
        ("mxnet.argsort", {"data": X, "axis": 0, "is_ascend": False, "dtype": "int32"}),
        (
            "mxnet.topk",
            {
                "data": X,
                "axis": -1,
                "k": 2,
                "ret_typ": "indices",
                "is_ascend": True,
                "dtype": "uint8",
            },
        ),
        ("mxnet.argmax", {"data": X, "axis": 1, "keepdims": True}),
        ("mxnet.argmin", {"data": X, "axis": 0, "keepdims": True}),
        ("mxnet.take", {"a": X, "indices": [4], "axis": 1, "mode": "wrap"}),
        (
            "mxnet.SequenceMask",
            {
                "data": X,
                "sequence_length": LENGTHS,
                "use_sequence_length": True,
                "value": 9,
                "axis": 0,
            },
        ),
        (
            "mxnet.SequenceLast",
            {"data": X.T, "sequence_length": LENGTHS, "use_sequence_length": True, "axis": 1},
        ),
        (
            "mxnet.SequenceReverse",
            {"data": X, "sequence_length": LENGTHS, "use_sequence_length": True, "axis": 0},
        ),
        ("cntk.unpack", {"x": [[1.0], []], "padding_value": 7, "no_mask_output": True}),
        ("paddle.gather", {"x": X, "index": [2], "axis": 1}),
    ],
)
def test_arguments_may_stand_in_the_frameworks_order(local, name, in_order):
    method = attrgetter(name)
    want = method(local)(**in_order)
    assert_same(method(local)(*in_order.values()), want)
    p = Pipeline()
    p.output(out=method(p)(*in_order.values()))
    assert_same(local.run(p)["out"], want)


def test_dialects_in_a_plan(either):
    p = Pipeline()
    padded = p.cntk.unpack(p.input("x"), padding_value=-1)
    best = p.mxnet.topk(padded.data, k=1, ret_typ="both")
    first = p.nd4j.unstack(p.paddle.gather(input=best.values, index=[1]), axis=0)[0]
    p.output(first=first, places=p.mxnet.topk(padded.data), mask=padded.mask)
    got = either.run(p, x=[[1.0, 5.0], [3.0]])
    assert {name: value.tolist() for name, value in got.items()} == {
        "first": [3],
        "places": [[1], [0]],
        "mask": [[1, 1], [1, 0]],
    }


def test_mxnet_ties_and_nan_follow_the_total_order(local):
    assert local.mxnet.argsort(np.zeros(100), is_ascend=False).tolist() == list(range(100))
    assert_same(local.mxnet.sort([3, np.nan, 1, 0]), np.array([0, 1, 3, np.nan]), "value")


@pytest.mark.parametrize(("dtype", "place"), [("int8", 200), ("float16", 2049), ("bool", 2)])
def test_a_position_that_the_dtype_cannot_hold_is_refused(local, dtype, place):
    x = np.zeros(3000, dtype)
    assert local.mxnet.argmax(x).tolist() == [0]
    x[place] = 1
    with refused("invalid_input", "data", f"index {place}"):
        local.mxnet.argmax(x)
    with refused("invalid_attribute", "dtype=uint8 cannot hold index"):
        local.mxnet.argsort(x, dtype="uint8")


def test_a_large_position_that_is_exact_is_given(local):
    x = np.zeros(5000, np.float16)
    x[4096] = 1
    assert local.mxnet.argmax(x).tolist() == [4096]


def test_mxnet_sequence_lengths(local):
    x, on = np.arange(6).reshape(3, 2), {"use_sequence_length": True}
    masked = local.mxnet.SequenceMask(x, [1.9, 99], value=-7.9, **on)
    assert masked.tolist() == [[0, 1], [-7, 3], [-7, 5]]
    assert local.mxnet.SequenceMask(x, [0, 3], value=2**53 + 1, **on)[0, 0] == 2**53 + 1
    assert local.mxnet.SequenceMask(x / 1, [0, 3], value=0.1, **on)[0, 0] == 0.1
    long = np.ones((300, 2))
    assert local.mxnet.SequenceMask(long, np.array([255, 1], np.uint8), **on).sum() == 256
    for name, bad in [("SequenceLast", 0), ("SequenceLast", 4), ("SequenceReverse", -1)]:
        with refused("invalid_input", "row 1 of sequence_length"):
            getattr(local.mxnet, name)(x, [1, bad], **on)
    with refused("invalid_input", "length -1"):
        local.mxnet.SequenceMask(x, [1, -1], **on)
    with refused("invalid_attribute", "uint8 cannot hold value=-1"):
        local.mxnet.SequenceMask(x.astype(np.uint8), [1, 1], value=-1, **on)
    with refused("invalid_input", "data", "length 0"):
        local.mxnet.SequenceLast(np.zeros((0, 2)))


def test_mxnet_integer_division(either):
    x = np.array([7, -7, -128], np.int8)
    assert_same(either.mxnet.true_divide(x, 2.5), np.array([3, -3, -64], np.int8))
    assert either.mxnet.true_divide([2**62 + 1], [-1]).tolist() == [-(2**62) - 1]
    with refused("invalid_input", "division by zero", "entry 1 of rhs"):
        either.mxnet.true_divide(x, np.array([1, 0, 1], np.int8))
    with refused("invalid_input", "-128 in lhs", "overflows int8"):
        either.mxnet.true_divide(x, -1)
    with refused("invalid_input", "lhs, float64 (2,), and rhs, float64 (3,)"):
        either.mxnet.true_divide([1.0, 2.0], [1.0, 2.0, 3.0])


def test_bad_indices_are_refused_in_the_dialects_own_words(local):
    for bad in (-0.5, 2.5, -1):
        with refused("index_out_of_range", f"index {bad}", "of a, int64 (3,)"):
            local.mxnet.take([1, 2, 3], [bad], mode="raise")
    with refused("invalid_input", "nan", "indices"):
        local.mxnet.take([1, 2, 3], [np.nan])
    with refused("index_out_of_range", "0 entries", "of a"):
        local.mxnet.take(np.zeros(0), [0])
    with refused("invalid_input", "rank 2"):
        local.mxnet.batch_take(np.zeros((1, 1, 1)), [0])
    with refused("index_out_of_range", "of index, int64 (1,)"):
        local.paddle.gather(np.zeros((2, 0)), [2])
    with refused("invalid_attribute", "axis=-2", "value, int64 (1,)"):
        local.nd4j.unpack([1], axis=-2)


def test_cntk_keeps_the_sign_of_zero(either):
    x = [[-0.0], [1.0, 2.0]]
    result = either.cntk.unpack(x, padding_value=-0.0)
    assert isinstance(result, Unpacked)
    assert_same(result, [np.array([[-0.0, -0.0], [1, 2]]), np.array([[1.0, 0], [1, 1]])])
    assert_same(either.cntk.unpack(x, padding_value=-0.0, no_mask_output=True), result.data)
