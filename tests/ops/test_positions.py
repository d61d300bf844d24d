"""nonzero, argwhere, searchsorted, repeat, flatten and unflatten, against plain NumPy."""

from bisect import bisect_left, bisect_right

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same, refused
from support.strategies import index_dtypes, raggeds, seeds, shapes, sizes, tensors, values
from tensorwire import Ragged
from tensorwire._core.values import entries

sides = st.sampled_from(["left", "right"])
rows_of_numbers = raggeds(element=()) | shapes(2, 2).flatmap(tensors)


def truth(x):
    with np.errstate(invalid="ignore"):
        return x != 0


@given(rows_of_numbers)
def test_nonzero(tw, x):
    flat = entries(x).ravel()
    assert_same(tw.nonzero(flat), np.flatnonzero(truth(flat)))
    got = tw.nonzero(x)
    assert isinstance(got, Ragged)
    assert_same(list(got), [np.flatnonzero(truth(row)) for row in x])


@given(values())
def test_argwhere(tw, x):
    if isinstance(x, Ragged):
        found = [[i, *at] for i, row in enumerate(x) for at in np.argwhere(truth(row))]
        want = np.array(found, np.int64).reshape(-1, x.ndim)
    else:
        want = np.argwhere(truth(x))
    assert_same(tw.argwhere(x), want)


def exactly(x):
    """Python compares integers and floats exactly. The pairs put NaN last."""
    with np.errstate(invalid="ignore"):
        numbers = (x if x.dtype.kind in "biu" else x.astype(float)).ravel().tolist()
    return [(True, 0) if each != each else (False, each) for each in numbers]


def insertion_places(x, sought, side):
    bisect, keys = bisect_left if side == "left" else bisect_right, exactly(x)
    return np.array([bisect(keys, key) for key in exactly(sought)], np.int64).reshape(sought.shape)


@given(st.sampled_from([0, 1, 2, 7, 40]).flatmap(lambda n: tensors((n,))), values(), sides)
def test_searchsorted(tw, x, sought, side):
    x = tw.sort(x)
    for each in (sought, x):
        got = tw.searchsorted(x, each, side=side)
        assert got.shape == each.shape
        assert_same(entries(got), insertion_places(x, entries(each), side))


@given(st.data(), rows_of_numbers, sides)
def test_searchsorted_in_each_row(tw, data, x, side):
    x, lengths = tw.sort(x), [data.draw(sizes) for _ in range(len(x))]
    sought = data.draw(raggeds(lengths=lengths) | tensors((len(x), *data.draw(shapes(0, 2)))))
    got = tw.searchsorted(x, sought, side=side)
    for i, row in enumerate(x):
        assert_same(np.asarray(got[i]), insertion_places(row, np.asarray(sought[i]), side))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_tells_apart_what_a_common_dtype_would_round(local, side):
    edges = [base + step for base in (2**24, 2**53, 2**63 - 2) for step in (-1, 0, 1)]
    signed = np.array(sorted([*edges, *(-each - 1 for each in edges)]))
    floats = np.sort(np.r_[signed, 2.0**64, -(2.0**64), 0.1, np.inf, np.nan])
    arrays = [signed, np.uint64([*edges, 2**63, 2**64 - 1]), floats, np.float32(floats)]
    for x in arrays:
        for sought in arrays:
            assert_same(local.searchsorted(x, sought, side=side), insertion_places(x, sought, side))


def counts(data, shape):
    numbers = np.random.default_rng(data.draw(seeds)).choice([0, 1, 2, 3, 11], shape)
    return np.asarray(numbers).astype(data.draw(index_dtypes))


@given(st.data(), tensors())
def test_repeat(tw, data, x):
    axis = data.draw(st.none() | st.integers(-max(x.ndim, 1), max(x.ndim, 1) - 1))
    size = x.size if axis is None or not x.ndim else x.shape[axis]
    repeats = counts(data, data.draw(st.sampled_from([(), (1,), (size,)])))
    assert_same(tw.repeat(x, repeats, axis=axis), np.repeat(x, repeats.astype(int), axis))


@given(st.data(), raggeds(), st.booleans())
def test_repeat_of_sequences(tw, data, x, is_one_count):
    axis = data.draw(st.integers(0, x.ndim - 1))
    size = x.values.shape[axis - 1] if axis else len(x)
    repeats = counts(data, () if is_one_count else size).astype(int)
    if axis == 0:
        want = [x[i] for i in np.arange(len(x)).repeat(repeats)]
    elif axis == 1 and not is_one_count:
        repeats = Ragged(repeats, x.offsets)
        want = [row.repeat(each, 0) for row, each in zip(x, repeats, strict=True)]
    else:
        want = [row.repeat(repeats, axis - 1) for row in x]
    assert_same(list(tw.repeat(x, repeats, axis=axis)), want)


@given(raggeds(), tensors(min_rank=1))
def test_flatten_and_back(tw, x, dense):
    assert_same(tw.flatten(x), x.values)
    assert_same(tw.unflatten(x.values, x.lengths), x)
    steps = dense if dense.ndim == 1 else dense.reshape(np.prod(dense.shape[:2]), *dense.shape[2:])
    assert_same(tw.flatten(dense), steps)


def test_bad_counts_and_shapes_are_refused(tw):
    with refused("invalid_input", "-1 at entry 1 of repeats", "below 0"):
        tw.repeat([1, 2], [1, -1])
    with refused("invalid_input", "repeats", "each of the 2 on axis 1"):
        tw.repeat([[1, 2]], [1, 2, 3], axis=1)
    for repeats in (2**40, 2**62, 1e300, [2**62] * 4, [2**47] * 4):
        with refused("limit_exceeded"):
            tw.repeat([1, 2, 3, 4], repeats)
    with refused("invalid_input", "lengths", "adds up to 4, not to the 3 rows"):
        tw.unflatten([1, 2, 3], [2, 2])
    with refused("invalid_input", "-1 at entry 1 of lengths"):
        tw.unflatten([1, 2, 3], [4, -1])
    with refused("limit_exceeded", "lengths"):  # Their sum wraps around to 3.
        tw.unflatten([1, 2, 3], [2**62] * 4 + [3])
    with refused("invalid_input", "argwhere"):
        tw.nonzero(np.ones((1, 1, 1)))
    with refused("invalid_input", "values", "a row for each of the 2"):
        tw.searchsorted([[1, 2], [3]], [1, 2, 3])
