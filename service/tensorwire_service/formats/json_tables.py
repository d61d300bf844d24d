"""JSON as a table: columns by name, records, one record, or JSON Lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tensorwire._core.errors import InvalidRequestError, error
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import is_null_type
from tensorwire._core.text import Text
from tensorwire._core.upload.records import (
    MAX_FIELDS,
    Field,
    column_rows,
    field_names,
    flattened,
    is_scalar,
    record_field,
    repeated,
    without_type,
)
from tensorwire._core.values import datum_of, rows_of

from ..resources.budget import Budget
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from . import json
from .contents import UNNAMED, Contents, Entry
from .json_arrays import first_item, runs_of
from .json_text import JsonParser, LongArray, as_utf8, check_syntax, expanded
from .parts import DecodedPart, admitted, joined_runs

# No string has a line break, and in one JSON value no object directly follows another.
_BETWEEN_LINES = re.compile(rb"\}(?=[ \t]*+[\r\n]\s*+\{)")
_NOT_A_LIST = "it is an object, not a list; from pandas, save to_json(orient='records')"
_STARTS_WITH_AN_OBJECT = re.compile(rb"\s*+\{")


def read(data: memoryview, parser: JsonParser, is_lines: bool = False) -> Contents:
    parser.check_size(data)
    text, ctx = as_utf8(data), parser.ctx
    if is_lines or (_STARTS_WITH_AN_OBJECT.match(text) and _BETWEEN_LINES.search(text)):
        ctx.budget.reserve(2 * len(text), "parsing the JSON")
        text = b"".join([b"[", *_with_commas(text), b"]"])
    document = parser.parse(memoryview(text), is_checked=True)
    if is_lines or _has_dicts(document):
        return _from_runs(runs_of(document), None, ctx)
    if not isinstance(document, dict) or json.is_value(document):
        contents = Contents({UNNAMED: _entry(document)}, strict=True)
        contents.is_empty_table = isinstance(document, list | LongArray) and not len(document)
        return contents
    entries: dict[str, Entry] = {}
    may_be_a_record = any(map(is_scalar, document.values()))
    for name, entry in _columns(document, may_be_a_record, ctx):
        entries[name] = Entry.unusable(repeated(name)) if name in entries else entry
    return Contents(entries, strict=True)


def _has_dicts(item: Any) -> bool:
    return isinstance(item, list | LongArray) and isinstance(first_item(item), dict)


def _with_commas(text: bytes) -> Iterator[bytes]:
    """Go a run at a time, since `sub` makes an object of each line."""
    start = 0
    while start < len(text):
        end = text.find(b"}", start + TUNING.json_run_bytes)
        end = len(text) if end < 0 else end
        yield _BETWEEN_LINES.sub(b"},", text[start:end])
        start = end


def _columns(
    members: dict[str, Any], may_be_a_record: bool, ctx: ExecContext
) -> Iterator[tuple[str, Entry]]:
    for name, item in members.items():
        if isinstance(item, dict) and may_be_a_record and not json.is_value(item):
            ctx.budget.reserve(len(name) * len(item), "the names of its columns")
            yield from _columns({f"{name}.{key}": x for key, x in item.items()}, True, ctx)
        elif isinstance(item, dict) and item.keys().isdisjoint(("data", "rows", "values")):
            check_syntax(item)
            yield name, Entry.unusable(_NOT_A_LIST)
        elif item is None and may_be_a_record:
            yield name, _decoded(Field(name, None), ctx)
        elif _has_dicts(item) and not may_be_a_record:
            columns = _from_runs(runs_of(item), name, ctx).entries
            if len(columns) > 1 and name in columns and columns[name].has_no_type:
                del columns[name]  # Its nulls are those of its fields too.
            yield from ((each, replace(entry, absent=None)) for each, entry in columns.items())
        else:
            yield name, _entry(item)


def _entry(item: Any) -> Entry:
    check_syntax(item)  # It may never be decoded.
    entry = json.entry_of(item)
    entry.is_scalar = is_scalar(item)
    if isinstance(item, list | LongArray):
        entry.pieces = partial(_with_no_guessed_type, entry.pieces)
        entry.has_no_type = all(each is None for run in runs_of(item) for each in run)
    return entry


def _with_no_guessed_type(pieces: Any, budget: Budget) -> list[Datum]:
    [rows] = map(rows_of, pieces(budget))
    return [datum_of(rows if rows.values.size else without_type(rows))]


def _from_runs(runs: Iterable[list[Any]], column: str | None, ctx: ExecContext) -> Contents:
    """Read records, or the dicts of a column. Only one run is Python's objects at a time."""
    parts, first, names = [], 0, set[str]()
    for run in runs:
        held = ctx.budget.held
        run = [expanded(run[0])] if len(run) == 1 else run
        expansion = ctx.budget.held - held
        records = run if column is None else [{column: each} for each in run]
        fields = (record_field(records, name) for name in field_names(records, first))
        entries: dict[str, Entry] = {}
        for field in (each for whole in fields for each in flattened(whole)):
            names.add(name := field.name)
            if len(names) > MAX_FIELDS:
                raise error("limit_exceeded", f"records make at most {MAX_FIELDS:,} columns")
            entries[name] = (
                Entry.unusable(repeated(name)) if name in entries else _decoded(field, ctx)
            )
        title = f"rows {first:,} to {first + len(run) - 1:,}"
        parts.append(admitted(DecodedPart(title, Contents(entries, rows=len(run))), ctx))
        first += len(run)
        ctx.budget.held -= expansion
    if not parts:
        return Contents({UNNAMED: _entry([])}, strict=True, is_empty_table=True)
    contents = parts[0].contents if len(parts) == 1 else joined_runs(parts, ctx)
    return replace(contents, strict=True, rows=first)


def _decoded(field: Field, ctx: ExecContext) -> Entry:
    """A column that cannot be read is refused only if it is kept."""
    ctx.deadline.check()
    if field.problem:
        return Entry.unusable(field.problem)
    try:
        rows = column_rows(field.given)
        datum, absent = datum_of(rows), field.absent
    except InvalidRequestError as failure:
        return Entry.unusable(failure.detail)
    ctx.budget.reserve(len(field.name) + datum.nbytes + len(field.given or ()), "decoding it")

    def pieces(budget: Budget) -> list[Datum]:
        if isinstance(rows.values, Text):
            budget.check_dictionary(rows.values.dictionary)
        return [datum]

    return Entry(
        pieces,
        noted_as_lists=True,
        has_no_type=is_null_type(datum.dtype) and datum.ndim < 2,
        is_scalar=not datum.ndim,
        absent=(lambda _: absent) if absent is not None and absent.any() else None,
    )
