import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_same, refused
from support.strategies import axes, indices, raggeds, shapes, sizes, tensors, values
from tensorwire import Ragged

modes = st.sampled_from(["raise", "clip", "wrap"])
filled_rows = st.lists(st.integers(1, 5), max_size=4).flatmap(lambda n: raggeds(lengths=n))
batches = filled_rows | tensors(min_rank=2).filter(lambda x: x.shape[1])


def take(x, wanted, axis, mode="raise"):
    return np.asarray(np.take(x, wanted.astype(int), axis, mode=mode))


@given(tensors(min_rank=1), shapes(0, 2), modes, st.data())
def test_gather(tw, x, shape, mode, data):
    axis = data.draw(axes(x))
    assume(x.shape[axis] or 0 in shape)
    wanted = data.draw(indices(shape, x.shape[axis], margin=9 * (mode != "raise")))
    want = take(x, wanted, axis, mode)
    assert_same(tw.gather(x, wanted, axis=axis, mode=mode), want, "bits" if want.ndim else "value")
    assert_same(tw.take(x, wanted, axis=axis, mode=mode), want, "value")


@given(tensors(min_rank=1).filter(len), st.lists(sizes, max_size=4), st.data())
def test_gather_with_ragged_indices(tw, x, lengths, data):
    wanted = Ragged.from_lengths(data.draw(indices(sum(lengths), len(x))), lengths)
    want = Ragged(take(x, wanted.values, 0), wanted.offsets)
    assert_same(tw.gather(x, wanted), want)
    if x.ndim > 1:
        as_pandas_saves_it = reference.joined(list(x), x.dtype, x.shape[2:])
        assert_same(tw.gather(as_pandas_saves_it, wanted), want)


@given(raggeds().filter(len), sizes, st.data())
def test_gather_of_sequences(tw, x, count, data):
    wanted = data.draw(indices(count, len(x)))
    rows = [x[int(i)] for i in wanted]
    assert_same(tw.gather(x, wanted), reference.joined(rows, x.dtype, x.shape[2:]))
    assert_same(tw.gather(x, -1), x[len(x) - 1])


@given(filled_rows, sizes, modes, st.data())
def test_gather_within_sequences(tw, x, count, mode, data):
    wanted = data.draw(indices(count, 1, margin=9 * (mode != "raise")))
    rows = [take(row, wanted, 0, mode) for row in x]
    want = reference.stacked(rows, x.dtype, (count, *x.shape[2:]))
    assert_same(tw.gather(x, wanted, axis=1, mode=mode), want)
    if x.ndim > 2 and x.shape[-1]:
        want = reference.along(lambda t, a: take(t, wanted, a, mode), x, -1)
        assert_same(tw.gather(x, wanted, axis=-1, mode=mode), want)


@given(batches, st.data())
def test_batch_take(tw, x, data):
    element = x.shape[2:]
    for shape in ((), (data.draw(sizes),)):
        wanted = [data.draw(indices(shape, len(row))).astype(int) for row in x]
        rows = [row[i[None]][0, ...] for row, i in zip(x, wanted, strict=True)]
        got = tw.batch_take(x, reference.stacked(wanted, np.int64, shape))
        assert_same(got, reference.stacked(rows, x.dtype, (*shape, *element)))
    wanted = [data.draw(indices(data.draw(sizes), len(row))).astype(int) for row in x]
    rows = [row[i] for row, i in zip(x, wanted, strict=True)]
    got = tw.batch_take(x, reference.joined(wanted, np.int64))
    assert_same(got, reference.joined(rows, x.dtype, element))


@given(shapes(1), sizes, st.data())
def test_take_along_axis_broadcasts_both_ways(tw, shape, count, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    own, other = ([data.draw(st.sampled_from([n, n, 1])) for n in shape] for _ in range(2))
    own[axis], other[axis] = max(shape[axis], 1), count
    x, wanted = data.draw(tensors(tuple(own))), data.draw(indices(tuple(other), own[axis]))
    want = np.take_along_axis(x, wanted.astype(int), axis)
    assert_same(tw.take_along_axis(x, wanted, axis=axis), want)


@given(values(1), st.data())
def test_take_along_axis_applies_an_ordering(tw, x, data):
    axis = data.draw(axes(x))
    got = tw.take_along_axis(x, reference.along(reference.argsort, x, axis), axis=axis)
    assert_same(got, reference.along(reference.sort, x, axis))


def test_take_along_the_ragged_axis_with_a_tensor(tw):
    x = Ragged.from_rows([[1, 2, 3], [4, 5]])
    assert tw.take_along_axis(x, [[-1], [0]]).tolist() == [[3], [4]]
    assert tw.take_along_axis(x, [[0, -1]]).tolist() == [[1, 3], [4, 5]]
    assert tw.take_along_axis([[7, 8, 9]], [[2], [0, 1]]).tolist() == [[9], [7, 8]]


@given(st.lists(st.integers(-5, 20), max_size=12), raggeds((), np.dtype("int16"), tame=True))
def test_lookup(tw, keys, ids):
    rows = [np.array([keys.index(i) for i in row if i in keys], np.int64) for row in ids]
    want = reference.joined(rows, np.int64)
    assert_same(tw.lookup(keys, ids, missing="drop"), want)
    assert_same(tw.lookup(keys, ids.values, missing="drop"), want.values)
    if len(want.values) == len(ids.values):
        assert_same(tw.lookup(keys, ids), want)
    else:
        with refused("invalid_input", "id ", "row ", "not among keys"):
            tw.lookup(keys, ids)


def test_lookup_compares_values_not_bits(local):
    unsigned = np.array([2**64 - 1, 2**53 + 1, 2**53], np.uint64)
    assert local.lookup(unsigned, [-1, 2**53 + 1], missing="drop").tolist() == [1]
    assert local.lookup([-1, 2**53], unsigned, missing="drop").tolist() == [1]
    assert local.lookup([-(2**63), 7], [7.0, 1e30], missing="drop").tolist() == [1]
    assert local.lookup([5, 6], [[6, 9], [5, 6]], missing="drop").tolist() == [[1], [0, 1]]
    assert_same(local.lookup([5, 6], 6), np.array(1))


@pytest.mark.parametrize(
    "index", [np.uint64(2**64 - 1), np.int64(-(2**63)), np.int64(2**63 - 1), np.float64(1e30)]
)
def test_huge_indices(local, index):
    x = np.arange(7)
    assert local.gather(x, [index], mode="wrap").tolist() == [int(index) % 7]
    assert local.gather(x, [index], mode="clip").tolist() == [6 if index > 0 else 0]
    with refused("index_out_of_range", f"index {int(index)}", "7 entries"):
        local.gather(x, [index])


def test_indices_are_checked(local):
    with refused("index_out_of_range", "index 2 at row 1, entry 0", "1 entries in that row"):
        local.batch_take([[1, 2, 3], [4]], [[2], [2]])
    for mode in ("raise", "clip", "wrap"):
        with refused("index_out_of_range", "0 entries"):
            local.gather(np.zeros((0, 2)), [0], mode=mode)
    for bad in (0.5, float("nan"), float("inf")):
        with refused("invalid_input", "not a whole number"):
            local.gather([1, 2], [bad])
    with refused("invalid_input", "not booleans"):
        local.gather([1, 2], [True])
    with refused("invalid_input", "a row for each of the 2"):
        local.batch_take([[1], [2]], [0])
    with refused("invalid_input", "must have the rank of x"):
        local.take_along_axis([[1], [2]], [0])


def test_lookup_refuses_a_float_that_may_be_a_rounded_id(local):
    for dtype, first in ((np.float64, 2**53), (np.float32, 2**24)):
        keys = [first - 1, first, first + 1]
        assert local.lookup(keys, dtype([first - 1])).tolist() == [0]
        with refused("invalid_input", "rounded"):
            local.lookup(keys, dtype([first + 1]))
