"""Gives a plan's steps as steps of one op each.

A text's last operation takes its step's id. A text such as `items.price` has none, so its id is an
alias, and what refers to that is given the column itself.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from tensorwire import Pipeline
from tensorwire._core.errors import about, error, invalid_plan, label
from tensorwire._core.expressions import Column, Expression, Operators, Param, Ref

from ...ops.catalog import OPS, find_op
from ...ops.framework.declaration import Op
from ...resources.context import ExecContext
from ...resources.limits import Limits
from ..plan_model import OpStep, PlanModel, StepModel, TextStepModel
from .calls import Outputs
from .names import PlanScope
from .syntax import MAX_BYTES, ParsedText
from .translation import TOO_MANY, Scope, translate

# In characters, for all of a plan's expressions. Reading that much takes a few seconds.
MAX_PLAN_TEXT = 16 * MAX_BYTES
# For a character: the time to make steps of it, its syntax tree, and what its steps keep.
_COST, _TREE_BYTES, _STEP_BYTES = 1 << 16, 512, 64


def expand_steps(
    model: PlanModel, limits: Limits, ctx: ExecContext | None, scope: Scope | None
) -> tuple[list[OpStep], dict[str, str]]:
    """The plan's steps and outputs. The work counts toward the request, if there is one.

    `scope` says what the names in its text mean, if not what they do in any plan.
    """
    _check_ids(model)
    sizes = [min(len(step.expr), MAX_BYTES) for step in model.steps if type(step) is TextStepModel]
    if not sizes:
        return [_op_step(step) for step in model.steps if type(step) is StepModel], model.outputs
    if sum(sizes) > MAX_PLAN_TEXT:
        detail = f"a plan's expressions have at most {MAX_PLAN_TEXT:,} characters in all"
        raise error("limit_exceeded", detail)
    if ctx:
        ctx.time_slice.spend(_COST * sum(sizes))
        ctx.budget.borrow(_TREE_BYTES * max(sizes) + _STEP_BYTES * sum(sizes))
    expansion = _Expansion(model, limits)
    for step in model.steps:
        if ctx:
            ctx.deadline.check()
        expansion.add(step, scope)
    return expansion.steps, {n: expansion.output(n, given) for n, given in model.outputs.items()}


def _check_ids(model: PlanModel) -> None:
    ids = set()
    for step in model.steps:
        if not step.id or "." in step.id or step.id.startswith("@"):
            raise invalid_plan(f"step {label(step.id)}: an id has no dot, and no @ in front")
        if step.id in ids:
            raise invalid_plan(f"two steps have the id {label(step.id)}")
        ids.add(step.id)


def _op_step(step: StepModel) -> OpStep:
    with about(f"step {label(step.id)}"):
        return OpStep(step.id, find_op(step.op, "invalid_plan"), step.inputs, step.attrs)


class _Sources(Pipeline):
    """Writes inputs and attributes as the SDK does, for expressions that have their ids."""

    def _step_of(self, expression: Expression) -> str:
        return self._expressions[expression._key] + expression._output


class _Expansion:
    def __init__(self, model: PlanModel, limits: Limits) -> None:
        self.steps: list[OpStep] = []
        self._max_steps = limits.max_steps
        self._sources = _Sources()
        self._aliases: dict[str, Outputs] = {}
        self._returned = {given.partition(".")[0] for given in model.outputs.values()}
        ids, parameters = {step.id for step in model.steps}, set(model.params)
        self._scope = PlanScope(self._sources, ids, parameters)
        # No new id may be one of these, since a reference would then find the wrong step.
        self._taken = ids | self._returned
        self._numbers = count(1)
        for step in model.steps:
            for kind, name in _names_in(step) if type(step) is StepModel else ():
                if kind == "param":
                    parameters.add(name)
                else:
                    self._taken.add(name.partition(".")[0])
                    self._scope.note_reference(name)

    def add(self, model: StepModel | TextStepModel, scope: Scope | None) -> None:
        if isinstance(model, TextStepModel):
            self._add_text(model.id, ParsedText(model.id, model.expr), scope or self._scope)
            return
        step = _op_step(model)
        with about(step.title):
            inputs = {name: self._input(step.op, name, x) for name, x in step.inputs.items()}
            attrs = {name: self._attribute(given) for name, given in step.attrs.items()}
        self._append(step._replace(inputs=inputs, attrs=attrs))
        self._scope.steps[step.id] = Outputs.of(Ref(step.id, self._sources), step.op, attrs)

    def _add_text(self, own_id: str, text: ParsedText, scope: Scope) -> None:
        self._scope.note_names(text.tree)
        result, operations = translate(text, scope, self._max_steps - len(self.steps))
        for operation in operations:
            made, origin = operation.expression, text.origin(operation.node)
            step_id = own_id if operation is operations[-1] else self._new_id(own_id)
            step = OpStep(step_id, operation.op, dict(made._inputs), made._attributes, origin)
            self._add_operation(step)
            self._sources._expressions[made._key] = step_id
        value = result.step
        if isinstance(value, Expression):
            result = Outputs(Ref(self._sources._step_of(value), self._sources), result.names)
        elif self._needs_a_step(own_id, value):
            # Both of these keep the entries as they are, and untyped.
            op, inputs = "where", {"condition": True, "x": value, "y": value}
            if isinstance(value, list | tuple):
                op, inputs = "slice", {"x": value}
            self._add_operation(OpStep(own_id, OPS[op], inputs, {}, text.origin(text.tree)))
            if not isinstance(value, Operators | int | float):
                result = Outputs(Ref(own_id, self._sources))
        self._scope.steps[own_id] = result
        if not (type(result.step) is Ref and result.step._text == own_id):
            self._aliases[own_id] = result

    def _needs_a_step(self, own_id: str, value: Any) -> bool:
        """An output is a reference. And a long literal must not be copied for each of its uses."""
        if isinstance(value, Param | int | float):
            return own_id in self._returned
        return not isinstance(value, Operators)

    def _add_operation(self, step: OpStep) -> None:
        """For a step whose inputs and attributes are still the SDK's objects."""
        with about(step.title):
            inputs = {name: self._sources._source(name, x) for name, x in step.inputs.items()}
            attrs = {name: self._sources._attribute(given) for name, given in step.attrs.items()}
        self._append(step._replace(inputs=inputs, attrs=attrs))

    def _append(self, step: OpStep) -> None:
        if len(self.steps) >= self._max_steps:
            raise error("limit_exceeded", f"{step.title}: {TOO_MANY}")
        self.steps.append(step)

    def _new_id(self, own_id: str) -> str:
        candidates = (f"{own_id[:64]}#{number}" for number in self._numbers)
        return next(each for each in candidates if each not in self._taken)

    def _aliased(self, reference: object) -> Any:
        """The value behind a reference to an alias, or None."""
        head, dot, output = reference.partition(".") if isinstance(reference, str) else ("",) * 3
        if (outputs := self._aliases.get(head)) is None:
            return None
        with about(f"step {label(head)}"):
            return outputs.named(output) if dot else outputs.only()

    def _input(self, op: Op, name: str, given: Any) -> Any:
        def source(item: Any) -> Any:
            value = self._aliased(item)
            return item if value is None else self._sources._source(name, value)

        is_several = isinstance(given, list) and name in op.inputs and op.inputs[name].variadic
        return list(map(source, given)) if is_several else source(given)

    def _attribute(self, given: Any) -> Any:
        def attribute(item: Any) -> Any:
            is_reference = isinstance(item, dict) and len(item) == 1
            value = self._aliased(item.get("ref")) if is_reference else None
            return item if value is None else self._sources._attribute(value)

        return list(map(attribute, given)) if isinstance(given, list) else attribute(given)

    def output(self, name: str, reference: str) -> str:
        with about(f"output {label(name)}"):
            value = self._aliased(reference)
        is_reference = isinstance(value, Ref | Column) and not isinstance(value, Param)
        return str(self._sources._source(name, value)) if is_reference else reference


def _names_in(step: StepModel) -> Iterator[tuple[str, str]]:
    """Each "ref" and "param" that the step names."""
    op = OPS.get(step.op)
    lists = [name for name, slot in op.inputs.items() if slot.variadic] if op else []
    for name, given in step.inputs.items():
        for item in given if isinstance(given, list) and name in lists else [given]:
            match item:
                case str():
                    yield "ref", item
                case {"param": str(parameter)}:
                    yield "param", parameter
    for given in step.attrs.values():
        for item in given if isinstance(given, list) else [given]:
            match item:
                case str() if item.startswith("$"):
                    yield "param", item[1:]
                case {"ref": str(reference)}:
                    yield "ref", reference
