"""arange, broadcast_to, size and gather_nd. tests/sdk/test_numpy.py has them in plans."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same, refused
from support.strategies import seeds

numbers = st.integers(-20, 20) | st.sampled_from([0.1, -0.3, 2.5, 7.0])


@given(numbers, numbers, numbers.filter(bool))
def test_arange(tw, start, stop, step):
    assert_same(tw.arange(start, stop, step), np.arange(start, stop, step))
    assert_same(tw.arange(stop), np.arange(stop))


def test_arange_at_the_ends_of_its_dtypes(remote):
    assert remote.arange(-(2**62), 2**63 - 1, 2**62).tolist() == [-(2**62), 0, 2**62]
    assert remote.arange(1e308, -1e308).tolist() == []
    for arguments in ((0, 1, 0), (np.inf,), (2**63,), ([1, 2],)):
        with refused("invalid_input"):
            remote.arange(*arguments)


def test_a_small_request_for_a_huge_result_is_refused(remote):
    column, row = np.zeros((10**5, 1), int), np.zeros(10**5, int)
    for call in (
        lambda: remote.arange(10**12),
        lambda: remote.arange(-1e308, 1e308),
        lambda: remote.broadcast_to([1], [10**7, 10**7]),
        lambda: remote.gather_nd([[1]], column, row, axes=[0, 1]),
    ):
        with refused("limit_exceeded", "max_request_bytes"):
            call()


@given(seeds, st.sets(st.integers(0, 3), min_size=1), st.sampled_from(["int8", "float32", "T"]))
def test_gather_nd(tw, seed, axes, dtype):
    random, axes = np.random.default_rng(seed), sorted(axes)
    x = random.integers(0, 99, random.integers(1, 4, 4)).astype(dtype)
    shapes = [(), (3,), (2, 1), (2, 3)]
    indices = [random.integers(-x.shape[a], x.shape[a], shapes[random.integers(4)]) for a in axes]
    key = tuple(dict(zip(axes, indices, strict=True)).get(a, slice(None)) for a in range(4))
    assert_same(tw.gather_nd(x, *indices, axes=axes), np.asarray(x[key], x.dtype))


def test_gather_nd_of_ragged_values(local):
    rows = [[1, 2], [3]]
    assert local.gather_nd(rows, [1, 0], -1, axes=[0, 1]).tolist() == [3, 2]
    assert local.gather_nd(rows, [True, False], axes=[0]).tolist() == [[1, 2]]
    assert local.gather_nd([[1, 2], [3, 4]], [[1], [0, 1]], 0, axes=[0, 1]).tolist() == [
        [3],
        [1, 3],
    ]
    with refused("invalid_input", "batch_take"):
        local.gather_nd(rows, [0, 1], [0, 0], axes=[0, 1])


@pytest.mark.parametrize(("axis", "want"), [(None, 3), (0, 2)])
def test_the_size_of_a_ragged_value(local, axis, want):
    assert local.size([[1, 2], [3]], axis=axis) == want
    with refused("invalid_input", "lengths"):
        local.size([[1, 2], [3]], axis=1)
