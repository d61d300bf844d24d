import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference, strategies
from support.checks import assert_same, refused
from tensorwire import Ragged


def best_by_numpy(x, masks, skips, k, largest):
    places = []
    for row, mask, skip in zip(x, masks, skips, strict=True):
        allowed = np.broadcast_to(mask, row.shape).copy()
        allowed[skip] = False
        order = reference.argsort(row, 0, largest)
        places.append(order[allowed[order]][:k])
    values = [row[chosen] for row, chosen in zip(x, places, strict=True)]
    return [reference.joined(values, x.dtype), reference.joined(places, np.int64)]


def flags(data, shape):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    return np.asarray(rng.random(shape) < data.draw(st.sampled_from([0.6, 0.1, 1, 0])))


@given(
    strategies.raggeds(element=())
    | st.sampled_from([(3, 9), (2, 150), (1, 1), (0, 4), (2, 0)]).flatmap(strategies.tensors),
    st.sampled_from([3, 1, 0, 20, 2**40]),
    st.booleans(),
    st.booleans(),
    st.data(),
)
def test_rows_give_their_best_wanted_entries(tw, x, k, largest, excludes, data):
    shapes = [(len(x), 1), ()] + ([] if isinstance(x, Ragged) else [x.shape, x.shape[1:]])
    if shape := data.draw(st.sampled_from([None, None, *[[each] for each in shapes]])):
        where = flags(data, *shape)
        masks = np.broadcast_to(where, (len(x), *(where.shape[-1:] or (1,))))
    else:
        masks = [flags(data, len(row)) for row in x]
        where = reference.joined(masks, np.dtype(bool))
    counts = [min(len(row), 4) * excludes for row in x]
    skips = [
        data.draw(strategies.indices(count, len(row))).astype(int)
        for count, row in zip(counts, x, strict=True)
    ]
    exclude = reference.joined(skips, np.int64) if excludes else None
    got = tw.topk(x, exclude, where, k=k, largest=largest)
    assert_same(got, best_by_numpy(x, masks, skips, k, largest))


@given(strategies.tensors((70,)), st.integers(0, 80), st.booleans(), st.data())
def test_rank_1_gives_rank_1(tw, x, k, largest, data):
    where = flags(data, 70)
    want = best_by_numpy(x[None], [where], [[]], k, largest)
    assert_same(tw.topk(x, where=where, k=k, largest=largest), [each.values for each in want])


@pytest.mark.parametrize("share", [0.001, 0.9])
@pytest.mark.parametrize("k", [10, 5000])
def test_long_rows_in_any_order(local, share, k):
    rng, n = np.random.default_rng(1), 70_001
    x = np.float32([rng.normal(size=n), np.arange(n), np.zeros(n), np.full(n, -np.inf)])
    x[0, ::997] = np.nan
    where, skips = rng.random(x.shape) < share, rng.integers(0, n, (4, 50))
    assert_same(local.topk(x, skips, where, k=k), best_by_numpy(x, where, skips, k, True))


def test_the_lowest_integer_is_no_empty_slot_and_any_byte_but_zero_is_true(tw):
    x, where = np.full(4, np.iinfo(np.int64).min), np.uint8([0, 128, 0, 255]).view(bool)
    assert tw.topk(x, where=where, k=3).indices.tolist() == [1, 3]


def test_refusals(local):
    x = np.zeros((2, 3))
    with refused("invalid_input", "where, int64 (3,), must hold booleans"):
        local.topk(x, where=[1, 0, 1], k=1)
    with refused("invalid_input", "where, bool (2,), does not broadcast to x, float64 (2, 3)"):
        local.topk(x, where=[True, False], k=1)
    with refused("invalid_input", "does not broadcast"):
        local.topk(x[0], where=x > 0, k=1)
    with refused("invalid_input", "does not broadcast"):
        local.topk([[1], [2, 3]], where=[[True, True], [True]], k=1)
    with refused("invalid_input", "where needs the last axis", "axis 0"):
        local.topk(x, where=np.True_, k=1, axis=0)
    with refused("invalid_input", "rank 1 or 2"):
        local.topk(x[None], where=np.True_, k=1)
