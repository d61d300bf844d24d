"""Turns the words of `tensorwire run` into a call."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorwire import Client, NotFoundError
from tensorwire._core.arguments import Several
from tensorwire._core.errors import about, listed, suggestion
from tensorwire._core.values import Value

from ...engine.binding import UnboundCall, bind, op_call, plan_call, split_query
from ...engine.plan import Plan
from ...formats import json
from ...formats.contents import Contents, Entry
from ...ops._attributes import from_text
from ...ops._catalog import OPS, find_op
from ...resources.limits import Limits
from ...resources.pool import Pool
from ...resources.work import Work
from ..embedded import Embedded
from ..files import read_file
from .common import UsageError, connect


def run(options: argparse.Namespace) -> Mapping[str, Value]:
    work = Work(Pool(1), Limits())
    with connect(options) as tw:
        if op := OPS.get(options.what):
            names = {*op.inputs, *op.input_aliases}
            query, contents = _arguments(options.arguments, names, work)
            call = op_call(op, query)
            return tw._run_op(
                op.name, _inputs(call, contents, work), call.program.steps[0].attributes
            )
        document, is_stored = _plan(tw, options.what)
        plan = Plan(document, Limits())
        query, contents = _arguments(options.arguments, set(plan.inputs), work)
        inputs = _inputs(plan_call(plan, query, stored=True), contents, work)
        _, parameters = split_query(query, plan.inputs)
        return tw.run(options.what if is_stored else document, parameters, **inputs)


def _plan(tw: Client | Embedded, what: str) -> tuple[Any, bool]:
    if what.lower().endswith(".json") or _is_file(what):
        with about(what):
            document = json.parse(Path(what).read_bytes())
        is_wrapped = isinstance(document, dict) and document.keys() == {"plan"}
        return document["plan"] if is_wrapped else document, False
    if what not in tw.pipelines.list():
        try:
            find_op(what)
        except NotFoundError as failure:
            raise UsageError(f"{failure}; `tensorwire ops` lists them") from None
    return tw.pipelines.get(what), True


def _inputs(call: UnboundCall, contents: Contents, work: Work) -> dict[str, Any]:
    bound = bind(call, contents, work)
    return {name: Several(v) if isinstance(v, list) else v for name, v in bound.items()}


def _arguments(
    words: list[str], inputs: set[str], work: Work
) -> tuple[list[tuple[str, str]], Contents]:
    """The query and the body that would make the same call."""
    pairs = [word.split("=", 1) for word in words if "=" in word and not _is_file(word)]
    files = [word for word in words if "=" not in word or _is_file(word)]
    if len(files) > 1:
        raise UsageError(
            f"name each file after its input, as in {min(inputs, default='x')}={files[0]}"
        )
    contents = read_file(Path(files[0]), work.budget) if files else Contents()
    in_body = set(contents.entries)

    def source(text: str) -> str:
        is_literal = not isinstance(from_text(text), str) or text[:1] in "[{"
        if text in in_body or (not _is_file(text) and (is_literal or text.startswith("@"))):
            return text
        key = text.replace(",", " ")
        contents.entries[key] = _entry_in(text, name, work)
        return key

    query: list[tuple[str, str]] = []
    for name, text in pairs:
        if name not in inputs:
            query.append((name, text))
        elif name == "xs" and not text.startswith("["):
            sources = [source(each) for each in text.split(",")]
            earlier = [given for key, given in query if key == name]
            query = [pair for pair in query if pair[0] != name]
            query.append((name, ",".join(earlier + sources)))
        else:
            query.append((name, source(text)))
    return query, contents


def _entry_in(text: str, name: str, work: Work) -> Entry:
    """The tensor that FILE or FILE:COLUMN means for the input `name`."""
    path, _, column = (text, "", "") if _is_file(text) else text.rpartition(":")
    if not _is_file(path):
        path, column = text, ""
    contents = read_file(Path(path).expanduser(), work.budget)
    entries, usable = contents.entries, contents.usable()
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
    # Unlike Path's, these take a literal that is too long to be a name.
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
