"""A call that is replayed from a graph gives what its steps would, whatever its entries."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from math import inf

import numpy as np
import pytest

from support.calls import random_call
from support.checks import assert_same, refused
from support.tuning import TINY
from tensorwire import Ragged, TensorwireError, column, ops, pipeline
from tensorwire_service.engine.executor import execute
from tensorwire_service.engine.prepared import CACHE
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.kernels.cpu.parallel.graphs import Capture, Graph
from tensorwire_service.kernels.cpu.parallel.placeholders import NotCapturable
from tensorwire_service.kernels.cpu.simd.addresses import address_of
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.reference import attribute_schemas
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import Reschedule, SchedulingClass, TimeSlice

RNG, POOL = np.random.default_rng(0), Pool(3)
X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def replays(monkeypatch, tune):
    """Lists whether each replay gave a result. A call is captured the first time that it comes."""
    tune(calls_before_capture=0)
    replay, found = Graph.replay, []

    def noted(*given):
        outputs = replay(*given)
        found.append(outputs is not None)
        return outputs

    monkeypatch.setattr(Graph, "replay", noted)
    return found


def run(name, inputs, ctx=None, **attributes):
    call = Call(single_op(OPS[name], attributes), inputs)
    return execute(call, {}, ctx or ExecContext(POOL, Limits()))


def redrawn(rng, given):
    """Has the same layout and other entries, of which some are no good as indices or divisors."""
    if isinstance(given, list):
        return [redrawn(rng, each) for each in given]
    if isinstance(given, Ragged):
        return Ragged(redrawn(rng, given.values), given.offsets)
    if not isinstance(given, np.ndarray):
        return {1: 1, 0.5: -2.75, -300: -400}[given]
    return np.asarray(rng.integers(rng.choice([0, 0, -1]), 3, given.shape)).astype(given.dtype)


def outcome(name, inputs, attributes):
    try:
        return run(name, inputs, **attributes)
    except TensorwireError as failure:
        return failure.detail


@pytest.mark.parametrize("thresholds", [{}, TINY], ids=["usual thresholds", "tiny thresholds"])
def test_every_op_gives_the_same_bits_and_errors_on_other_entries(replays, tune, thresholds):
    tune(**thresholds)
    rng, replayed = np.random.default_rng(len(thresholds)), set()
    for op in (each for each in OPS.values() if not each.alias_of):
        schemas = attribute_schemas(op)
        for _ in range(30):
            inputs, attributes = random_call(rng, op, schemas)
            others = {name: redrawn(rng, each) for name, each in inputs.items()}
            tune(calls_before_capture=inf)
            expected = outcome(op.name, others, attributes)
            tune(calls_before_capture=0)
            outcome(op.name, inputs, attributes)
            replays.clear()
            got = outcome(op.name, others, attributes)
            if isinstance(expected, str):
                assert got == expected
            else:
                assert_same(got, expected)
            replayed |= {op.name} if any(replays) else set()
    assert replayed >= {"add", "exp", "sum", "argmax", "var", "softmax", "gather"}


def test_a_call_is_captured_when_it_comes_for_the_third_time(local, replays, tune):
    tune(calls_before_capture=2)
    doubled = pipeline(lambda x: (x * 2).sum(axis=1))
    for call in range(5):
        assert_same(local.run(doubled, x=X + call)["out"], ((X + call) * 2).sum(axis=1))
    assert replays == [True] * 3


def test_a_parameter_changes_between_replays_and_keeps_its_weak_dtype(local, replays):
    @pipeline
    def scaled(x, small, *, a, n):
        return {"y": np.tanh(x * 0) + x * a, "fits": small < n, "both": (x > a) & (small < n)}

    small = np.array([-100, 1, 2, 100], np.int8)
    for a, n in ((0.1, 2), (1e300, 3), (-0.0, 2), (2.5, 200), (3, 201), (2, -200)):
        with np.errstate(all="ignore"):
            y, fits = X * 0 + X * a, small < n
            expected = {"y": y, "fits": fits, "both": (a < X) & fits}
        assert_same(local.run(scaled, x=X, small=small, a=a, n=n), expected, "value")
    assert replays == [True] * 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, *, a: x * (1 - a),
        lambda x, *, a: x * -a,
        lambda x, *, a: x * (a > 2),
        lambda x, *, a: x**a,
        lambda x, *, a: x[:, a] + 1,
        lambda x, *, a: x[:, :a] + 1,
    ],
)
def test_a_number_whose_value_decides_more_than_an_operand_is_never_baked_in(
    local, replays, function
):
    plan = pipeline(function)
    for a in (2, 3, 2):
        assert_same(local.run(plan, x=X, a=a)["out"], function(X, a=a), "close")


def test_how_a_parameter_was_written_is_never_baked_in(local, replays):
    plan = {
        "steps": [{"id": "out", "expr": "where(a == '7x', x, -x) + where(b == 'true', 1, 0)"}],
        "outputs": {"out": "out"},
        "params": {"a": None, "b": None},
    }
    for flag in (True, False, True):
        assert_same(local.run(plan, x=X, a=7, b=flag)["out"], flag - X.astype(float), "value")


def test_a_replay_holds_only_its_results_afterwards(replays):
    ctx = ExecContext(POOL, Limits(1 << 30))
    assert run("var", {"x": np.ones((1000, 3), np.float32)}, ctx, axis=1)["out"].nbytes == 4000
    assert replays == [True] and ctx.budget.held == 4000


def test_layouts_that_differ_only_in_strides_lengths_or_sharing_are_told_apart(local, replays):
    difference = pipeline(lambda x, y: (x - y).sum(axis=1))
    for y in 2 * [X, X + 1, np.asfortranarray(X * 3), X[::-1], np.broadcast_to(X[1], X.shape)]:
        assert_same(local.run(difference, x=X, y=y)["out"], (X - y).sum(axis=1))
    for lengths in 2 * [[1, 2], [2, 1], [0, 3]]:
        rows = Ragged.from_lengths(X, lengths)
        assert local.sum(rows, axis=1).tolist() == [each.sum(0).tolist() for each in rows]
    assert len(replays) == 16


def test_entries_that_a_kernel_refuses_go_to_the_steps(local, replays):
    bags = pipeline(lambda table, rows: table[rows].sum(axis=1))
    for rows in ([[0, 2]], [[-1, 1]], [[1, 1]]):
        assert_same(local.run(bags, table=X, rows=np.array(rows))["out"], X[rows, :].sum(axis=1))
    with refused("index_out_of_range", f"index {2**40} at row 0, entry 1"):
        local.run(bags, table=X, rows=np.array([[0, 2**40]]))
    assert replays == [True, False, True, False]


def test_a_replay_reads_the_tables_current_version(local, replays):
    local.tables.put("stock", {"id": [1, 2], "count": [5, 7]}, key="id")
    total = pipeline(lambda x: (column("stock", "count") * x).sum())
    for count in (1, 10):
        local.tables.upsert("stock", {"id": [2], "count": [count]})
        assert local.run(total, x=np.array([1, 2]))["out"] == 5 + 2 * count
    assert replays == [True, True]
    found = pipeline(lambda x: ops.lookup(column("stock", "id"), x) + 0)
    assert local.run(found, x=np.array([2]))["out"].tolist() == [1]
    local.tables.put("stock", {"id": [2, 1], "count": [0, 0]})
    assert local.run(found, x=np.array([2]))["out"].tolist() == [0]


def test_threads_replay_one_graph_at_once_and_share_no_result(local, replays, tune):
    tune(split_cost=1 << 10)
    plan = pipeline(lambda x: np.argmax(np.abs(x - 3), axis=None))
    inputs = list(RNG.normal(size=(200, 300, 300)).astype(np.float32))
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda x: local.run(plan, x=x)["out"], inputs))
    assert results == [np.abs(x - 3).argmax() for x in inputs]
    assert replays == [True] * len(inputs)


def test_a_graph_keeps_nothing_of_its_request_and_is_counted_in_the_cache(replays):
    values, offsets = np.ones((5000, 2)), np.arange(5001)
    run("cumsum", {"x": Ragged._trusted(values[:], offsets[:])}, axis=1)
    freed = [weakref.ref(each) for each in (values, offsets)]
    del values, offsets
    assert replays == [True] and not any(each() is not None for each in freed)
    assert CACHE._steps > 20


def test_a_replay_keeps_to_the_requests_limits(replays, tune):
    tune(chunk_cost=1 << 12)
    inputs = {"x": np.ones(1 << 17)}
    run("exp", inputs)
    with refused("limit_exceeded", "exp", "float64 (131072,)", "max_request_bytes"):
        run("exp", inputs, ExecContext(POOL, Limits(max_request_bytes=1000)))
    (abandoned := ExecContext(POOL, Limits())).deadline.is_abandoned = True
    with refused("compute_timeout"):
        run("exp", inputs, abandoned)
    run(
        "exp",
        inputs,
        heavy := ExecContext(POOL, Limits(1 << 30), None, TimeSlice(SchedulingClass.HEAVY)),
    )
    assert heavy.budget.held >= inputs["x"].nbytes
    with pytest.raises(Reschedule):
        run("exp", inputs, ExecContext(POOL, Limits(), None, TimeSlice(SchedulingClass.INLINE)))


def test_a_served_call_is_replayed_with_each_requests_own_values(remote):
    plan = pipeline(lambda x, rows, *, least: np.maximum(x[rows].mean(axis=1), least))
    for least in range(6):
        x, rows = RNG.integers(0, 9, (5, 3)).astype(float), RNG.integers(-(least == 4), 5, (2, 4))
        for given in ({"x": x, "rows": rows}, {"x": x.tolist(), "rows": rows.tolist()}):
            got = remote.run(plan, least=least + 0.5, **given)["out"]
            assert_same(got, np.maximum(x[rows].mean(axis=1), least + 0.5))


@pytest.mark.parametrize(
    "read",
    [
        bool,
        list,
        np.asarray,
        lambda x: x == 0,
        lambda x: X + x,
        lambda x: x[0, 0],
        lambda x: x[[0]],
        lambda x: x.transpose().ravel(),
        lambda x: x.item(0),
        lambda _: address_of(np.zeros(3)),
    ],
)
def test_a_capture_ends_at_anything_that_could_depend_on_entries(read):
    with Capture(ExecContext(POOL, Limits())) as capture:
        placeholder = capture.input(X)
        with pytest.raises((NotCapturable, AttributeError)):
            read(placeholder)
