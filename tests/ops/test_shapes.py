import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_same, refused
from support.strategies import axes, dtypes, raggeds, shapes, sizes, tensors, values
from tensorwire import Ragged
from tensorwire._core.dtypes import BFLOAT16, DTYPES


@given(shapes(0, 3), dtypes, st.integers(1, 4), st.data())
def test_stack(tw, shape, dtype, count, data):
    xs = [data.draw(tensors(shape, dtype)) for _ in range(count)]
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    assert_same(tw.stack(xs, axis=axis), np.stack(xs, axis))


@given(tensors(min_rank=1), st.lists(sizes, max_size=3), st.data())
def test_concat(tw, x, others, data):
    axis = data.draw(axes(x))
    at = axis % x.ndim
    xs = [x, *(data.draw(tensors((*x.shape[:at], n, *x.shape[at + 1 :]), x.dtype)) for n in others)]
    assert_same(tw.concat(xs, axis=axis), np.concatenate(xs, axis))
    assert_same(tw.concat(xs, axis=None), np.concatenate(xs, None))


def test_joining_promotes(either):
    a, b = np.array([1], np.uint8), np.array([-1], np.int8)
    assert_same(either.stack(a, b), np.array([[1], [-1]], np.int16))
    halves = [np.array([1.5], BFLOAT16), np.array([2.5], np.float16)]
    assert_same(either.concat(halves), np.array([1.5, 2.5], np.float32))


@given(tensors(min_rank=1), st.data())
def test_unstack(tw, x, data):
    axis = data.draw(axes(x))
    moved = np.moveaxis(x, axis, 0)
    assert_same(tw.unstack(x, axis=axis), [moved[i, ...] for i in range(len(moved))])


@given(raggeds())
def test_unstack_ragged(tw, x):
    assert_same(tw.unstack(x), list(x))
    if x.ndim > 2:
        slices = [Ragged(x.values[..., i], x.offsets) for i in range(x.shape[-1])]
        assert_same(tw.unstack(x, axis=-1), slices)


@given(tensors(), st.data())
def test_reshape(tw, x, data):
    shape = data.draw(st.permutations([*x.shape, 1]))
    if x.size:
        shape[data.draw(st.integers(0, x.ndim))] = -1
    assert_same(tw.reshape(x, shape), x.reshape(shape))


@given(values(), st.data())
def test_expand_dims(tw, x, data):
    at = data.draw(st.integers(2 * isinstance(x, Ragged), x.ndim))
    if isinstance(x, Ragged):
        want = Ragged(np.expand_dims(x.values, at - 1), x.offsets)
    else:
        want = np.expand_dims(x, at)
    assert_same([tw.expand_dims(x, axis) for axis in (at, at - x.ndim - 1)], [want, want])


@given(values(), dtypes)
def test_astype(tw, x, dtype):
    numbers = x.values if isinstance(x, Ragged) else x
    if dtype.kind in "iu":
        limits, each = np.iinfo(dtype), numbers.ravel().tolist()
        if not all(math.isfinite(v) and limits.min <= int(v) <= limits.max for v in each):
            with refused("invalid_input", f"{dtype} cannot hold"):
                tw.astype(x, dtype)
            return
    with np.errstate(all="ignore"):
        want = numbers.astype(dtype)
    assert_same(tw.astype(x, dtype), Ragged(want, x.offsets) if x is not numbers else want, "value")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_half_widens_exactly(local, name):
    halves = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[name])
    with np.errstate(invalid="ignore"):
        want = halves.astype(np.float32)
    assert_same(local.astype(halves, "float32"), want, "value")
    assert_same(local.max(halves[:, None], axis=1), reference.extreme("max", halves[:, None], 1))
    assert_same(local.sum(halves[:, None], axis=1), halves, "value")


def test_casts_at_the_edge_of_a_range(local):
    assert local.astype([-0.9, 255.9], "uint8").tolist() == [0, 255]
    assert local.astype([-(2.0**63)], "int64").tolist() == [-(2**63)]
    with refused("invalid_input", "int64 cannot hold 9.223372036854776e+18 at entry 1"):
        local.astype([0.0, 2.0**63], "int64")


def test_shape_errors(local):
    with refused("invalid_input", "xs[1], int64 (3,), must have the shape of xs[0], int64 (2,)"):
        local.stack([[1, 2], [1, 2, 3]])
    with refused("invalid_input", "only on axis 0"):
        local.concat([[[1]], [[1, 2]]])
    with refused("invalid_input", "at least one"):
        local.concat([])
    for shape in ([4], [-1, -1], [0, -1], [-2, -3], [2**62, 2**62]):
        with refused("invalid_attribute", "shape="):
            local.reshape(np.arange(6), shape)
    with refused("invalid_input", "rank 17"):
        local.expand_dims(np.zeros((1,) * 16), 0)
