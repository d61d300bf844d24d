"""Runs one step. Its rule comes first, and its result is checked against the rule's answer."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVarTuple

import numpy as np

from tensorwire._core.errors import TensorwireError, error
from tensorwire._core.nulls import plain_value
from tensorwire._core.text import Text
from tensorwire._core.values import Value, describe, entries

from ..kernels.drivers import is_in_gpu_worker, on_host
from ..ops.framework.inference import Inferred, Slices
from ..ops.framework.stored import StoredColumn
from ..ops.framework.tensor_type import TensorType
from ..ops.framework.text import Treatment, holds_text
from ..ops.framework.times import holds_times
from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass
from ..search.params import SearchRequest
from . import text_codes
from .nulls import holds_nulls, run_with_nulls
from .pending_search import Outcome
from .prepared import CACHE, PreparedStep, key_of, prepare
from .program import Constant, FromParameter, Step
from .times import run_on_ticks
from .untyped import lacks_the_other_side, needs_typing, still_untyped, with_dtypes

Ts = TypeVarTuple("Ts")


class BoundStep:
    """A step with its inputs at hand. A `TensorType` stands for an input that is never built."""

    __slots__ = ("columns", "inputs", "parameters", "step")

    def __init__(
        self,
        step: Step,
        inputs: Mapping[str, Any],
        columns: Mapping[str, StoredColumn] = {},
        parameters: Mapping[FromParameter, Constant] = {},
    ) -> None:
        self.step = step
        self.inputs = inputs
        # The inputs that are stored columns.
        self.columns = columns
        # The program's parameters, which tell how an input was written.
        self.parameters = parameters

    def with_inputs(self, **more: Any) -> "BoundStep":
        return BoundStep(self.step, {**more, **self.inputs}, self.columns, self.parameters)

    def infer(self, ctx: ExecContext) -> Inferred[Any]:
        try:
            return prepare(self.step, self.inputs, self.columns, ctx).inferred
        except TensorwireError as failure:
            raise self.named(failure) from None

    def run(self, ctx: ExecContext) -> Any:
        """The step's `Outcome`: its outputs by name, or the search that it asks for."""
        step, inputs, columns = self.step, self.inputs, self.columns
        if (step.op.cuda is None or step.op.needs_host_inputs) and is_in_gpu_worker(ctx):
            inputs = {name: on_host(value) for name, value in inputs.items()}
        prepared = CACHE.get(key := key_of(step, inputs, columns))
        try:
            if prepared.needs_typing if prepared else needs_typing(step, inputs.values()):
                inputs = with_dtypes(ctx, step, inputs, columns, self.parameters)
                outcome = self._run_converted(ctx, step, inputs)
                is_done = isinstance(outcome, dict)
                return still_untyped(step, self.inputs, outcome) if is_done else outcome
            if not prepared:
                CACHE.keep(key, prepared := PreparedStep(step, inputs, columns, ctx))
            return run_checked(prepared.inferred, ctx, prepared.call, ctx, inputs, columns)
        except TensorwireError as failure:
            raise step_error(step, inputs, failure) from None

    def _run_converted(self, ctx: ExecContext, step: Step, inputs: Mapping[str, Any]) -> Any:
        """Hands the op ticks for times, plain values for those with nulls, and codes for text."""

        def run(other: Step, given: Mapping[str, Any]) -> Any:
            typed = given if other.op is step.op else with_dtypes(ctx, other, given)
            return self._run_converted(ctx, other, typed)

        op = step.op
        if not op.is_elementwise:
            if any(map(holds_times, inputs.values())):
                return run_on_ticks(ctx, step, inputs, run)
            if any(holds_nulls(x) for name, x in inputs.items() if name not in op.nullable_inputs):
                return run_with_nulls(ctx, step, inputs, run)
        coded = text_codes.coded(ctx, step, inputs, self._columns_among(inputs))
        if coded.attributes is not step.attributes:
            step = replace(step, attributes=coded.attributes)
        prepared = prepare(step, coded.inputs, coded.columns, ctx)
        arguments = ctx, coded.inputs, coded.columns
        outcome = run_checked(prepared.inferred, ctx, prepared.call, *arguments)
        # A search gives no text.
        return coded.decoded(ctx, outcome) if isinstance(outcome, dict) else outcome

    def _columns_among(self, inputs: Mapping[str, Any]) -> dict[str, StoredColumn]:
        """The columns that have not been converted, so that their indexes still serve."""
        return {
            name: column
            for name, column in self.columns.items()
            if name in inputs and _stored_array(inputs[name]) is _stored_array(column.value)
        }

    def on_codes(self, ctx: ExecContext, takes_nulls: bool = False) -> "BoundStep | None":
        """Returns the step with no text in its inputs, or None if it cannot join a fused chain.

        `takes_nulls` says whether the chain takes nulls and times.
        """
        step, inputs, columns = self.step, self.inputs, self.columns
        if needs_typing(step, inputs.values()):
            if lacks_the_other_side(step, inputs):
                return None
            with self.named_in_errors():
                inputs = with_dtypes(ctx, step, inputs, columns, self.parameters)
                columns = self._columns_among(inputs)
                if any(map(holds_text, inputs.values())):
                    use = step.op.text
                    gives_no_text = use and use.treatment in (Treatment.COMPARED, Treatment.IGNORED)
                    if not (use and gives_no_text and set(use.inputs) <= set(inputs)):
                        return None
                    inputs, _, columns, *_ = text_codes.coded(ctx, step, inputs, columns)
        if not takes_nulls and any(holds_nulls(x) or holds_times(x) for x in inputs.values()):
            return None
        return self if inputs is self.inputs else BoundStep(step, inputs, columns)

    def named_in_errors(self) -> "_NamedInErrors":
        """Errors read as they would if the step had run by itself."""
        return _NamedInErrors(self)

    def named(self, failure: TensorwireError) -> TensorwireError:
        return step_error(self.step, self.inputs, failure)


class _NamedInErrors:
    def __init__(self, bound: BoundStep) -> None:
        self._bound = bound

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        if isinstance(raised, TensorwireError):
            raise self._bound.named(raised) from None


def _stored_array(given: Any) -> object:
    values = entries(given) if hasattr(given, "dtype") else None
    return values.codes if isinstance(values, Text) else values


def step_error(step: Step, inputs: Mapping[str, Any], failure: TensorwireError) -> TensorwireError:
    return error(failure.code, f"{step.title}: {step.op.explained(failure.detail, inputs)}")


def run_checked(
    inferred: Inferred[Any], ctx: ExecContext, compute: Callable[[*Ts], Any], *arguments: *Ts
) -> Outcome:
    """Calls `compute` if the budget and the time slice have room, and checks its result."""
    if ctx.recorded_columns is not None:  # A recorded formula takes neither memory nor time.
        inferred = replace(inferred, cost=0, output_bytes=0)
    budget, time_slice, cost = ctx.budget, ctx.time_slice, inferred.cost
    output_bytes = inferred.output_bytes or 0
    if type(inferred.outputs) is Slices:
        ctx.limits.check_outputs(len(inferred.outputs))
    if needed := output_bytes + (inferred.scratch or 0):
        # Naming a dtype is slow, so that is left to refusals.
        budget.ensure_room(
            needed, _purpose(inferred) if budget.held + needed > budget.limit else ""
        )
    if cost is None:
        time_slice.require(SchedulingClass.HEAVY)
    elif cost > time_slice.allowance:
        time_slice.ensure_room(cost)
    least_held, most_left = budget.held + output_bytes, time_slice.allowance - (cost or 0)

    result = compute(*arguments)
    if type(result) is SearchRequest:  # The search counts its own memory and cost.
        return result.then(partial(_checked, inferred=inferred))
    outputs = _checked(result, inferred)

    # Drivers count memory and time as they go. This counts what the op did without them.
    if budget.held < least_held and not is_in_gpu_worker(ctx):
        budget.hold(least_held - budget.held, "the result")
    if time_slice.allowance > most_left:
        time_slice.spend(time_slice.allowance - most_left)
    return outputs


def _purpose(inferred: Inferred[Any]) -> str:
    tensors = " and ".join(
        f"a tensor of {tensor_type}" for tensor_type in inferred.distinct_outputs
    )
    return f"{tensors}, with working memory," if inferred.scratch else tensors


def _checked(result: Any, inferred: Inferred[Any]) -> dict[str, Value]:
    tensor_types: Any = inferred.outputs
    if type(tensor_types) is TensorType:
        if isinstance(result, np.ndarray) and tensor_types.describes(result):
            return {"out": result}
        tensor_types = inferred.named
    outputs = by_name(result)
    if len(outputs) != len(tensor_types):
        raise _broken_rule(f"{len(outputs)} outputs", len(tensor_types))
    for name, value in outputs.items():
        tensor_type: TensorType | None = tensor_types.get(name)
        if tensor_type is None or not tensor_type.describes(plain_value(value)):
            raise _broken_rule(f"{describe(value)} as {name}", tensor_type or "no such output")
    return outputs


def by_name(result: Any) -> dict[str, Value]:
    if isinstance(result, tuple):
        return result._asdict()  # type: ignore[attr-defined,no-any-return]
    if isinstance(result, list):
        return {f"out{position}": value for position, value in enumerate(result)}
    return result if isinstance(result, dict) else {"out": result}


def _broken_rule(given: str, expected: object) -> TensorwireError:
    return error("internal", f"the op gave {given}, but its rule says {expected}; this is a bug")
