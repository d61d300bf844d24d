"""any, all, prod, var, std and quantile, and lists of axes for every reduction."""

import math
import warnings
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import reference
from support.checks import assert_problem, assert_same, refused
from support.strategies import axes, raggeds, tensors, values
from tensorwire import Pipeline, Ragged
from tensorwire._core.dtypes import DTYPES, FLOAT64, is_float

# Each dtype compiles its own loops, and these are all the ways in which a loop reads one.
dtypes = st.sampled_from(["float32", "float64", "bfloat16", "int64", "uint8", "bool"]).map(
    DTYPES.get
)
fractions = st.sampled_from([0.5, 0, 1, 0.25, 0.3, 0.99])


def in_float64(function, x, axis, **options):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = np.asarray(function(x.astype(float), axis=axis, **options))
        return result.astype(x.dtype if is_float(x.dtype) else FLOAT64)


def product(x, axis):
    return in_float64(np.prod, x, axis) if is_float(x.dtype) else x.prod(axis)


def quantile(x, axis, q):
    if x.size:
        return np.quantile(x, q, axis)
    return np.full(np.delete(x.shape, axis), np.nan)


def any_axis(data, x):
    return data.draw(axes(x) | st.none()) if x.ndim else None


@given(st.sampled_from(["any", "all"]), dtypes, st.booleans(), st.data())
def test_any_and_all(tw, name, dtype, keepdims, data):
    axis = any_axis(data, x := data.draw(values(dtype=dtype)))
    with np.errstate(invalid="ignore"):
        want = reference.reduced(lambda t, a: getattr(t != 0, name)(a), x, axis, keepdims)
    assert_same(getattr(tw, name)(x, axis=axis, keepdims=keepdims), want)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize("length", [1, 63, 64, 65, 200])
def test_one_entry_anywhere_settles_any_and_all(local, dtype, length):
    x = np.eye(length + 1, length, dtype=dtype)
    for tensor, axis in ((x, 1), (x.T.copy(), 0)):
        assert_same(local.any(tensor, axis=axis), tensor.any(axis))
        assert_same(local.all((tensor == 0).astype(dtype), axis=axis), ~tensor.any(axis))


def test_one_entry_settles_a_fiber_of_many_pieces(local):
    x = np.zeros(3_000_001, bool)
    assert (local.any(x), local.all(~x)) == (False, True)
    for place in (0, 1_500_000, -1):
        x[place] = True
        assert (local.any(x), local.all(~x)) == (True, False)
        x[place] = False


def test_what_counts_as_true(local):
    rows = np.float32([[-0.0], [np.nan], [1e-45]])
    assert local.any(rows, axis=1).tolist() == [False, True, True]
    assert local.all(rows, axis=1).tolist() == [False, True, True]
    odd = np.uint8([255, 2, 1]).view(bool)
    assert (local.all(odd), local.prod(odd), local.var(odd), local.quantile(odd, 1)) == (1, 1, 0, 1)


@given(dtypes, st.booleans(), st.data())
def test_prod(tw, dtype, keepdims, data):
    axis = any_axis(data, x := data.draw(values(dtype=dtype, tame=is_float(dtype))))
    want = reference.reduced(product, x, axis, keepdims)
    assert_same(tw.prod(x, axis=axis, keepdims=keepdims), want, "close")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_the_result_of_prod_can_overflow(tw, dtype):
    limits = np.finfo(dtype)
    big, tiny = 2.0 ** (limits.maxexp - 1), float(limits.smallest_subnormal)
    for factors, want in (
        ([2, 0.5] * 40_000, 1),
        ([big] * 99 + [1 / big] * 99 + [-3], -3),
        ([tiny, big, big], tiny * big * big),
        ([tiny * 4, 0.25], tiny),
        ([big] * 99 + [0], 0),
        ([big, -2], -np.inf),
        ([tiny] * 99, 0),
        ([tiny] * 99 + [np.inf], np.inf),
        ([0, np.inf], np.nan),
        ([2, np.nan], np.nan),
    ):
        x = np.array(factors, dtype)
        assert_same(tw.prod(x), np.array(want, dtype), "value")
        assert_same(tw.prod(np.stack([x, x], 1), axis=0), np.full(2, want, dtype), "value")


@given(
    st.sampled_from(["var", "std"]), dtypes, st.sampled_from([0, 1, 2.5]), st.booleans(), st.data()
)
def test_var_and_std(tw, name, dtype, ddof, keepdims, data):
    axis = any_axis(data, x := data.draw(values(dtype=dtype, tame=dtype == FLOAT64)))
    want = reference.reduced(partial(in_float64, getattr(np, name), ddof=ddof), x, axis, keepdims)
    assert_same(getattr(tw, name)(x, axis=axis, keepdims=keepdims, ddof=ddof), want, "close")


@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e6), ("float64", 1e9), ("int64", 1e9)])
def test_a_large_mean_does_not_swamp_var(tw, dtype, mean):
    x = np.random.default_rng(0).normal(mean, 3, (1001, 2)).astype(dtype)
    columns = [list(map(Fraction, each)) for each in x.T.tolist()]
    want = [sum(v * v for v in c) / len(c) - (sum(c) / len(c)) ** 2 for c in columns]
    for got in (tw.var(x, axis=0), tw.var(x.T, axis=1)):
        np.testing.assert_allclose(got, np.array(want, float), max(np.finfo(got.dtype).eps, 1e-11))


def test_results_do_not_depend_on_threads(local):
    x = np.random.default_rng(0).lognormal(0, 0.001, (1_500_001, 2))
    with type(local)(threads=1) as alone:
        for name in ("var", "prod"):
            for axis in (0, None):
                got = getattr(local, name)(x, axis=axis)
                assert_same(got, getattr(alone, name)(x, axis=axis))
                np.testing.assert_allclose(got, getattr(x, name)(axis), 1e-9)


@given(dtypes, fractions, st.booleans(), st.data())
def test_quantile(tw, dtype, q, keepdims, data):
    axis = any_axis(data, x := data.draw(values(dtype=dtype, tame=is_float(dtype))))
    want = reference.reduced(partial(in_float64, quantile, q=q), x, axis, keepdims)
    assert_same(tw.quantile(x, q, axis=axis, keepdims=keepdims), want, "close")


@given(tensors(dtype=DTYPES["float32"], tame=True, min_rank=1), st.lists(fractions), st.data())
def test_a_list_of_quantiles_leads_the_result(tw, x, q, data):
    axis = data.draw(axes(x))
    rows = [quantile(x.astype(float), axis, each) for each in q]
    want = reference.stacked(rows, FLOAT64, tuple(np.delete(x.shape, axis)))
    assert_same(tw.quantile(x, q, axis=axis), want, "close")


def test_quantiles_of_special_values(either):
    inf, nan, most = np.inf, np.nan, np.finfo(float).max
    rows = [[1, inf], [-inf, 1], [inf, inf], [-inf, inf], [-most, most], [nan, 1, 2], [], [7]]
    want = [
        [1, -inf, inf, -inf, -most, nan, nan, 7],
        [inf, -inf, inf, nan, 0, nan, nan, 7],
        [inf, 1, inf, inf, most, nan, nan, 7],
    ]
    assert_same(either.quantile(rows, [0, 0.5, 1], axis=1), np.array(want), "value")
    for q, row in zip([0, 0.5, 1], want, strict=True):
        assert_same(either.quantile(rows[:5], q, axis=1), np.array(row[:5]), "value")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("q", [0, 0.37, 0.5, 1])
def test_one_quantile_of_long_rows(tw, dtype, q):
    x = np.random.default_rng(0).normal(0, 50, (5, 700)).astype(dtype)
    x[0], x[1] = 3, np.sort(x[1])
    if dtype != "int64":
        x[2, 0] = x[3, -1] = -np.nan
    assert_same(tw.quantile(x, q, axis=1), in_float64(quantile, x, 1, q=q), "close")


def logsumexp(x, **options):
    return np.log(np.exp(x).sum(**options))


WITH_LISTS = {
    **{name: getattr(np, name) for name in ("sum", "prod", "any", "all", "var", "std", "mean")},
    "max": partial(np.max, initial=-math.inf),
    "min": partial(np.min, initial=math.inf),
    "quantile": np.median,
    "logsumexp": logsumexp,
}
OPTIONS = {
    "mean": {"fill": math.nan},
    "max": {"fill": -math.inf},
    "min": {"fill": math.inf},
    "quantile": {"q": 0.5},
}


@given(st.booleans(), st.data())
def test_a_list_of_axes(tw, keepdims, data):
    x = data.draw(tensors(dtype=FLOAT64, tame=True) | raggeds(dtype=FLOAT64, tame=True))
    first = 2 if (is_ragged := isinstance(x, Ragged)) else 0
    chosen = [
        a for a in data.draw(st.permutations(range(first, x.ndim))) if data.draw(st.booleans())
    ]
    listed = [a - x.ndim * data.draw(st.booleans()) for a in chosen]
    flat, axis = x.values if is_ragged else x, tuple(a - is_ragged for a in chosen)
    for name in WITH_LISTS:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            # NumPy's median fails on some empty arrays, where it would equal the mean.
            function = np.mean if name == "quantile" and not flat.size else WITH_LISTS[name]
            want = np.asarray(function(flat, axis=axis, keepdims=keepdims))
        got = getattr(tw, name)(x, axis=listed, keepdims=keepdims, **OPTIONS.get(name, {}))
        assert_same(got, Ragged(want, x.offsets) if is_ragged else want, "close")


@pytest.mark.parametrize("axis", [[1], [-2], [1, 2], [0, 1], [0, 2], []])
def test_fused_reductions_follow_a_list_of_axes(local, axis):
    rng = np.random.default_rng(0)
    table, ids = rng.integers(-9, 9, (6, 4)).astype(np.float32), rng.integers(0, 6, (3, 5))
    p = Pipeline()
    rows, scores = p.gather(p.input("t"), p.input("ids")), p.matmul(p.input("x"), p.input("y"))
    p.output(total=p.sum(rows, axis=axis), best=p.max(scores, axis=axis))
    got = local.run(p, t=table, ids=ids, x=table[ids], y=table.T)
    assert_same(got["total"], table[ids].sum(tuple(axis)), "value")
    assert_same(got["best"], (table[ids] @ table.T).max(tuple(axis)), "value")


@given(st.sampled_from(["sum", "mean", "max", "min"]), dtypes, st.data())
def test_axes_that_are_not_neighbours(tw, name, dtype, data):
    x = data.draw(tensors((3, 2, 5, 4), dtype, tame=is_float(dtype) or name == "mean"))
    axis = data.draw(st.sampled_from([(0, 2), (0, 2, 3), (1, 3), (0, 1, 3)]))
    joined = np.moveaxis(x, axis, range(len(axis))).reshape(-1, *np.delete(x.shape, axis))
    by_numpy = reference.total if name in ("sum", "mean") else reference.extreme
    assert_same(getattr(tw, name)(x, axis=axis), by_numpy(name, joined, 0), "value")


def test_a_sum_over_several_axes_is_rounded_once(local):
    x = np.float32([[[2**24, 1, 0]], [[-(2**24), 0, 0]]]).repeat(2, axis=1)
    assert local.sum(x, axis=[0, 2]).tolist() == [1, 1]


def test_lists_in_a_query(http):
    body = {"x": np.arange(8).reshape(2, 2, 2).tolist()}
    for query in ("axis=[0,2]", "axis=0&axis=2"):
        assert http.post(f"/v1/ops/sum?{query}", json=body).json()["out"]["data"] == [10, 18]
    assert http.post("/v1/ops/quantile?q=0&q=0.5", json=body).json()["out"]["data"] == [0, 3.5]
    reply = http.post("/v1/ops/argmax?axis=[0,2]", json=body)
    assert_problem(reply, 422, "invalid_attribute", "integer")


def test_refusals(local):
    x, ragged = np.ones((2, 3, 0)), [[[1], [2]], [[3]]]
    assert local.sum(ragged, axis=(0, 1, 2)) == 6
    with refused("invalid_attribute", "axis=[1, -2]", "twice"):
        local.sum(x, axis=[1, -2])
    with refused("invalid_attribute", "axis=3 is out of range"):
        local.any(x, axis=[0, 3])
    with refused("invalid_attribute", "an integer, or a list of up to 16"):
        local.var(x, axis=[0, 0.5])
    with refused("invalid_input", "no entries on axes [0, 2]", "fill"):
        local.max(x, axis=[0, 2])
    with refused("invalid_input", "must be a tensor to reduce axis 0 or 1 with another"):
        local.sum(ragged, axis=[1, 2])
    with refused("invalid_input", "must be a tensor for a list as q"):
        local.quantile(ragged, [0.5], axis=2)
    for q in (50, [0.5, -0.1], math.nan):
        with refused("invalid_attribute", "q=", "it should be"):
            local.quantile(x, q)


def test_lists_of_axes_in_the_gpu_worker(gpu):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    p = Pipeline()
    doubled = p.input("x") * 2
    p.output(total=p.sum(doubled, axis=[0, 2]), spread=p.var(doubled, axis=[1, 2]))
    want = {"total": (2 * x).sum((0, 2)), "spread": (2 * x).var((1, 2))}
    assert_same(gpu.run(p, x=x), want, "close")
