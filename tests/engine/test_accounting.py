"""What the engine does with a rule: the budget, the time slice, and the pass without data."""

from contextlib import suppress

import numpy as np
import pytest

from support.checks import refused
from tensorwire import InvalidRequestError, Pipeline, Ragged, Tensor, column
from tensorwire._core.values import ColumnName
from tensorwire_service.engine.bound_step import BoundStep
from tensorwire_service.engine.executor import execute
from tensorwire_service.engine.plan import Plan
from tensorwire_service.engine.program import Call, single_op
from tensorwire_service.engine.shape_inference import InferredProgram
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.declaration import Example, Op, op
from tensorwire_service.ops.framework.inference import Inferred
from tensorwire_service.ops.framework.tensor_type import TensorType
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.deadline import Deadline
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.resources.time_slice import (
    INLINE_COST,
    LIGHT_COST,
    Reschedule,
    SchedulingClass,
    TimeSlice,
)

MIB = 1 << 20


def context_on(scheduling_class=None, **limits):
    return ExecContext(Pool(1), Limits(**limits), time_slice=TimeSlice(scheduling_class))


def run_unique(x, ctx, calls, outputs=None, **declared):
    """An op that only calls NumPy, with a rule that says no more than it is given."""

    def unique(ctx: ExecContext, x: Tensor) -> Tensor:
        calls.append(len(x))
        return np.unique(x)

    def rule(x):
        return Inferred(outputs or TensorType(x.dtype, (x.size,), is_bound=True), **declared)

    [step] = single_op(Op("unique", unique, Example({"x": [1]}), rule), {}).steps
    return BoundStep(step, {"x": x}).run(ctx)["out"]


def test_an_op_cannot_be_declared_without_a_rule():
    with pytest.raises(TypeError, match="rule"):
        op(Example({"x": [1]}))


def test_an_op_that_counts_nothing_cannot_escape_the_memory_limit():
    x, calls = np.arange(200_000), []
    with refused("limit_exceeded", "unique", "working memory", "max_request_bytes"):
        run_unique(x, context_on(max_request_bytes=4 * x.nbytes), calls)
    assert not calls
    ctx = context_on(max_request_bytes=32 * x.nbytes)
    assert len(run_unique(x, ctx, calls)) == len(x)
    assert ctx.budget.held == x.nbytes


@pytest.mark.parametrize("scheduling_class", [SchedulingClass.INLINE, SchedulingClass.LIGHT])
def test_an_op_of_unknown_cost_runs_only_on_a_heavy_thread(scheduling_class):
    x, calls = np.array([3, 1, 3]), []
    with pytest.raises(Reschedule) as moved:
        run_unique(x, context_on(scheduling_class), calls)
    assert (moved.value.needed, calls) == (SchedulingClass.HEAVY, [])
    assert run_unique(x, context_on(SchedulingClass.HEAVY), calls).tolist() == [1, 3]


def test_a_declared_cost_is_spent_even_if_the_op_spends_nothing():
    x, calls, ctx = np.array([3, 1, 3]), [], context_on(SchedulingClass.INLINE)
    cost = INLINE_COST // 3 + 1
    for _ in range(2):
        run_unique(x, ctx, calls, cost=cost)
    assert ctx.time_slice.allowance == INLINE_COST - 2 * cost
    with pytest.raises(Reschedule) as moved:
        run_unique(x, ctx, calls, cost=cost)
    assert (moved.value.needed, len(calls)) == (SchedulingClass.LIGHT, 2)


def test_a_shared_scan_costs_the_time_slice_nothing():
    table = np.broadcast_to(np.float32(0), (1_000_000, 64))
    inputs, ctx = {"queries": table[:1], "table": table}, context_on(SchedulingClass.INLINE)
    attributes = OPS["search"].attributes.checked({"k": 1})
    assert OPS["search"].infer(inputs, attributes, ctx, ["table"]).cost < 1000
    assert OPS["search"].infer(inputs, attributes, ctx).cost > LIGHT_COST


@pytest.mark.parametrize(
    "outputs",
    [
        TensorType(np.dtype(np.int64), (3,)),
        TensorType(np.dtype(np.int64), (1,), is_bound=True),
        TensorType(np.dtype(np.int32), (2,)),
        TensorType.sequences(np.dtype(np.int64), 2, 2),
        {"values": TensorType(np.dtype(np.int64), (2,))},
    ],
    ids=repr,
)
def test_a_result_that_breaks_its_rule_is_caught(outputs):
    with refused("internal", "unique", "int64 (2,)", "rule"):
        run_unique(np.array([3, 1, 3]), context_on(), [], outputs)


def test_a_result_too_large_is_refused_before_its_entries_are_read(local):
    inputs = {"x": np.zeros((2, MIB), np.int8), "indices": np.full(64, 7)}
    with refused("limit_exceeded", "gather", f"int8 (64, {MIB})"):
        run(local, "gather", inputs, context_on(max_request_bytes=8 * MIB))


def run(local, name, inputs, ctx, **attributes):
    return execute(Call(single_op(OPS[name], attributes), inputs), local._service.tables, ctx)


def test_loose_bounds_views_and_tables_are_not_charged(local):
    skewed = Ragged.from_lengths(np.zeros(MIB), [MIB - 999] + [1] * 999)
    table = np.zeros((1000, 1000))
    local.tables.put("t", {"skewed": skewed, "table": table, "ids": np.arange(MIB, dtype=np.int32)})
    skewed, table, ids = (ColumnName("t", name) for name in ("skewed", "table", "ids"))
    for name, inputs, attributes in [
        ("gather", {"x": skewed, "indices": np.arange(1, 1000)}, {}),
        ("unpack", {"x": skewed}, {"length": 2}),
        ("pack", {"x": table, "lengths": np.ones(1000, int)}, {}),
        ("ngrams", {"x": skewed}, {"n": MIB - 500}),
        ("lookup", {"keys": ids, "ids": np.array([[5, -1]])}, {"missing": "drop"}),
        ("reshape", {"x": table}, {"shape": [-1]}),
        ("expand_dims", {"x": skewed}, {"axis": 2}),
        ("sequence_stack", {"x": skewed}, {}),
        ("unstack", {"x": table}, {}),
        ("sum", {"x": table}, {"axis": 1}),
    ]:
        assert run(local, name, inputs, context_on(max_request_bytes=MIB), **attributes)


def test_one_row_of_a_huge_table_stays_in_its_time_slice(local):
    rows = 2 * MIB
    ids = np.arange(rows)
    ragged, even = (Ragged.from_lengths(ids, lengths) for lengths in (ids % 2 * 2, ids * 0 + 1))
    local.tables.put("t", {"ids": ids, "ragged": ragged, "even": even})
    ids, one = ColumnName("t", "ids"), np.array([7])
    for name, inputs in [
        ("gather", {"x": ids, "indices": one}),
        ("gather", {"x": ColumnName("t", "ragged"), "indices": one}),
        ("gather", {"x": ColumnName("t", "even"), "indices": one[None]}),
        ("lookup", {"keys": ids, "ids": one}),
    ]:
        want = run(local, name, inputs, context_on())["out"].tolist()  # It compiles, and indexes.
        ctx = context_on(SchedulingClass.LIGHT)
        assert run(local, name, inputs, ctx)["out"].tolist() == want
        assert LIGHT_COST - ctx.time_slice.allowance < INLINE_COST
    with pytest.raises(Reschedule):
        run(local, "argsort", {"x": ids}, context_on(SchedulingClass.LIGHT))


def test_keys_are_converted_a_piece_at_a_time(local, tune):
    tune(stretch=1000)
    keys = np.arange(100_000, dtype=np.float32)
    # The index itself has 2 MiB of slots, and the keys as int64.
    ctx = context_on(max_request_bytes=2 * MIB + 8 * len(keys) + 100_000)
    found = run(local, "lookup", {"keys": keys, "ids": np.array([99_999, 1000])}, ctx)
    assert found["out"].tolist() == [99_999, 1000]
    for key, words in ((0.5, "0.5 at entry 2500 of keys"), (1e30, "key at entry 2500 of keys")):
        keys[2500] = key
        with refused("invalid_input", words):
            local.lookup(keys, [1])


class CountedDeadline(Deadline):
    checks = 0

    def check(self):
        self.checks += 1


ZEROS, LAST_IS_BAD = np.zeros(5000, int), np.array([0.0] * 4999 + [np.inf])
SINGLES = Ragged.from_lengths(ZEROS, ZEROS + 1)
UNEVEN = Ragged.from_lengths(ZEROS, [1] * 4998 + [0, 2])


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("gather", {"x": ZEROS, "indices": ZEROS - 1}, {}),
        ("gather", {"x": ZEROS, "indices": ZEROS + 9000}, {"mode": "wrap"}),
        ("gather", {"x": ZEROS, "indices": LAST_IS_BAD}, {}),
        ("gather", {"x": SINGLES, "indices": ZEROS}, {}),
        ("astype", {"x": LAST_IS_BAD}, {"dtype": "int8"}),
        ("lookup", {"keys": ZEROS[:1], "ids": ZEROS}, {"missing": "drop"}),
        ("reshape", {"x": UNEVEN}, {"shape": [-1]}),
        ("pack", {"x": ZEROS[:, None], "lengths": ZEROS}, {}),
        ("unpack", {"x": SINGLES}, {"length": 1}),
        ("ngrams", {"x": SINGLES}, {"n": 2}),
        ("sequence_last", {"x": SINGLES}, {}),
        ("mxnet.true_divide", {"lhs": ZEROS, "rhs": ZEROS + 1}, {}),
    ],
)
def test_numpy_passes_over_indices_watch_the_deadline(local, tune, name, inputs, attributes):
    tune(stretch=100)
    ctx = ExecContext(Pool(1), Limits(), deadline=(deadline := CountedDeadline()))
    with suppress(InvalidRequestError):
        run(local, name, inputs, ctx, **attributes)
    assert deadline.checks >= len(ZEROS) // 100 - 1


def inferred_for(p, **inputs):
    table = np.broadcast_to(np.float32(0), (10**9, 8))
    return InferredProgram(
        Plan(p.to_dict(), Limits()).program({}), inputs, lambda _: table, context_on()
    )


def test_a_plan_is_inferred_without_its_data():
    p = Pipeline()
    user = p.mean(p.gather(column("items"), p.input("ids")), axis=1)
    best = p.topk(p.matmul(user, column("items"), transpose_y=True), k=5)
    p.output(best=best.indices)
    inferred = inferred_for(p, ids=Ragged.from_rows([[1, 2], [3]]))
    assert [list(map(repr, each.named.values())) for each in inferred.steps.values()] == [
        ["float32 (2, ragged, 8)"],
        ["float32 (2, 8)"],
        ["float32 (2, 1000000000)"],
        ["float32 (2, 5)", "int64 (2, 5)"],
    ]
    assert (inferred.bounded, inferred.output_bytes) == (set(), 2 * 5 * 8)
    with refused("invalid_attribute", "(mean): axis=1 is out of range for x, float32 (8,)"):
        inferred_for(p, ids=np.array(1))


def test_a_refusal_that_rests_on_a_bound_is_not_raised(local):
    p = Pipeline()
    known = p.lookup([4, 5, 6], p.input("ids"), missing="drop")
    p.output(out=p.sum(p.reshape(known, [2])), sorted=p.sort(known))
    ids = np.array([4, 9, 6])
    inferred = inferred_for(p, ids=ids)
    assert not inferred.is_complete
    assert (len(inferred.steps), len(inferred.bounded)) == (2, 4)
    assert local.run(p, ids=ids)["out"] == 2
