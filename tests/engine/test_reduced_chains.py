"""Elementwise steps and then a reduction, against the same plan with its terms as an output."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checks import assert_same, refused
from support.strategies import raggeds, shapes, tensors
from support.tuning import TINY
from tensorwire import Pipeline, Ragged, TensorwireError, column, ops
from tensorwire_service import Embedded
from tensorwire_service.engine.executor import execute
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import Call
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool

REDUCTIONS = ["sum", "mean", "max", "min", "argmax", "argmin", "any", "all", "prod", "var", "std"]
TERMS = {
    "square": lambda p, x, y: x * x,
    "distance": lambda p, x, y: (x - y) * (x - y),
    "power": lambda p, x, y: (x - y) ** 2,
    "filter": lambda p, x, y: (x > y) | (x < 0),
    "choice": lambda p, x, y: p.where(x, x, y),
    "quotient": lambda p, x, y: x // y,
    "broadcast": lambda p, x, y: p.tanh(y) + x,
}


def reduced(tw, terms, name, axis, keeps_terms, **inputs):
    p = Pipeline()
    built = TERMS[terms](p, p.input("x"), p.input("y"))
    outputs = {"out": getattr(p, name)(built, axis=axis), "y": p.input("y")}
    p.output(**outputs, **({"terms": built} if keeps_terms else {}))
    try:
        return tw.run(p, **inputs)["out"]
    except TensorwireError as failure:
        return failure.code, failure.detail


def assert_fused_is_unfused(tw, *arguments, **inputs):
    fused, plain = (reduced(tw, *arguments, keeps, **inputs) for keeps in (False, True))
    if isinstance(plain, tuple):
        assert fused == plain
    else:
        assert_same(fused, plain)


@given(st.data(), shapes(0, 2), st.sampled_from(list(TERMS)), st.booleans())
def test_a_reduced_chain_gives_the_bits_and_errors_of_its_steps(
    local, tune, data, element, terms, tame
):
    tune(**TINY)
    dense = shapes(1, 2).flatmap(lambda shape: tensors((*shape, *element), tame=tame))
    x = data.draw(raggeds(element, None, tame) | dense)
    per_row = (len(x), *(1,) * (x.ndim - 1 - len(element)), *element)
    y = data.draw(tensors(element, tame=tame) | tensors(per_row, tame=tame))
    one = st.integers(0, x.ndim - 1)
    for name in REDUCTIONS:
        axis = data.draw(st.none() | one | (one if "arg" in name else st.lists(one, unique=True)))
        assert_fused_is_unfused(local, terms, name, axis, x=x, y=y)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_a_sum_of_squares_rounds_or_wraps_each_square_in_any_layout(local, dtype):
    x = np.random.default_rng(0).uniform(-100, 100, (300, 1100)).astype(dtype)
    for given_x in (x, x.T, x[:, ::2], np.broadcast_to(x[0], x.shape)):
        for name, axis in (("sum", 0), ("sum", 1), ("mean", 1), ("sum", None)):
            assert_fused_is_unfused(local, "square", name, axis, x=given_x, y=0)


@pytest.mark.parametrize("shape", [(70_001, 3), (601, 1100), (3, 70_001), (13, 17, 1031)])
def test_reduced_chains_at_real_sizes_on_any_number_of_threads(local, shape):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(0, 3, shape), rng.lognormal(0, 3, shape[-1])
    with Embedded(threads=1) as alone:
        for axis in (None, 0, -1, [0, -1]):
            for name in ("sum", "max", "var"):
                got = reduced(local, "distance", name, axis, False, x=x, y=y)
                assert_same(got, reduced(alone, "distance", name, axis, True, x=x, y=y))
                want = getattr((x - y) ** 2, name)(tuple(axis) if type(axis) is list else axis)
                assert_same(got, np.asarray(want), "close")


def test_a_late_refusal_is_not_hidden_by_an_early_answer(local):
    y = np.ones(300_000, np.int64)
    y[-1] = 0
    code, detail = reduced(local, "quotient", "any", None, False, x=y + 1, y=y)
    assert code == "invalid_input"
    assert "by zero, at entry 299999 of y" in detail


def test_booleans_saved_as_255_are_passed_on_as_true(local):
    x = np.uint8([0, 1, 255] * 20_000).view(bool)
    assert reduced(local, "choice", "argmax", None, False, x=x, y=np.array(False)) == 1


def run_in(local, p, nbytes):
    limits = Limits(max_request_bytes=nbytes)
    call = Call(Plan(p.to_dict(), limits).program({}), {})
    return execute(call, local._service.tables, ExecContext(Pool(1), limits))["out"]


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_table_is_reduced_in_far_less_memory_than_its_size(local, axis, is_ragged):
    x = np.random.default_rng(0).integers(-9, 9, (32768, 64)).astype(np.float32)
    local.tables.put("t", Ragged.from_lengths(x.ravel(), [64] * 32768) if is_ragged else x)
    p, squares = Pipeline(), column("t") * column("t")
    p.output(out=p.sum(squares, axis=axis))
    assert_same(run_in(local, p, x.nbytes // 4), np.asarray((x * x).sum(axis, float), np.float32))
    p.output(squares=squares)
    with refused("limit_exceeded"):
        run_in(local, p, x.nbytes // 4)


NUMPY_FUNCTIONS = {
    "nanmean": lambda x: np.nanmean(x, axis=1),
    "average": lambda x: np.average(x, axis=1, weights=np.arange(1, 65, dtype=np.float32) % 2),
    "vecdot": lambda x: np.vecdot(x, x),
    "norm": lambda x: np.linalg.norm(x, ord=0, axis=1),
    "nan_to_num": lambda x: np.nan_to_num(x, nan=3).sum(axis=1),
}


@pytest.mark.parametrize("name", NUMPY_FUNCTIONS)
def test_numpy_functions_that_are_made_of_such_chains_copy_no_table(local, name):
    x = np.random.default_rng(0).integers(-9, 9, (32768, 64)).astype(np.float32)
    x[::7, 5] = np.nan
    local.tables.put("t", x)
    p, function = Pipeline(), NUMPY_FUNCTIONS[name]
    p.output(out=function(column("t")))
    assert_same(run_in(local, p, x.nbytes // 5), function(x))


@pytest.mark.parametrize(
    "terms",
    [
        lambda x, w: (x * w[:, None] + w[::-1, None]) * w.reshape(-1, 1),
        lambda x, w: (x - x.min(axis=0)) * x.max(axis=0) * w.max() + x[0],
        lambda x, w: (x - x[3]) * w[:, None] * x.max(axis=1, keepdims=True),
    ],
)
def test_views_and_reductions_among_a_chains_steps_do_not_cut_it(local, terms):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-9, 9, (32768, 64)), rng.integers(0, 3, 32768)
    local.tables.put("t", {"x": x, "w": w})
    p = Pipeline()
    p.output(out=terms(column("t", "x"), column("t", "w")).sum(axis=0))
    assert_same(run_in(local, p, x.nbytes // 4), terms(x, w).sum(axis=0))


def test_columns_with_nulls_and_times_are_counted_in_less_memory_than_a_mask(local):
    rows = np.arange(1 << 21)
    is_null, days = rows % 3 == 0, (rows % 100).astype("M8[D]")
    local.tables.put("t", pa.table({"n": pa.array(rows % 7, mask=is_null), "day": days}))
    n, day = column("t", "n"), column("t", "day")

    def reduced(expression, nbytes=1 << 20):
        p = Pipeline()
        p.output(out=expression)
        return run_in(local, p, nbytes)

    matches = (rows % 7 > 2) & ~is_null & (days < np.datetime64("1970-02-01"))
    assert reduced(np.count_nonzero((n > 2) & (day < "1970-02-01"))) == matches.sum()
    assert reduced(ops.sum(ops.where(n > 2, 1, 0))) == ((rows % 7 > 2) & ~is_null).sum()
    assert reduced(ops.sum(n.is_null())) == is_null.sum()
    assert not reduced(ops.any(n > 6))
    assert np.isnan(reduced(ops.max(n / 2)))
    assert reduced(ops.all(n >= 0), 1 << 30)
    assert reduced(ops.max(day - day), 1 << 30) == np.timedelta64(0)
    with refused("invalid_input", "takes no null"):
        reduced(ops.sum(n + 1), 1 << 30)
