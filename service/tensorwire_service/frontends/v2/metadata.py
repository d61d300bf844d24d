"""A model's inputs and outputs, with the dtypes that the ops' rules give.

Most inputs take any dtype and rank, which the protocol cannot say. So each is listed with its
usual dtype, and each output with the dtype that then follows.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from tensorwire._core.dtypes import BOOL, DTYPES, FLOAT32, INT64, STRING, DType, is_time
from tensorwire._core.errors import NotFoundError, TensorwireError
from tensorwire._core.nulls import plain_value
from tensorwire._core.numbers import Scalar
from tensorwire._core.times import time_dtype
from tensorwire._core.values import ColumnName, Value

from ...engine import weak_numbers
from ...engine.parameters import Parameters
from ...engine.plan import Plan
from ...engine.program import Constant, FromCaller, FromParameter, FromStep, Source, Step, flattened
from ...engine.times import inputs_that_meet
from ...formats.json import to_value
from ...ops.framework.declaration import Op
from ...ops.framework.inference import Slices
from ...ops.framework.tensor_type import TensorType
from ...ops.framework.text import Treatment
from ...resources.context import ExecContext
from .inference import DATATYPES

Metadata: TypeAlias = dict[str, list[dict[str, Any]]]
# Each input has a dtype, a weakly typed number, or a list of these.
Kinds: TypeAlias = Mapping[str, Any]

# The cost of reading an op's example and running its rule, for each of a step's inputs.
_SOURCE_COST = 1 << 18
# An op that moves or orders times sees integers. No op gives this dtype unless it is given it.
_TICKS = DTYPES["int16"]


def op_metadata(op: Op, ctx: ExecContext) -> Metadata:
    inputs = [
        tensor
        for name, slot in op.inputs.items()
        for tensor in _tensors(name, _usual_dtype(op, name), slot.kind == "ragged")
    ]
    tensor_types: dict[str, TensorType] = {}
    variants = [{op.variants.attribute: c} for c in op.variants.outputs] if op.variants else [{}]
    for choices in variants:
        tensor_types |= _outputs(ctx, op, {}, choices)
    outputs = [
        t for name, x in tensor_types.items() for t in _tensors(name, x.dtype, bool(x.ragged))
    ]
    return {"inputs": inputs, "outputs": outputs}


def plan_metadata(
    plan: Plan, read_column: Callable[[ColumnName], Value], ctx: ExecContext
) -> Metadata:
    """Whether a value is ragged depends on what is sent, so each is listed by its plain name."""
    ctx.time_slice.spend(_SOURCE_COST * sum(len(step.sources) for step in plan.steps.values()))
    inputs = _input_dtypes(ctx, plan)
    results: dict[str, Mapping[str, TensorType]] = {}
    numbers: dict[str, Scalar] = {}

    def kind_of(source: Source | list[Source]) -> Any:
        if isinstance(source, list):
            return list(map(kind_of, source))
        if isinstance(source, FromCaller):
            return inputs[source.name]
        if isinstance(source, FromStep):
            return numbers.get(source.step, _output_dtype(results[source.step], source.output))
        if isinstance(source, FromParameter):
            default = plan.defaults.get(source.name)
            return (
                0.0 if default is None else kind_of(Parameters(plan.defaults).as_input(source.name))
            )
        if isinstance(source, Constant):
            return getattr(source.value, "dtype", source.value)
        try:
            return read_column(source).dtype
        except NotFoundError:  # A pipeline may be stored before its tables.
            return FLOAT32

    def follow_steps() -> set[str]:
        """Gives the inputs that meet text or times."""
        meeting_text: set[str] = set()
        for step in plan.steps.values():
            kinds = {name: kind_of(source) for name, source in step.inputs.items()}
            meeting = [name for name in inputs_that_meet(step.op) if name in kinds]
            met = list(flattened(kinds[name] for name in meeting))
            time = next(filter(is_time, met), None)
            if time is not None or (step.op.text and any(type(x) is type(STRING) for x in met)):
                for name in meeting:
                    sources = list(flattened([step.inputs[name]]))
                    meeting_text |= _callers_behind(plan, sources)
                    kinds[name] = _kind_met(step.op, kinds[name], time)
            results[step.id] = {
                name: x.with_dtype(time) if time is not None and x.dtype == _TICKS else x
                for name, x in _step_outputs(ctx, plan, step, kinds).items()
            }
            if step.op.weak_result == "always":
                numbers[step.id] = 1
            elif weak_numbers.is_arithmetic(step.op, kinds):
                numbers[step.id] = _weak_result(step.op, kinds)
        return meeting_text

    if meeting_text := follow_steps():
        inputs |= dict.fromkeys(meeting_text, STRING)
        follow_steps()
    outputs = {name: _dtype_of(kind_of(source)) for name, source in plan.outputs.items()}
    return {
        "inputs": [t for name, dtype in inputs.items() for t in _tensors(name, dtype)],
        "outputs": [t for name, dtype in outputs.items() for t in _tensors(name, dtype)],
    }


def _kind_met(op: Op, kind: Any, time: DType | None) -> Any:
    """What an operand must be if it meets this time, or else text."""
    if isinstance(kind, list):
        return [_kind_met(op, each, time) for each in kind]
    if time is None:
        return STRING
    if not op.is_elementwise:
        return _TICKS
    return kind if is_time(kind) else time_dtype("m", "s") if op.name == "add" else time


def _weak_result(op: Op, kinds: Kinds) -> Any:
    """Only its kind counts, and a large stand-in could be refused by the steps that read it."""
    try:
        return type(weak_numbers.evaluate(op, kinds))(1)
    except TensorwireError:
        return 1.0


def _dtype_of(kind: Any) -> DType:
    return weak_numbers.type_of(kind).dtype if isinstance(kind, int | float) else kind


def _callers_behind(plan: Plan, sources: list[Source]) -> set[str]:
    """The inputs whose entries reach these sources unchanged."""
    names, pending, seen = set(), list(sources), set()
    while pending:
        if isinstance(source := pending.pop(), FromCaller):
            names.add(source.name)
        elif isinstance(source, FromStep) and source.step not in seen:
            seen.add(source.step)
            step = plan.steps[source.step]
            if (use := step.op.text) and use.treatment is Treatment.MOVED:
                pending += flattened(step.inputs[name] for name in use.inputs)
    return names


def _input_dtypes(ctx: ExecContext, plan: Plan) -> dict[str, DType]:
    """An input that ends up as indices holds integers, even if it is reshaped on the way."""
    wanted: dict[Source, DType] = {}
    for step in reversed(plan.steps.values()):
        is_wanted = wanted.get(step.result, FLOAT32) == INT64
        passes_on = (
            is_wanted and _output_dtype(_step_outputs(ctx, plan, step, {}), "out") == FLOAT32
        )
        for name, sources in step.inputs.items():
            dtype = _usual_dtype(step.op, name)
            if passes_on or dtype != FLOAT32:
                wanted |= dict.fromkeys(flattened([sources]), INT64 if dtype == FLOAT32 else dtype)
    return {name: wanted.get(FromCaller(name), FLOAT32) for name in plan.inputs}


def _step_outputs(
    ctx: ExecContext, plan: Plan, step: Step, kinds: Kinds
) -> Mapping[str, TensorType]:
    """Of a step's attributes, only strings and the choice of outputs bear on dtypes."""
    op, choices = step.op, {}
    for name, given in step.attributes.items():
        if isinstance(given, str) and given.startswith("$"):
            given = plan.defaults.get(given[1:])
        chooses_outputs = op.variants and name == op.variants.attribute
        if isinstance(given, str) or (chooses_outputs and given is not None):
            choices[name] = given
    # With the usual dtypes, the plan may be refused; then nothing follows from them.
    with suppress(TensorwireError):
        return _outputs(ctx, op, kinds, choices)
    # A mask does not fit the example's shape, say. What the op only moves still keeps its dtype.
    moved = op.text.inputs if op.text and op.text.treatment is Treatment.MOVED else ()
    with suppress(TensorwireError):
        return _outputs(ctx, op, {name: kinds[name] for name in moved if name in kinds}, {})
    return _outputs(ctx, op, {}, {})


def _output_dtype(outputs: Mapping[str, TensorType], name: str) -> DType:
    """The first output stands for any slice, and for whichever one a parameter chooses."""
    return outputs.get(name, next(iter(outputs.values()))).dtype


def _outputs(
    ctx: ExecContext, op: Op, kinds: Kinds, choices: Mapping[str, Any]
) -> Mapping[str, TensorType]:
    """What the rule gives for tensors with the shapes of the op's example."""
    example = {
        name: TensorType.of(plain_value(to_value(given)))
        for name, given in op.example.inputs.items()
    }
    inputs: dict[str, Any] = {}
    for name, slot in op.inputs.items():
        kind = kinds.get(name, _usual_dtype(op, name))
        if slot.variadic:
            items = kind if isinstance(kind, list) else [kind]
            inputs[name] = [_stand_in(next(iter(example.values())), each) for each in items]
        elif slot.kind == "operand" and isinstance(kind, int | float):
            inputs[name] = kind
        elif name in example:
            inputs[name] = _stand_in(example[name], kind)
    # A string attribute keeps its default, since the example's may change the kind of result.
    parameters = op.attributes.parameters
    fitting = {
        name: given
        for name, given in op.example.attributes.items()
        if not isinstance(parameters[name].default, str)
    }
    inferred = op.infer(inputs, op.attributes.checked({**fitting, **choices}), ctx)
    return {"out0": inferred.outputs.each} if type(inferred.outputs) is Slices else inferred.named


def _stand_in(example: TensorType, kind: Any) -> TensorType:
    return TensorType(_dtype_of(kind), tuple(1 if size is None else size for size in example.shape))


def _usual_dtype(op: Op, name: str) -> DType:
    return INT64 if name in op.integer_inputs else BOOL if name in op.boolean_inputs else FLOAT32


def _tensors(name: str, dtype: DType, is_ragged: bool = False) -> list[dict[str, Any]]:
    parts = {f"{name}.values": dtype, f"{name}.offsets": INT64} if is_ragged else {name: dtype}
    return [{"name": n, "datatype": DATATYPES[each], "shape": [-1]} for n, each in parts.items()]
