import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_same, refused
from support.strategies import axes, values
from tensorwire import Ragged
from tensorwire._core.dtypes import DTYPES, FLOAT64, is_float
from tensorwire_service import Embedded

INF, NAN = np.inf, np.nan
KEEPING_SHAPE = ["softmax", "log_softmax", "normalize", "cumsum"]


def by_numpy(name, x, axis):
    """In long double, and rounded to the op's dtype. logsumexp keeps its axis."""
    dtype = x.dtype if is_float(x.dtype) else FLOAT64
    with np.errstate(all="ignore"):
        if name == "cumsum":
            return (
                x.astype(float).cumsum(axis).astype(dtype) if dtype == x.dtype else x.cumsum(axis)
            )
        wide = x.astype(float).astype(np.longdouble)
        if name == "normalize":
            norm = np.sqrt((wide * wide).sum(axis, keepdims=True))
            return (wide / np.where(norm == 0, 1, norm)).astype(float).astype(dtype)
        peak = np.fmax.reduce(wide, axis, keepdims=True, initial=-INF)
        shifted = wide - np.where(peak == -INF, 0, peak)
        if name == "logsumexp":
            total = np.exp(np.where(wide == INF, 0, shifted)).sum(axis, keepdims=True)
            return (peak + np.log(total)).astype(float).astype(dtype)
        total = np.exp(shifted).sum(axis, keepdims=True)
        logs = shifted - np.log(np.where(total == 0, 1, total))
        return (np.exp(logs) if name == "softmax" else logs).astype(float).astype(dtype)


@pytest.mark.parametrize("name", KEEPING_SHAPE)
@given(x=values(min_rank=1), data=st.data())
def test_ops_that_keep_the_shape(tw, name, x, data):
    axis = data.draw(axes(x))
    want = reference.along(lambda t, a: by_numpy(name, t, a), x, axis)
    assert_same(getattr(tw, name)(x, axis=axis), want, "value" if name == "cumsum" else "close")


@given(values(min_rank=1), st.booleans(), st.data())
def test_logsumexp(tw, x, keepdims, data):
    axis = data.draw(axes(x))
    want = reference.reduced(lambda t, a: by_numpy("logsumexp", t, a).squeeze(a), x, axis, keepdims)
    assert_same(tw.logsumexp(x, axis=axis, keepdims=keepdims), want, "close")


def test_values_typed_by_hand(either):
    logits = np.float32([[1e30, 1e30, -INF], [-INF] * 3, [0, NAN, 1], [0, INF, 1]])
    want = np.float32([[0.5, 0.5, 0], [0] * 3, [NAN] * 3, [NAN] * 3])
    assert_same(either.softmax(logits), want, "value")
    with np.errstate(divide="ignore"):
        assert_same(either.log_softmax(logits), np.log(want), "close")
    assert_same(either.logsumexp(logits), np.float32([1e30, -INF, NAN, INF]), "value")
    assert either.log_softmax([0.0, -2000.0]).tolist() == [0, -2000]
    assert either.logsumexp([[1000], []], axis=1).tolist() == [1000, -INF]
    assert either.normalize([[3, 4], [0, 0]]).tolist() == [[0.6, 0.8], [0, 0]]
    assert either.cumsum([[1, 2, 3], [], [4]]).tolist() == [[1, 3, 6], [], [4]]
    assert_same(either.cumsum(np.uint8([200, 200])), np.uint64([200, 400]))
    assert either.cumsum(np.ones(3000, np.float16))[-1] == 3000


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_norm_neither_overflows_nor_underflows(local, dtype):
    limits = np.finfo(dtype)
    x = np.outer([limits.max / 4, limits.smallest_subnormal], [3, -4]).astype(dtype)
    assert_same(local.normalize(x), np.array([[0.6, -0.8]] * 2, dtype), "close")


def test_axes_are_checked(local):
    with refused("invalid_attribute", "axis=-1", "no axes"):
        local.softmax(1.0)
    with refused("invalid_input", "must be a tensor for axis 0"):
        local.cumsum([[1, 2], [3]], axis=0)
    assert local.cumsum(Ragged.from_rows([[1, 2], [3, 4]]), axis=0).tolist() == [[1, 2], [4, 6]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1_100_003, 1),
        (1, 70_001, 3),
        (1, 70_001, 9),
        (2, 9, 2100),
        (999, 33, 1),
        (999, 5, 3),
        (99, 33, 3),
    ],
)
def test_real_sizes_whatever_the_thread_count(local, dtype, shape):
    x = (np.random.default_rng(0).normal(size=shape) * 3).astype(DTYPES[dtype])
    for name in (*KEEPING_SHAPE, "logsumexp"):
        got, want = getattr(local, name)(x, axis=1), by_numpy(name, x, 1)
        # Relative, since the probabilities in a long lane are all small.
        limits = np.finfo(got.dtype if is_float(got.dtype) else FLOAT64)
        tolerance = {"float16": 2e-3, "float32": 4e-6, "int64": 1e-12}[dtype]
        atol = tolerance if name == "log_softmax" else limits.smallest_subnormal
        np.testing.assert_allclose(got, want.reshape(got.shape), tolerance, atol)
        with Embedded(threads=1) as alone:
            assert_same(getattr(alone, name)(x, axis=1), got)


def test_a_long_sequence_among_short_ones(local):
    lengths = [3, 0, 1_100_000, 5, 0]
    x = Ragged.from_lengths(np.ones(sum(lengths), np.float32), lengths)
    assert_same(local.cumsum(x), Ragged.from_rows([row.cumsum() for row in x]))
    with np.errstate(divide="ignore"):
        assert_same(local.logsumexp(x), (1 + np.log(lengths)).astype(np.float32))
