import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference, strategies
from support.checks import assert_same, refused
from support.strategies import axes, raggeds, values
from tensorwire import Ragged

NAN, INF = float("nan"), float("inf")


def entries(x):
    return x.values if isinstance(x, Ragged) else x


def test_the_reference_follows_the_stated_order():
    x = np.array([2.0, NAN, -0.0, -NAN, 0.0, -INF, INF])
    assert reference.argsort(x, 0).tolist() == [5, 2, 4, 0, 6, 1, 3]
    assert reference.argsort(x, 0, descending=True).tolist() == [1, 3, 6, 0, 2, 4, 5]
    assert reference.extreme("argmin", x, 0) == 1


@given(values(1), st.booleans(), st.data())
def test_sort_and_argsort(tw, x, descending, data):
    axis = data.draw(axes(x))
    places = reference.along(lambda t, a: reference.argsort(t, a, descending), x, axis)
    assert_same(tw.argsort(x, axis=axis, descending=descending), places)
    got = tw.sort(x, axis=axis, descending=descending)
    assert_same(
        got, reference.along(lambda t, a: reference.sort(t, a, descending), x, axis), "value"
    )
    bits = f"u{x.dtype.itemsize}"
    assert sorted(entries(got).view(bits).flat) == sorted(entries(x).view(bits).flat)


@given(values(), st.booleans())
def test_a_null_axis_flattens(tw, x, descending):
    flat = entries(x).ravel()
    options = {"axis": None, "descending": descending}
    assert_same(tw.argsort(x, **options), reference.argsort(flat, 0, descending))
    assert_same(tw.sort(x, **options), reference.sort(flat, 0, descending), "value")


@given(values(1), st.booleans(), st.data())
def test_topk(tw, x, largest, data):
    axis = data.draw(axes(x))
    k = data.draw(st.integers(0, 8 if x.shape[axis] is None else x.shape[axis]))
    want = [
        reference.along(lambda t, a, f=f: reference.first(f(t, a, largest), a, k), x, axis)
        for f in (reference.sort, reference.argsort)
    ]
    assert_same(tw.topk(x, k=k, axis=axis, largest=largest), want)


@given(raggeds(element=()) | strategies.tensors((3, 9)), st.booleans(), st.data())
def test_topk_with_exclude(tw, x, largest, data):
    skips = [data.draw(strategies.indices(min(len(row), 4), len(row))).astype(int) for row in x]
    k = data.draw(st.integers(0, 5))
    places = [
        np.array(
            [i for i in reference.argsort(row, 0, largest) if i not in skip % len(row)][:k], int
        )
        for row, skip in zip(x, skips, strict=True)
    ]
    best = [row[chosen] for row, chosen in zip(x, places, strict=True)]
    build, element = (reference.joined, ()) if isinstance(x, Ragged) else (reference.stacked, (k,))
    want = [build(best, x.dtype, element), build(places, np.int64, element)]
    assert_same(tw.topk(x, reference.joined(skips, np.int64), k=k, largest=largest), want)


@pytest.mark.parametrize("name", ["argmax", "argmin", "max", "min"])
@given(x=values(), keepdims=st.booleans(), data=st.data())
def test_extremes(tw, name, x, keepdims, data):
    axis = data.draw(axes(x) | st.none()) if x.ndim else None
    want = reference.reduced(lambda t, a: reference.extreme(name, t, a, 1), x, axis, keepdims)
    assert_same(getattr(tw, name)(x, axis=axis, keepdims=keepdims, fill=1), want)


@given(strategies.tensors(min_rank=2).filter(lambda x: x.shape[1]))
def test_argmax_channel(tw, x):
    assert_same(tw.argmax_channel(x), reference.extreme("argmax", x, 1))


def test_any_byte_but_zero_is_true(tw):
    x = np.uint8([1, 255, 0, 2]).view(bool)
    assert tw.argsort(x, descending=True).tolist() == [0, 1, 3, 2]
    assert (tw.argmax(x), tw.sum(x)) == (0, 3)


def test_a_refusal_names_the_input_its_shape_and_the_cause(local):
    with refused(
        "invalid_attribute", "topk: k=12 exceeds the 10 entries on axis 1 of x, float32 (4, 10)"
    ):
        local.topk(np.zeros((4, 10), np.float32), k=12)
    with refused("invalid_attribute", "k=2", "1 entries", "row 1"):
        local.topk([[1, 2, 3], [4, 5, 6]], [[0], [0, -1, 2]], k=2)
    with refused("index_out_of_range", "index 3", "row 1", "exclude"):
        local.topk([[1, 2, 3], [4, 5, 6]], [[0], [3]], k=1)
    with refused("invalid_input", "exclude needs the last axis"):
        local.topk([[1, 2], [3, 4]], [[0], [0]], k=1, axis=0)
    with refused("invalid_attribute", "axis=-1", "int64 ()", "no axes"):
        local.sort(np.array(3))
    with refused("invalid_input", "must be a tensor for axis 0", "row 1"):
        local.sort([[1, 2], [3]], axis=0)


@pytest.mark.parametrize("name", ["argmax", "argmin", "max", "min"])
def test_an_empty_row_needs_a_fill(local, name):
    with refused("invalid_input", "row 1", "empty", "fill"):
        getattr(local, name)([[1], [], [2]], axis=1)
    with refused("invalid_input", "axis 1", "fill"):
        getattr(local, name)(np.zeros((2, 0)), axis=1)
    with refused("invalid_attribute", "int64 cannot hold fill=0.5"):
        getattr(local, name)([1, 2], fill=0.5)
