"""Checks a plan's structure, names, references and attributes, before anything runs."""

import marshal
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from tensorwire._core.errors import (
    TensorwireError,
    about,
    error,
    invalid_attribute,
    invalid_plan,
    label,
    listed,
    shown,
    suggestion,
)
from tensorwire._core.info import checked_name
from tensorwire._core.values import ColumnName

from ..formats.json_text import parse
from ..ops.catalog import find_op
from ..ops.framework.declaration import Op
from ..ops.framework.inputs import InputSlot
from ..resources.context import ExecContext
from ..resources.limits import Limits
from .expressions.expansion import expand_steps
from .expressions.translation import Scope
from .fusion import fused
from .nulls import conditions_of
from .parameters import Parameters, written_input
from .plan_model import OpStep, parsed
from .program import (
    MAX_ATTRIBUTE_ITEMS,
    Constant,
    FromCaller,
    FromParameter,
    FromStep,
    Program,
    Reference,
    Source,
    Step,
    column_named,
    flattened,
    needed_and_not,
    single_op,
)

# This bounds the items of all steps' lists, such as concat's. Each becomes several objects.
MAX_LISTED_INPUTS = 65_536
# Python objects take up to this many times the bytes that they are packed in.
_OBJECT_GROWTH = 32
# A step and each of its inputs take this much, in the plan and in its latest program.
_STEP_BYTES, _SOURCE_BYTES = 4096, 512
# This is in characters. No budget counts the parameters of the program that a plan keeps.
_LONGEST_KEPT_PARAMETERS = 4096

# Such a step is true only if its inputs are true, so it treats their nulls as its own are treated.
_AND_OR = ("bitwise_and", "bitwise_or", "logical_and", "logical_or")


class Plan:
    """A checked plan. Only the values of its parameters are still open."""

    def __init__(
        self,
        document: Any,
        limits: Limits,
        ctx: ExecContext | None = None,
        scope: Scope | None = None,
    ) -> None:
        model = parsed(document, limits)
        steps, outputs = expand_steps(model, limits, ctx, scope)
        self._packed = packed(document)
        # The plan keeps its bytes, a cache's key, and the objects that are made of them.
        kept = [model.params, model.outputs, [step.attrs for step in steps]]
        self.nbytes = 2 * len(self._packed) + _OBJECT_GROWTH * len(packed(kept))
        self.parameters = dict.fromkeys(model.params)
        self.inputs: dict[str, InputSlot] = {}
        self.defaults = model.params
        self._ids = {step.id for step in model.steps}
        self.steps: dict[str, Step] = {}
        self._columns: dict[str, ColumnName] = {}
        # No parameter affects these steps, so all programs share them and they are checked once.
        self._invariant: dict[str, Step] = {}
        self._latest: tuple[str, Program] | None = None
        self._listed = 0
        # The parameters by their use. One may have several.
        self._in_attributes: dict[str, None] = {}
        self._in_inputs: dict[FromParameter, None] = {}
        self._may_leave_out: set[str] = set()
        for step in steps:
            self._add(step)
        self.outputs = {name: self._output(name, text) for name, text in outputs.items()}
        self._mark_conditions()
        for name in self.parameters:
            if name in self.inputs or name in ("", "plan"):
                raise invalid_plan(f"{label(name)} cannot be a parameter: the name is taken")

    def _add(self, model: OpStep) -> None:
        op = model.op
        with about(model.title):
            inputs = self._inputs_of(op, model.inputs)
            attributes = {n: self._attribute(op, n, given) for n, given in model.attrs.items()}
            names = (name for value in attributes.values() for name in _parameters_in(value))
            self._in_attributes |= (used := dict.fromkeys(names))
            self.parameters |= used
            known = {
                name: _substituted(value, self.defaults)
                for name, value in attributes.items()
                if all(each in self.defaults for each in _parameters_in(value))
            }
            _checked_attributes(op, known, later=attributes.keys() - known.keys())
        self.steps[model.id] = added = Step(model.id, op, inputs, attributes, origin=model.origin)
        self._may_leave_out.update(_optional_parameters(added).values())
        self.nbytes += _STEP_BYTES + sum(map(_kept_bytes, added.sources))

    def _mark_conditions(self) -> None:
        """Notes the steps whose nulls no reader could tell from false."""
        needed = set(self.outputs.values())
        for step in reversed([*self.steps.values()]):
            conditions = conditions_of(step.op)
            if step.op.is_elementwise and step.result not in needed:
                self.steps[step.id] = replace(step, is_condition=True)
                conditions += ("x", "y") * (step.op.name in _AND_OR)
            others = (source for name, source in step.inputs.items() if name not in conditions)
            needed.update(flattened(others), step.references)

    def _attribute(self, op: Op, name: str, given: Any) -> Any:
        """The attribute with a `Reference` for each {"ref": ...}."""
        items = given if isinstance(given, list) else [given]
        if not any(isinstance(item, dict) and "ref" in item for item in items):
            return given
        with about(label(name)):
            if op.variants and name == op.variants.attribute:
                raise invalid_plan("it chooses the step's outputs, so it cannot be a reference")
            if len(items) > MAX_ATTRIBUTE_ITEMS:
                raise invalid_plan(f"a list with references has at most {MAX_ATTRIBUTE_ITEMS:,}")
            self._count_listed(len(items))
            items = [self._attribute_reference(x) if isinstance(x, dict) else x for x in items]
        return items if isinstance(given, list) else items[0]

    def _attribute_reference(self, item: dict[str, Any]) -> Reference:
        if len(item) > 1 or not isinstance(text := item.get("ref"), str):
            raise invalid_plan(f'{shown(item)} is not {{"ref": REFERENCE}}')
        return Reference(self._reference(text))

    def _inputs_of(self, op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for written, item in given.items():
            name = op.input_aliases.get(written, written)
            if name not in op.inputs or name in inputs:
                hint = "; it is an attribute, so it goes in attrs" if name in op.attributes else ""
                raise invalid_plan(
                    f"there is no input {label(written)}{suggestion(written, op.inputs)}; "
                    f"the inputs are: {listed(op.inputs)}{hint}"
                )
            if item is None:
                continue
            with about(name):
                if op.inputs[name].variadic:
                    items = item if isinstance(item, list) else [item]
                    self._count_listed(len(items))
                    inputs[name] = [self._source(each) for each in items]
                else:
                    inputs[name] = self._source(item)
        for name, declared in op.inputs.items():
            if declared.required and name not in inputs:
                raise invalid_plan(f"the input {name} is missing")
        return inputs

    def _count_listed(self, count: int) -> None:
        self._listed += count
        if self._listed > MAX_LISTED_INPUTS:
            detail = f"a plan lists at most {MAX_LISTED_INPUTS:,} inputs; send them as one array"
            raise error("limit_exceeded", detail)

    def _source(self, item: Any) -> Source:
        if isinstance(item, str):
            return self._reference(item)
        source = written_input(item)
        if isinstance(source, FromParameter):
            self.parameters[source.name] = self._in_inputs[source] = None
            if self.defaults.get(source.name) is not None:
                Parameters(self.defaults).as_input(source.name)
        return source

    def _reference(self, text: str) -> Source:
        if text.startswith("@"):
            column = column_named(text)
            checked_name(column.table, "table")
            # A dict finds the same object again without calling its `==`.
            return self._columns.setdefault(text, column)
        step, dot, output = text.partition(".")
        if step in self.steps:
            return _output_of(self.steps[step], output if dot else None)
        if step in self._ids:
            raise invalid_plan(f"step {label(step)} does not come before this one")
        self.inputs[text] = InputSlot(text, "operand")
        return FromCaller(text)

    def _output(self, name: str, reference: str) -> Source:
        with about(f"output {label(name)}"):
            # The name becomes a file name in an npz reply.
            if not re.fullmatch(r"[^./\\][^/\\]{0,127}", name) or not name.isprintable():
                raise invalid_plan("a name has 1 to 128 characters, no slash and no dot in front")
            return self._reference(reference)

    def program(self, parameters: Mapping[str, Any]) -> Program:
        """Each parameter is a JSON value, or `Written`."""
        for name in parameters:
            if name not in self.parameters:
                known = [*self.parameters, *self.inputs]
                raise invalid_attribute(
                    f"the plan has no parameter or input {label(name)}{suggestion(name, known)}; "
                    f"its parameters are: {listed(self.parameters)}; "
                    f"its inputs are: {listed(self.inputs)}"
                )
        if self._latest and not self.parameters:
            return self._latest[1]
        values = Parameters(self.defaults, parameters)
        # Steps differ only with their attributes, and with the inputs that a null leaves out.
        # The key is text, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        key = ""
        for name in self._in_attributes:
            key += f"{parameters[name]!r}," if name in parameters else ","
        for name in self._may_leave_out:
            key += "-" if values.get(name, 0) is None else "+"
        if (latest := self._latest) is None or latest[0] != key:
            latest = key, self._program(values)
            self._latest = latest if len(key) <= _LONGEST_KEPT_PARAMETERS else None
        program, constants = latest[1], {}
        for source in self._in_inputs:
            try:
                constants[source] = values.as_input(source.name)
            except TensorwireError as failure:
                raise error(failure.code, f"{program.user_of(source)}: {failure.detail}") from None
        given = {name: values[name] for name in parameters}
        return program.with_parameters(constants, partial(_definition, self._packed, given))

    def _program(self, values: Parameters) -> Program:
        steps: dict[str, Step] = {}
        for step in self.steps.values():
            steps[step.id] = self._invariant.get(step.id) or self._specialized(step, steps, values)
        with about("outputs"):
            outputs = {name: _final_source(each, steps) for name, each in self.outputs.items()}
        needed, unneeded = needed_and_not(list(steps.values()), outputs.values())
        schedule = fused(needed, outputs.values())
        definition = partial(_definition, self._packed, {})
        return Program(schedule, self.inputs, outputs, definition, unneeded=unneeded)

    def _specialized(self, step: Step, earlier: Mapping[str, Step], values: Parameters) -> Step:
        with about(step.title):
            given = {n: _substituted(value, values) for n, value in step.attributes.items()}
            if (use := step.op.text) and use.fill:
                for name in _parameters_in(step.attributes.get(use.fill)):
                    given[use.fill] = (
                        values[name] if (text := values.as_text(name)) is None else text
                    )
            attributes = _checked_attributes(step.op, given)
            if step.references:
                attributes = {n: _final_source(a, earlier) for n, a in attributes.items()}
            final = replace(
                step, inputs=_final_inputs(step, earlier, values), attributes=attributes
            )
        # A parameter may also choose which outputs an earlier step has.
        is_open = any(map(_parameters_in, step.attributes.values())) or any(
            isinstance(source, FromStep) and earlier[source.step].op.variants
            for source in step.sources
        )
        if not (is_open or _optional_parameters(step)):
            self._invariant[step.id] = final
        return final


def plan_from(text: str, limits: Limits, ctx: ExecContext | None = None) -> Plan:
    with about("plan"):
        document = parse(text)
    return Plan(document, limits, ctx)


def program_from(definition: Mapping[str, Any]) -> Program:
    """The inverse of `Program.definition`."""
    if "op" in definition:
        return single_op(find_op(definition["op"]), definition["values"])
    return _unpacked_plan(packed(definition["plan"])).program(definition["values"])


def packed(document: Any) -> bytes:
    """This is exact, and far quicker to make than JSON text. It never leaves the process."""
    return marshal.dumps(document, 2)  # Later versions vary with reference counts.


def _definition(plan: bytes, parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {"plan": marshal.loads(plan), "values": parameters}


@lru_cache(maxsize=8)
def _unpacked_plan(plan: bytes) -> Plan:
    return Plan(marshal.loads(plan), Limits())


def _kept_bytes(source: Source) -> int:
    literal = source.value if isinstance(source, Constant) else None
    return _SOURCE_BYTES + getattr(literal, "nbytes", 0)


def _output_of(step: Step, output: str | None) -> FromStep:
    """Which outputs exist may depend on a parameter, so `_final_source` checks again."""
    variants = step.op.variants
    if variants and _parameters_in(step.attributes.get(variants.attribute)):
        return FromStep(step.id, "out" if output is None else output)
    defaults = {name: each.default for name, each in step.op.attributes.parameters.items()}
    return _checked_output(step, defaults | dict(step.attributes), output)


def _checked_output(step: Step, attributes: Mapping[str, Any], output: str | None) -> FromStep:
    names = step.op.outputs(attributes)
    if names is None and output and re.fullmatch(r"out(0|[1-9][0-9]*)", output):
        return FromStep(step.id, output)
    if names and len(names) == 1 and output in (None, "out"):
        return FromStep(step.id, names[0])
    if names and output in names:
        return FromStep(step.id, str(output))
    fault = "has several outputs" if output is None else f"has no output {label(output)}"
    choices = ", ".join(f"{step.id[:80]}.{name}" for name in names or ("out0", "out1", "..."))
    raise invalid_plan(f"{step.title} {fault}; use one of: {choices}")


def _final_inputs(step: Step, steps: Mapping[str, Step], values: Parameters) -> dict[str, Any]:
    """A parameter that is null leaves out an optional input, but never a filter."""
    nulls = {
        name: each for name, each in _optional_parameters(step).items() if values[each] is None
    }
    if "where" in nulls:
        raise invalid_attribute(
            f"the parameter {label(nulls['where'])} is null, but where needs booleans; to keep "
            "every row without it, write is_null(p) | ..., or fill_null(p, True)"
        )
    return {name: _final_source(x, steps) for name, x in step.inputs.items() if name not in nulls}


def _optional_parameters(step: Step) -> dict[str, str]:
    """The parameter of each optional input that has one."""
    return {
        name: source.name
        for name, source in step.inputs.items()
        if isinstance(source, FromParameter) and not step.op.inputs[name].required
    }


def _final_source(source: Any, steps: Mapping[str, Step]) -> Any:
    if isinstance(source, list):
        return [_final_source(each, steps) for each in source]
    if isinstance(source, Reference):
        return Reference(_final_source(source.source, steps))
    if not isinstance(source, FromStep):
        return source
    step = steps[source.step]
    return _checked_output(step, step.attributes, source.output)


def _checked_attributes(op: Op, given: dict[str, Any], later: Set[str] = frozenset()) -> Any:
    """An attribute that holds a reference stays as it is, and is checked when its step runs."""
    late = {n: each for n, each in given.items() if Reference in map(type, flattened([each]))}
    known = {name: each for name, each in given.items() if name not in late}
    return op.attributes.checked(known, later={*later, *late}) | late


def _parameters_in(attribute: Any) -> list[str]:
    items = attribute if isinstance(attribute, list) else [attribute]
    return [item[1:] for item in items if isinstance(item, str) and item.startswith("$")]


def _substituted(attribute: Any, values: Mapping[str, Any]) -> Any:
    def value_of(item: Any) -> Any:
        is_parameter = isinstance(item, str) and item.startswith("$")
        return values[item[1:]] if is_parameter else item

    return list(map(value_of, attribute)) if isinstance(attribute, list) else value_of(attribute)
