"""Turns the arguments of `tensorwire run` into a call."""

from __future__ import annotations

import argparse
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorwire import Client, NotFoundError
from tensorwire._core.errors import about, invalid_plan, listed, shown, suggestion
from tensorwire._core.values import Several, Value
from tensorwire._op_as_plan import as_plan

from ...engine.binding import Given, PlanCall, UnboundCall, bind, bind_plan, by_name, op_call
from ...engine.plan import Plan
from ...formats.contents import Contents, Entry
from ...formats.json_text import parse
from ...ops.catalog import OPS, find_op
from ...ops.framework.attributes import from_text
from ...ops.framework.declaration import Op
from ...resources.context import ExecContext
from ...resources.limits import Limits
from ...resources.pool import Pool
from ..files import read_file
from .common import UsageError, connect

if TYPE_CHECKING:  # It needs POSIX, which a call to a server does not.
    from ..embedded import Embedded


def run(options: argparse.Namespace) -> Mapping[str, Value]:
    with connect(options) as tw:
        if op := _op_named(tw, options.what):
            return tw._run_op(op.name, *_for_op(op, options.arguments))
        plan, parameters, inputs = _for_plan(tw, options.what, options.arguments)
        return tw.run(plan, parameters, **inputs)


def explain(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        if op := _op_named(tw, options.what):
            pipeline, inputs = as_plan(op.name, *_for_op(op, options.arguments), any_output=True)
            tw.explain(pipeline.to_dict(), **inputs)
        else:
            plan, parameters, inputs = _for_plan(tw, options.what, options.arguments)
            tw.explain(plan, parameters, **inputs)


def _for_op(op: Op, argv: list[str]) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """Give the op's inputs and its attributes."""
    ctx = ExecContext(Pool(1), Limits())
    variadic = [name for name, each in op.inputs.items() if each.variadic]
    arguments, contents = _arguments(argv, {*op.inputs, *op.input_aliases}, ctx, variadic)
    call = op_call(op, arguments)
    return _inputs(call, contents, ctx), call.program.steps[0].attributes


def _for_plan(
    tw: Client | Embedded, what: str, argv: list[str]
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The plan or its stored name, its parameters and its inputs."""
    ctx = ExecContext(Pool(1), Limits())
    document, is_stored = _plan(tw, what)
    plan = Plan(document, Limits())
    arguments, contents = _arguments(argv, set(plan.inputs), ctx)
    call, parameters = bind_plan(PlanCall(plan, arguments, stored=True), contents, ctx)
    return what if is_stored else document, parameters, dict(call.inputs)


def _op_named(tw: Client | Embedded, name: str) -> Op | None:
    """A stored pipeline hides an op of the same name, as it does in /v2."""
    return OPS[name] if name in OPS and name not in tw.pipelines.list() else None


def plan_in_file(path: str) -> dict[str, Any]:
    with about(path):
        document = parse(Path(path).read_bytes())
        if not isinstance(document, dict):
            raise invalid_plan(f"a plan is an object with steps and outputs, not {shown(document)}")
    is_wrapped = document.keys() == {"plan"} and isinstance(document["plan"], dict)
    return dict(document["plan"]) if is_wrapped else document


def _plan(tw: Client | Embedded, what: str) -> tuple[Any, bool]:
    if what.lower().endswith(".json") or _is_file(what):
        return plan_in_file(what), False
    if what not in tw.pipelines.list():
        try:
            find_op(what)
        except NotFoundError as failure:
            raise UsageError(f"{failure}; `tensorwire ops` lists them") from None
    return tw.pipelines.get(what), True


def _inputs(call: UnboundCall, contents: Contents, ctx: ExecContext) -> dict[str, Any]:
    bound = bind(call, contents, ctx).inputs
    return {name: Several(v) if isinstance(v, list) else v for name, v in bound.items()}


def _arguments(
    argv: list[str], inputs: set[str], ctx: ExecContext, variadic: Container[str] = ()
) -> tuple[dict[str, Any], Contents]:
    """The arguments by name, and the file that stands for a request's body."""
    pairs = [word.split("=", 1) for word in argv if "=" in word and not _is_file(word)]
    files = [word for word in argv if "=" not in word or _is_file(word)]
    if len(files) > 1:
        raise UsageError(
            f"name each file after its input, as in {min(inputs, default='x')}={files[0]}"
        )
    contents = read_file(Path(files[0]), ctx) if files else Contents()

    def source(name: str, text: str) -> str | Given:
        is_literal = not isinstance(from_text(text), str) or text.startswith(("[", "{", "@", '"'))
        if text in contents.entries or (is_literal and not _is_file(text)):
            return text
        return Given(text, _entry_in(text, name, ctx))

    single: list[tuple[str, Any]] = []
    several: dict[str, tuple[str | Given, ...]] = {}
    for name, text in pairs:
        if name in variadic and not text.startswith("["):
            sources = (source(name, each) for each in text.split(",") if text)
            several[name] = (*several.get(name, ()), *sources)
        else:
            single.append((name, source(name, text) if name in inputs else text))
    return by_name([*single, *several.items()]), contents


def _entry_in(text: str, name: str, ctx: ExecContext) -> Entry:
    """The tensor that FILE or FILE:COLUMN means for the input `name`."""
    path, _, column = (text, "", "") if _is_file(text) else text.rpartition(":")
    if not _is_file(path):
        path, column = text, ""
    contents = read_file(Path(path).expanduser(), ctx)
    entries, usable = contents.entries, contents.numbers_first(contents.usable())
    if (column or name) in entries:
        return entries[column or name]
    if len(usable) == 1 and not column:
        return entries[usable[0]]
    fault = f"no {column}{suggestion(column, entries)}" if column else "no one tensor"
    raise UsageError(
        f"{path} has {fault}; it has {listed(entries)}{contents.problems()}. "
        f"Choose with {name}={path}:COLUMN"
    )


def _is_file(text: str) -> bool:
    path = os.path.expanduser(text)  # noqa: PTH111
    # Unlike Path's methods, these accept a literal that is too long for a file name.
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
