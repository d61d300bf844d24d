"""`x[i]`, `.T` and `@` on references, against NumPy."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.checks import assert_same, refused
from tensorwire import InvalidRequestError, Pipeline, Ragged, column

bounds = st.none() | st.integers(-4, 4)
slices = st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -2]))
entries = st.sampled_from([slice(None), None, ...]) | st.integers(-3, 3) | slices
ROWS = [np.arange(n * 2).reshape(n, 2) + 10 * n for n in (3, 1, 4)]


def value_of(tw, build, params=None, **inputs):
    p = Pipeline()
    p.output(out=build(*map(p.input, inputs)))
    return tw.run(p, params, **inputs)["out"]


@settings(max_examples=5 * settings().max_examples)
@given(st.lists(st.integers(0, 4), max_size=4), st.lists(entries, max_size=4).map(tuple))
def test_basic_indices(local, shape, key):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    try:
        want = x[key]
    except IndexError:
        with pytest.raises(InvalidRequestError):
            value_of(local, lambda x: x[key], x=x)
    else:
        assert_same(value_of(local, lambda x: x[key], x=x), np.asarray(want))


@pytest.mark.parametrize(
    ("key", "want"),
    [
        (np.s_[2], ROWS[2]),
        (np.s_[-1, 1:, 0], ROWS[-1][1:, 0]),
        (np.s_[None, np.int8(0)], ROWS[0][None]),
        (np.s_[:, -1], np.stack([row[-1] for row in ROWS])),
        (np.s_[::2, 2], np.stack([row[2] for row in ROWS[::2]])),
        (np.s_[1:], Ragged.from_rows(ROWS[1:])),
        (np.s_[:, -2:], Ragged.from_rows([row[-2:] for row in ROWS])),
        (np.s_[..., ::-1, 1], Ragged.from_rows([row[::-1, 1] for row in ROWS])),
        (np.s_[:, :, None, :], Ragged.from_rows([row[:, None] for row in ROWS])),
        ([2, 0], Ragged.from_rows([ROWS[2], ROWS[0]])),
        ([True, False, True], Ragged.from_rows(ROWS[::2])),
    ],
    ids=str,
)
def test_indices_of_a_ragged_value(local, key, want):
    assert_same(value_of(local, lambda x: x[key], x=Ragged.from_rows(ROWS)), want)


def test_a_parameter_may_be_an_index_or_a_bound(either):
    p = Pipeline()
    p.output(out=p.input("x")[p.param("row"), : p.param("count", 2)])
    assert either.run(p, {"row": -1}, x=ROWS[0].T)["out"].tolist() == [31, 33]


@pytest.mark.parametrize(
    "index", [[2, -3], [[0], [1]], 1, [True, False, True], np.zeros(3, bool), np.zeros(0, int)]
)
def test_a_reference_gathers_or_masks_by_what_it_turns_out_to_be(either, index):
    x = ROWS[0]
    assert_same(value_of(either, lambda x, i: x[i], x=x, i=index), x[index])
    assert_same(value_of(either, lambda x: x[index], x=x), x[index])


def test_a_mask_of_steps_gives_sequences(local):
    x, mask = np.arange(4).reshape(2, 2), [[True, True], [False, True]]
    assert value_of(local, lambda x, i: x[i], x=x, i=mask).tolist() == [[0, 1], [3]]
    p = Pipeline()
    p.output(out=p.sum(p.input("x")[p.input("i")], axis=1))
    assert local.run(p, x=x, i=mask)["out"].tolist() == [1, 3]


def test_wrong_indices_are_refused(local):
    with refused("invalid_input", "indices, bool (2,)", "each of the 3"):
        value_of(local, lambda x, i: x[i], x=ROWS[0], i=[True, False])
    with refused("index_out_of_range", "index 3"):
        value_of(local, lambda x, i: x[i], x=ROWS[0], i=[3])
    with refused("invalid_input", "not booleans"):
        local.gather(ROWS[0], [True, False, True])


def test_indexing_then_reducing_is_fused(local):
    p = Pipeline()
    p.output(out=p.sum(p.input("x")[p.input("i")] * p.input("w")[:, :, None], axis=1))
    inputs = {"x": ROWS[0], "i": [[-1, 0], [1]], "w": [[1, 2], [3]]}
    assert local.run(p, **inputs)["out"].tolist() == [[94, 97], [96, 99]]
    assert local.explain(p, **inputs)["steps"][-1]["fused_with"] == ["gather_1", "multiply_3"]


@pytest.mark.parametrize("shape", [(2,), (3, 2), (2, 2, 2), (4, 2, 3)])
def test_a_product_with_a_transpose_reverses_every_axis(local, shape):
    a, b = np.arange(4.0).reshape(2, 2), np.arange(np.prod(shape), dtype=float).reshape(shape)
    assert_same(value_of(local, lambda a, b: a @ b.T, a=a, b=b), a @ b.T)
    assert_same(value_of(local, lambda b: a @ b.T, b=b), a @ b.T)
    assert_same(value_of(local, lambda b: b.T, b=b), b.T)


def test_a_product_with_a_transposed_table_copies_nothing(local):
    table = np.ones((20_000, 64), np.float32)
    local.tables.put("items", table)
    p = Pipeline()
    q, transposed = p.input("q"), column("items").T
    p.output(operator=q @ transposed, method=p.matmul(q, transposed))
    assert [step["op"] for step in p.to_dict()["steps"]] == ["matmul"] * 2
    local.run(p, q=table[:1])
    tracemalloc.start()
    local.run(p, q=table[:1])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < table.nbytes / 10
