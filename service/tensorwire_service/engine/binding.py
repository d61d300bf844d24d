"""Finds a program's inputs among a body's entries and the sources that its arguments name."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tensorwire._core.arguments import UNTYPED_SOURCE, Written, given_twice
from tensorwire._core.errors import (
    TensorwireError,
    about,
    invalid_attribute,
    invalid_input,
    invalid_plan,
    label,
    listed,
    shown,
    suggestion,
)
from tensorwire._core.nulls import Nullable
from tensorwire._core.values import untyped

from ..formats import json
from ..formats.contents import UNNAMED, Contents, Entry, check_no_nulls
from ..formats.json_text import expanded
from ..ops.framework.attributes import from_text
from ..ops.framework.declaration import Op
from ..ops.framework.text import which_take_text
from ..resources.context import ExecContext
from .parameters import as_parameter
from .plan import Plan
from .program import Call, FromCaller, Program, column_named, single_op

# Comparing names is slow, and a file with more spare tensors was not written for one call.
_SPARE_CHECKED = 16


class Given(NamedTuple):
    """A source that a front end has found itself, such as a file."""

    title: str
    entry: Entry


class UnboundCall(NamedTuple):
    program: Program
    # Each source is text, a JSON value, a `Given`, or a tuple of these.
    sources: Mapping[str, Any]
    # These names belong among the arguments, so they never stand for an input in the body.
    attributes: Container[str]
    # Whether a lone tensor of another name may stand for a missing input.
    lenient: bool = True
    # A plan's parameters are suggested for a name that is not used.
    parameters: Iterable[str] = ()


def op_call(op: Op, arguments: Mapping[str, Any]) -> UnboundCall:
    """An argument is an attribute or an input's source. Text is read as it is in a query."""
    with about(op.name):
        inputs = {*op.inputs, *op.input_aliases}
        sources = {name: given for name, given in arguments.items() if name in inputs}
        attributes = {n: _read_if_text(given) for n, given in arguments.items() if n not in inputs}
        sources = canonical(sources, op.input_aliases)
        return UnboundCall(single_op(op, attributes), sources, op.attributes)


class PlanCall(NamedTuple):
    """A plan with its arguments. The body may hold more of its parameters."""

    plan: Plan
    # An argument `$name` gives a parameter a source, like an input's: a JSON literal or an entry.
    arguments: Mapping[str, Any]
    stored: bool


def bind_plan(call: PlanCall, contents: Contents, ctx: ExecContext) -> tuple[Call, dict[str, Any]]:
    """Returns the call and its parameters."""
    plan, entries = call.plan, dict(contents.entries)
    sources: dict[str, Any] = {}
    parameters: dict[str, Any] = {}
    for key, given in call.arguments.items():
        name = key if key in plan.inputs or key in plan.parameters else key.removeprefix("$")
        if name != key and name in call.arguments:
            raise given_twice(name)
        if name in plan.inputs:
            if name == key or given != "null":
                sources[name] = given
        elif not isinstance(given, str) or name not in plan.parameters:
            parameters[name] = given
        else:
            with about(label(name)):
                is_written = name == key
                parameters[name] = Written(given) if is_written else _sourced(given, entries, ctx)
    # In a table's file, a column with a parameter's name is a coincidence.
    is_named = contents.strict or contents.is_archive
    for name in [n for n in plan.parameters if n in entries] if is_named else ():
        if name not in sources.values():
            if name in parameters:
                raise given_twice(name)
            with about(label(name)):
                parameters[name] = _sourced(name, entries, ctx)
    # In a plan sent with its data, a reference that matches nothing is more likely a typo.
    unbound = UnboundCall(plan.program(parameters), sources, (), call.stored, plan.parameters)
    return bind(unbound, replace(contents, entries=entries), ctx), parameters


def _sourced(source: str, entries: dict[str, Entry], ctx: ExecContext) -> Any:
    """Reads a parameter's value. Its entry is removed, so that no input can use it."""
    if (entry := entries.pop(source.removeprefix(UNTYPED_SOURCE), None)) is not None:
        if isinstance(entry, json.JsonEntry) and not isinstance(entry.item, dict):
            return expanded(entry.item)
        return as_parameter(entry.read(ctx.budget), ctx)
    if source.startswith("@"):
        return as_parameter(column_named(source), ctx)
    if isinstance(value := from_text(source), str) and not source.startswith('"'):
        raise invalid_attribute(
            f"{shown(source)} is not a JSON literal (text needs its quotes) or in the body"
        )
    return value


def by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, given in pairs:
        if name in arguments:
            raise invalid_attribute(f"{label(name)} is given twice; write a list as [1,2]")
        arguments[name] = given
    return arguments


def _read_if_text(given: Any) -> Any:
    return from_text(given) if isinstance(given, str) else given


def canonical(given: dict[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    if not aliases:
        return given
    for alias, name in aliases.items():
        if alias in given and name in given:
            raise invalid_input(f"{alias} and {name} are the same input; give one")
    return {aliases.get(name, name): value for name, value in given.items()}


def missing_input(program: Program, name: str, hint: str = "") -> TensorwireError:
    if program.outputs is None:
        return invalid_input(f"the input {name} is missing{hint}")
    ids = [step.id for step in (*program.steps, *program.unneeded)]
    return invalid_plan(
        f"{program.user_of(FromCaller(name))}: {label(name)}{suggestion(name, ids)} "
        f"is neither an earlier step nor an input of the request{hint}"
    )


def bind(call: UnboundCall | PlanCall, contents: Contents, ctx: ExecContext) -> Call:
    """Decodes the entries that the program needs, and no others."""
    if isinstance(call, PlanCall):
        return bind_plan(call, contents, ctx)[0]
    with about(call.program.title):
        return Call(call.program, _Binder(call, contents, ctx).inputs())


def _is_made_up(key: str) -> bool:
    """Whether it means nothing to the caller: the SDK calls its tensors t-0, t-1 and so on."""
    return not key or (key.startswith("t-") and key[2:].isdigit())


class _Binder:
    def __init__(self, call: UnboundCall, contents: Contents, ctx: ExecContext) -> None:
        self._call = call
        self._contents = contents
        self._entries = contents.entries
        self._ctx = ctx
        self._used: dict[str, Any] = {}

    def inputs(self) -> dict[str, Any]:
        program, sources = self._call.program, self._call.sources
        if program.outputs is not None:
            self._refuse_names_of_steps()
        bound, keys = {}, {}
        for alias, name in program.aliases.items():
            if alias in self._entries:
                keys[name] = alias
        for name, declared in program.inputs.items():
            if declared.variadic:
                bound[name] = self._several(name)
            elif name in sources:
                bound[name] = self._source(name, sources[name])
            elif (key := name if name in self._entries else keys.get(name)) is not None:
                bound[name] = self._read(key, name)
        if self._contents.strict or self._contents.is_archive:
            self._refuse_attributes()
        for name, declared in program.inputs.items():
            if declared.required and name not in bound:
                bound[name] = self._read(self._stand_in(name), name)
        if self._contents.strict or not self._used:
            self._refuse_unused(self._entries)
        elif self._contents.is_archive:  # Spare entries are allowed, but typos are not.
            unbound = [*(program.inputs.keys() - bound.keys()), *self._call.parameters]
            spare = [key for key in self._entries if key not in self._used][:_SPARE_CHECKED]
            self._refuse_unused(key for key in spare if suggestion(key, unbound))
        return bound

    def _read(self, key: str, name: str = "") -> Any:
        if key not in self._used:
            if self._entries[key].is_text and key != name:
                self._check_takes_text(key, name)
            self._used[key] = self._decoded(self._entries[key], name if _is_made_up(key) else key)
        return self._used[key]

    def _check_takes_text(self, key: str, name: str) -> None:
        """The op would refuse the text too, but only after decoding, and without its name."""
        program = self._call.program
        if program.outputs is None:
            use = program.steps[0].op.text
            if not (use and name in use.inputs):
                raise invalid_input(
                    f"{name}={label(key)} is text (string), not numbers; {which_take_text(use)}"
                )

    def _decoded(self, entry: Entry, name: str) -> Any:
        self._ctx.deadline.check()
        with about(label(name)):
            if not isinstance(entry, json.JsonEntry) or json.has_dtype(entry.item):
                value = entry.read(self._ctx.budget)
                if entry.refuses_nulls and type(value) is Nullable:
                    check_no_nulls(value)
                return value
            is_number = isinstance(entry.item, int | float)
            return entry.item if is_number else untyped(entry.read(self._ctx.budget))

    def _source(self, name: str, given: Any) -> Any:
        if isinstance(given, Given):
            if given.entry.is_text:
                self._check_takes_text(given.title, name)
            return self._decoded(given.entry, given.title)
        if isinstance(given, str) and given in self._entries:
            return self._read(given, name)
        if isinstance(given, str) and (key := given.removeprefix(UNTYPED_SOURCE)) in self._entries:
            value = self._read(key, name)
            return value if isinstance(value, int | float) else untyped(value)
        if isinstance(given, str) and given.startswith("@"):
            return column_named(given)
        literal = _read_if_text(given)
        if isinstance(literal, str) and not given.startswith('"'):
            raise invalid_input(
                f"{label(name)}={shown(given)}{suggestion(given, self._entries)} is not a JSON "
                f"literal (text needs its quotes), a table's column (@table.column) or in the "
                f"body{self._has()}"
            )
        with about(label(name)):
            return json.to_operand(literal, self._ctx.budget)

    def _several(self, name: str) -> list[Any]:
        if name in self._call.sources:
            given = self._call.sources[name]
            is_in_body = isinstance(given, str) and given in self._entries
            if not is_in_body and isinstance(literal := _read_if_text(given), list):
                return self._items(json.entry_of(literal), name)
            if isinstance(given, str):
                given = tuple(given.split(",")) if given else ()
            sources = given if isinstance(given, tuple) else (given,)
            return [self._source(name, each) for each in sources]
        if name in self._entries and self._entries[name].items:
            self._used[name] = None
            return self._items(self._entries[name], name)
        keys = self._unused()
        if not keys:
            raise missing_input(self._call.program, name, self._has())
        if len(keys) > 1 and not self._contents.ordered:
            raise invalid_input(f"safetensors has no order; give {name}={','.join(keys)[:200]}")
        return [self._read(key, name) for key in keys]

    def _items(self, entry: Entry, name: str) -> list[Any]:
        assert entry.items
        return [self._decoded(item, name) for item in entry.items()]

    def _unused(self) -> list[str]:
        keys, is_strict = self._contents.usable(), self._contents.strict
        if self._used or is_strict:
            misplaced = self._call.attributes if is_strict else ()
            keys = [key for key in keys if key not in self._used and key not in misplaced]
        return keys if is_strict or len(keys) == 1 else self._contents.numbers_first(keys)

    def _stand_in(self, name: str) -> str:
        keys = self._unused()
        if keys == [UNNAMED] or (len(keys) == 1 and self._call.lenient):
            return keys[0]
        hint = f"; choose one with {label(name)}={label(keys[0])}" if keys else ""
        raise missing_input(self._call.program, name, self._has() + hint)

    def _has(self) -> str:
        sources = self._call.sources.items()
        inputs = {key: name for name, key in sources if isinstance(key, str) and _is_made_up(key)}
        names = [inputs.get(key, key or "unnamed") for key in self._entries]
        return f"; the body has: {listed(names)}{self._contents.problems()}" if names else ""

    def _refuse_names_of_steps(self) -> None:
        for step in (*self._call.program.steps, *self._call.program.unneeded):
            if step.id in self._entries:
                raise invalid_plan(f"{step.title} has the name of a tensor in the body; rename one")

    def _refuse_attributes(self) -> None:
        for key in self._entries:
            if key in self._call.attributes and key not in self._used:
                raise invalid_input(f"{label(key)} is an attribute, so it goes in the query")

    def _refuse_unused(self, keys: Iterable[str]) -> None:
        inputs = self._call.program.inputs
        for key in keys:
            if key not in self._used:
                known = [*inputs, *self._call.parameters]
                subject = f"{label(key)}{suggestion(key, known)}" if key else "the body's tensor"
                raise invalid_input(f"{subject} is not used; the inputs are: {listed(inputs)}")
