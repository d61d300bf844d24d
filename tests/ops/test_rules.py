"""Every op's rule against its real results."""

from contextlib import suppress
from itertools import islice

import numpy as np
import pytest
from hypothesis import given

from support.calls import random_call
from support.strategies import seeds
from tensorwire import Ragged, TensorwireError
from tensorwire_service.engine.bound_step import BoundStep
from tensorwire_service.engine.prepared import prepare
from tensorwire_service.engine.program import single_op
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.reference import attribute_schemas
from tensorwire_service.ops.framework.tensor_type import RaggedAxis, TensorType
from tensorwire_service.resources.context import ExecContext
from tensorwire_service.resources.limits import Limits
from tensorwire_service.resources.pool import Pool
from tensorwire_service.search.params import SearchRequest
from tensorwire_service.search.planner import result_of, search_alone
from tensorwire_service.search.tasks import SearchTask

POOL = Pool(1)
each_op = pytest.mark.parametrize(
    "op", [op for op in OPS.values() if not op.alias_of], ids=lambda op: op.name
)


def new_context():
    return ExecContext(POOL, Limits())


def without_offsets(given):
    if isinstance(given, list):
        return list(map(without_offsets, given))
    if isinstance(given, Ragged):
        return TensorType.sequences(given.dtype, len(given), len(given.values), given.shape[2:])
    return given if isinstance(given, int | float) else TensorType.of(given)


def check_rule(op, inputs, attributes):
    """Gives whether the call was accepted."""
    try:
        [step] = single_op(op, attributes).steps
        inferred = BoundStep(step, inputs).infer(new_context())
    except TensorwireError:
        return False
    ctx = new_context()
    try:
        result = prepare(step, inputs, (), ctx).call(ctx, inputs)
        if isinstance(result, SearchRequest):
            search_alone(ctx, task := SearchTask(ctx, result.table, result.params), None)
            result = result.finish(result_of(ctx, task, None))
    except TensorwireError:  # For its entries.
        return False
    if isinstance(result, list):
        result = {f"out{position}": value for position, value in enumerate(result)}
    results = getattr(result, "_asdict", lambda: result)()
    results = results if isinstance(results, dict) else {"out": results}

    assert list(results) == list(inferred.named)
    for name, value in results.items():
        tensor_type = inferred.named[name]
        assert (value.dtype, isinstance(value, Ragged)) == (
            tensor_type.dtype,
            tensor_type.ragged is not None,
        )
        assert op.output_kind in ("Value", "Ragged" if tensor_type.ragged else "Tensor")
        flat = value.values if tensor_type.ragged else value
        if tensor_type.ragged:
            assert len(value) == tensor_type.ragged.count or tensor_type.ragged.may_be_fewer
            assert len(value) <= tensor_type.ragged.count
            assert tensor_type.is_bound or np.array_equal(value.offsets, tensor_type.ragged.offsets)
        if tensor_type.is_bound:
            spare = np.subtract(tensor_type.flat_shape, flat.shape)
            # Only `repeat` can grow an axis other than the first.
            loose = spare.argmax() if op.name == "repeat" else 0
            assert (spare >= 0).all() and not np.delete(spare, loose).any()
        else:
            assert flat.shape == tensor_type.flat_shape
    # So a rule refuses nothing that the op's own reservations would have let through.
    assert inferred.output_bytes <= ctx.budget.held

    # With no offsets at hand, a rule may not know; but what it does say still holds.
    with suppress(TensorwireError):
        vague = {name: without_offsets(each) for name, each in inputs.items()}
        bounds = BoundStep(step, vague).infer(new_context()).named
        for name, value in results.items():
            assert value.dtype == bounds[name].dtype
            assert TensorType.of(value).size <= bounds[name].size
    return True


@each_op
def test_a_rule_foresees_its_op(op):
    schemas = attribute_schemas(op)

    @given(seeds)
    def check(seed):
        rng = np.random.default_rng(seed)
        for _ in range(5):
            check_rule(op, *random_call(rng, op, schemas))

    check()
    # Few random calls suit an op with many inputs, so go on until some have.
    rng = np.random.default_rng(0)
    more = (check_rule(op, *random_call(rng, op, schemas)) for _ in range(3000))
    assert len(list(islice(filter(None, more), 5))) == 5
    examples = {name: to_value(each) for name, each in op.example.inputs.items()}
    if variadic := [name for name, slot in op.inputs.items() if slot.variadic]:
        examples = {variadic[0]: list(examples.values())}
    assert check_rule(op, examples, op.example.attributes)


def test_a_kept_forecast_serves_only_the_same_call(local):
    x = np.zeros(2, np.float32)
    for number in (1, True, 1.0, 0.0, -0.0, 0.0):
        for each in (x, x.astype(bool), x[:1]):
            want = np.multiply(each, number)
            got = local.multiply(each, number)
            assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())
    for rows in ([[1], [2, 3]], [[1, 2], [3]]):
        assert local.sort(Ragged.from_rows(rows)).tolist() == rows


def test_a_spec_describes_only_values_within_it():
    int64, rows = np.dtype(np.int64), Ragged.from_rows([[1, 2], [3]])
    assert TensorType.sequences(int64, 2, 3).describes(rows) and TensorType.sequences(
        int64, 2, 9
    ).describes(rows)
    assert TensorType(int64, (9,), is_bound=True).describes(rows.values)
    for wrong in (
        TensorType.sequences(int64, 2, 2),
        TensorType.sequences(int64, 3, 3),
        TensorType.sequences(np.dtype(np.int32), 2, 3),
        TensorType.sequences(int64, 2, 3, (1,)),
        TensorType(int64, (4,), RaggedAxis(2, 4)),
        TensorType(int64, (3,)),
    ):
        assert not wrong.describes(rows)
    assert not TensorType.of(rows).describes(rows.values)
