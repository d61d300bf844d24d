import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_same, refused
from support.strategies import axes, dtypes, raggeds, shapes, sizes, tensors, values
from tensorwire import Ragged, column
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


def rows_as_ragged(rows, like):
    """Unlike `from_rows`, it knows the dtype and the elements of an empty batch."""
    return Ragged.from_lengths(np.concatenate([like.values[:0], *rows]), [*map(len, rows)])


@given(tensors(), st.data())
def test_transpose(tw, x, data):
    order = data.draw(st.permutations(range(x.ndim)))
    from_the_end = [axis - x.ndim for axis in order]
    assert_same([tw.transpose(x, axes=a) for a in (order, from_the_end)], [x.transpose(order)] * 2)
    assert_same(tw.transpose(x), x.T)


@given(raggeds())
def test_transpose_ragged(tw, x):
    within = [*range(2, x.ndim)][::-1]
    want = Ragged(x.values.transpose(0, *(axis - 1 for axis in within)), x.offsets)
    assert_same(tw.transpose(x, axes=[0, 1, *within]), want)
    if len(set(x.lengths)) > 1:
        with refused("invalid_input", "to move axis 0 or 1"):
            tw.transpose(x)
    elif len(x):
        assert_same(tw.transpose(x), np.stack(list(x)).T)


@given(values(), st.data())
def test_squeeze_undoes_expand_dims(tw, x, data):
    at = data.draw(st.integers(2 * isinstance(x, Ragged), x.ndim))
    wider = tw.expand_dims(x, at)
    assert_same([tw.squeeze(wider, axis) for axis in (at, at - wider.ndim)], [x, x])


bounds = st.none() | st.integers(-8, 8) | st.sampled_from([-(2**70), 2**63 - 1, 2**70])
strides = st.sampled_from([1, 1, -1, 2, -3, 2**63, -(2**70)])


@given(values(min_rank=1), bounds, bounds, strides, st.data())
def test_slice(tw, x, start, stop, step, data):
    axis, cut = data.draw(st.integers(-x.ndim, x.ndim - 1)), slice(start, stop, step)
    at = axis % x.ndim
    if not isinstance(x, Ragged):
        want = x[(*[slice(None)] * at, cut)]
    elif at < 2:
        want = rows_as_ragged([row[cut] for row in x] if at else list(x)[cut], x)
    else:
        want = Ragged(x.values[(*[slice(None)] * (at - 1), cut)], x.offsets)
    assert_same(tw.slice(x, start=start, stop=stop, step=step, axis=axis), want)


@given(values(min_rank=1), st.data())
def test_compress_rows(tw, x, data):
    mask = data.draw(tensors((len(x),), np.dtype(bool)))
    is_ragged = isinstance(x, Ragged)
    want = rows_as_ragged(list(itertools.compress(x, mask)), x) if is_ragged else x[mask]
    assert_same(tw.compress(x, mask), want)


@given(values(min_rank=2), st.booleans(), st.data())
def test_compress_steps(tw, x, as_tensor, data):
    lengths = [len(row) for row in x]
    mask = data.draw(raggeds((), np.dtype(bool), lengths=lengths))
    like = x if isinstance(x, Ragged) else Ragged(np.empty((0, *x.shape[2:]), x.dtype), [0])
    want = rows_as_ragged([row[kept] for row, kept in zip(x, mask, strict=True)], like)
    if as_tensor and len(set(lengths)) == 1:
        mask = np.stack(list(mask))
    assert_same(tw.compress(x, mask), want)


@given(raggeds())
def test_positions(tw, x):
    want = np.array([step for row in x for step in range(len(row))], np.int64)
    assert_same(tw.positions(x), Ragged(want, x.offsets))


@given(raggeds(), st.integers(0, 2), st.integers(1, 3), st.data())
def test_concat_ragged(tw, x, axis, count, data):
    axis = min(axis, x.ndim - 1)
    lengths = [st.none(), st.lists(sizes, min_size=len(x), max_size=len(x)), st.just(x.lengths)][
        axis
    ]
    others = [raggeds(x.shape[2:], x.dtype, lengths=data.draw(lengths))] * count
    xs = [x, *map(data.draw, others)]
    got = tw.concat(xs, axis=axis)
    if axis:
        rows = [np.concatenate(parts, axis - 1) for parts in zip(*xs, strict=True)]
    else:
        rows = [row for each in xs for row in each]
    assert_same(list(got), rows)
    is_even = [len(set(each.lengths)) <= 1 for each in xs]
    widths = {int(each.lengths.max(initial=0)) for each in xs}
    assert isinstance(got, np.ndarray) == (all(is_even) and (axis > 0 or len(widths) == 1))
    assert_same(tw.concat(xs, axis=None), np.concatenate([each.values.ravel() for each in xs]))


def test_concat_of_a_tensor_and_a_ragged_value(either):
    rows = Ragged.from_rows([[1, 2], []])
    assert either.concat([[[0.5], [0.5]], rows], axis=1).tolist() == [[0.5, 1, 2], [0.5]]
    assert either.concat([rows, [[7]]]).tolist() == [[1, 2], [], [7]]


def test_refusals_of_cuts_and_moves(local):
    x, rows = np.zeros((2, 3)), Ragged.from_rows([[1, 2], [3]])
    for order in ([0], [0, 0], [0, 2], [-3, 0]):
        with refused("invalid_attribute", "each of the 2 axes of x, float64 (2, 3)"):
            local.transpose(x, axes=order)
    with refused("invalid_attribute", "axis 1 of x, float64 (2, 3), has size 3"):
        local.squeeze(x, 1)
    with refused("invalid_attribute", "step=0"):
        local.slice(x, step=0)
    with refused("invalid_input", "mask, int64 (2,), must be boolean"):
        local.compress(x, [0, 1])
    for value, mask in [
        (x, [True]),
        (x, [[True]] * 2),
        (rows, [[True], [True, True]]),
        (x, np.True_),
    ]:
        with refused("invalid_input", "mask, bool"):
            local.compress(value, mask)
    with refused("invalid_input", "xs[1]", "only on axis 1"):
        local.concat([rows, [[1]]], axis=1)


def exact_numbers(x):
    return (x.values if isinstance(x, Ragged) else x).ravel().tolist()


@given(values(), values())
def test_isin(tw, x, among):
    # Python compares an integer with a float exactly, where NumPy rounds first.
    known = {number for number in exact_numbers(among) if number == number}
    want = np.array([number in known for number in exact_numbers(x)], bool)
    if isinstance(x, Ragged):
        assert_same(tw.isin(x, among), Ragged(want.reshape(x.values.shape), x.offsets))
    else:
        assert_same(tw.isin(x, among), want.reshape(x.shape))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("middle", [-(2**63) + 40, -100, 0, 2**63 - 40])
def test_isin_among_integers_that_lie_close(tw, dtype, middle):
    among = middle + np.random.default_rng(0).integers(-40, 40, (5, 6))
    limits = np.iinfo(dtype)
    near = [n for n in range(middle - 50, middle + 50) if limits.min <= n <= limits.max]
    x = np.array([limits.min, -1, 0, limits.max, *near], dtype)
    assert tw.isin(x, among).tolist() == [n in among.ravel().tolist() for n in x.tolist()]


def test_isin_at_the_edges_and_on_a_stored_column(either):
    edges = [2**53 + 1, 2**63 - 1, -(2**63), -1, 0]
    assert either.isin(edges, [2.0**53, 2.0**63, -(2.0**63), -0.0]).tolist() == [0, 0, 1, 0, 1]
    assert either.isin(np.uint64([2**64 - 1, 2**63]), edges).tolist() == [False, False]
    assert either.isin([2.0**63, -1.0, -1.5, np.nan], edges).tolist() == [0, 1, 0, 0]
    either.tables.put("among", {"id": np.int32([4, 9]), "price": np.float32([0.5, np.nan])})
    assert either.isin([9, 5], column("among", "id")).tolist() == [True, False]
    assert either.isin([0.5, np.nan], column("among", "price")).tolist() == [True, False]
