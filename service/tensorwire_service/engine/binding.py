"""Finds a program's inputs among a body's entries and the query's sources."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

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

from ..formats import json
from ..formats.contents import UNNAMED, Contents, Entry
from ..ops._attributes import from_text
from ..ops._declaration import Op
from ..resources.work import Work
from .plan import Plan
from .program import FromCaller, Program, column_named, single_op


class UnboundCall(NamedTuple):
    program: Program
    # The text of each query parameter that has an input's name.
    sources: Mapping[str, str]
    # Names that belong in the query, and so never stand for an input in the body.
    attributes: Container[str]
    # Whether a lone tensor of another name may stand for a missing input.
    lenient: bool = True


def op_call(op: Op, query: Iterable[tuple[str, str]]) -> UnboundCall:
    with about(op.name):
        sources, attributes = split_query(query, {*op.inputs, *op.input_aliases})
        sources = canonical(sources, op.input_aliases)
        return UnboundCall(single_op(op, attributes), sources, op.attributes)


def plan_call(plan: Plan, query: Iterable[tuple[str, str]], *, stored: bool) -> UnboundCall:
    sources, parameters = split_query(query, plan.inputs)
    # In a plan sent with its data, a reference that matches nothing is more likely a typo.
    return UnboundCall(plan.program(parameters), sources, plan.parameters, lenient=stored)


def split_query(
    query: Iterable[tuple[str, str]], inputs: Container[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    texts: dict[str, str] = {}
    for name, text in query:
        if name in texts:
            raise invalid_attribute(f"{label(name)} is given twice; write a list as [1,2]")
        texts[name] = text
    sources = {name: text for name, text in texts.items() if name in inputs}
    return sources, {name: from_text(text) for name, text in texts.items() if name not in inputs}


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
    ids = [step.id for step in program.steps]
    return invalid_plan(
        f"{program.user_of(FromCaller(name))}: {label(name)}{suggestion(name, ids)} "
        f"is neither an earlier step nor an input of the request{hint}"
    )


def bind(call: UnboundCall, contents: Contents, work: Work) -> dict[str, Any]:
    """Decode the entries that the program needs, and no others."""
    with about(call.program.title):
        return _Binder(call, contents, work).inputs()


class _Binder:
    def __init__(self, call: UnboundCall, contents: Contents, work: Work) -> None:
        self._call = call
        self._contents = contents
        self._entries = contents.entries
        self._work = work
        self._claimed: dict[str, Any] = {}

    def inputs(self) -> dict[str, Any]:
        program, sources = self._call.program, self._call.sources
        for step in program.steps:
            if step.id and step.id in self._entries:
                raise invalid_plan(f"{step.title} has the name of a tensor in the body; rename one")
        bound = {}
        keys = {name: alias for alias, name in program.aliases.items() if alias in self._entries}
        for name, declared in program.inputs.items():
            if declared.variadic:
                bound[name] = self._several(name)
            elif name in sources:
                bound[name] = self._source(name, sources[name])
            elif (key := name if name in self._entries else keys.get(name)) is not None:
                bound[name] = self._read(key)
        if self._contents.strict:
            self._refuse_attributes()
        for name, declared in program.inputs.items():
            if declared.required and name not in bound:
                bound[name] = self._read(self._stand_in(name), name)
        if self._contents.strict:
            self._refuse_unused()
        return bound

    def _read(self, key: str, name: str = "") -> Any:
        if key not in self._claimed:
            self._claimed[key] = self._decoded(self._entries[key], key or name)
        return self._claimed[key]

    def _decoded(self, entry: Entry, name: str) -> Any:
        self._work.deadline.check()
        with about(label(name)):
            return entry.read(self._work.budget)

    def _source(self, name: str, text: str) -> Any:
        if text in self._entries:
            return self._read(text, name)
        if text.startswith("@"):
            return column_named(text)
        literal = from_text(text)
        if isinstance(literal, str):
            raise invalid_input(
                f"{label(name)}={shown(text)}{suggestion(text, self._entries)} is not a JSON "
                f"literal, a table's column (@table.column) or in the body{self._has()}"
            )
        if isinstance(literal, int | float):
            return literal
        with about(label(name)):
            return json.to_value(literal)

    def _several(self, name: str) -> list[Any]:
        text = self._call.sources.get(name)
        if text is not None:
            if text not in self._entries and isinstance(literal := from_text(text), list):
                return self._items(json.entry_of(literal), name)
            return [self._source(name, each) for each in text.split(",")] if text else []
        if name in self._entries and self._entries[name].items:
            self._claimed[name] = None
            return self._items(self._entries[name], name)
        keys = self._unclaimed()
        if not keys:
            raise missing_input(self._call.program, name, self._has())
        if len(keys) > 1 and not self._contents.ordered:
            raise invalid_input(f"safetensors has no order; give {name}={','.join(keys)[:200]}")
        return [self._read(key, name) for key in keys]

    def _items(self, entry: Entry, name: str) -> list[Any]:
        assert entry.items
        return [self._decoded(item, name) for item in entry.items()]

    def _unclaimed(self) -> list[str]:
        misplaced = self._call.attributes if self._contents.strict else ()
        return [k for k in self._contents.usable() if k not in self._claimed and k not in misplaced]

    def _stand_in(self, name: str) -> str:
        keys = self._unclaimed()
        if keys == [UNNAMED] or (len(keys) == 1 and self._call.lenient):
            return keys[0]
        hint = f"; choose one with {label(name)}={label(keys[0])}" if keys else ""
        raise missing_input(self._call.program, name, self._has() + hint)

    def _has(self) -> str:
        names = [key or "unnamed" for key in self._entries]
        return f"; the body has: {listed(names)}{self._contents.problems()}" if names else ""

    def _refuse_attributes(self) -> None:
        for key in self._entries:
            if key in self._call.attributes and key not in self._claimed:
                raise invalid_input(f"{label(key)} is an attribute, so it goes in the query")

    def _refuse_unused(self) -> None:
        inputs = self._call.program.inputs
        for key in self._entries:
            if key not in self._claimed:
                subject = f"{label(key)}{suggestion(key, inputs)}" if key else "the body's tensor"
                raise invalid_input(f"{subject} is not used; the inputs are: {listed(inputs)}")
