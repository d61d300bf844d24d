"""A received body as named entries, whatever its format."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tensorwire._core.errors import (
    InvalidRequestError,
    about,
    error,
    invalid_attribute,
    invalid_input,
    invalid_plan,
    label,
    listed,
    shown,
)
from tensorwire._core.upload.choosing import UNNAMED_INDEX
from tensorwire._core.values import Value

from ... import formats
from ...formats import JSON, json
from ...formats.contents import Contents, Entry, pair_ragged
from ...formats.inflating import inflated
from ...formats.json_text import JsonParser, expanded
from ...formats.parts import joined
from ...formats.table_columns import check_whole
from ...resources.budget import Budget
from ...resources.context import ExecContext
from . import multipart
from .exchange import Exchange

# This finds the one value that a part of a form stands for, given its name and its contents.
_Only: TypeAlias = Callable[[str, Contents], Entry]


class Body:
    """A body is made before its data arrives, so that a wrong type is refused at once."""

    def __init__(self, exchange: Exchange, *, typed: bool = True) -> None:
        self._content_type = exchange.header(b"content-type") if typed else ""
        self.is_multipart = self._content_type.lower().startswith(multipart.MEDIA_TYPES)
        self.format = None if self.is_multipart else formats.declared(self._content_type)
        encoding = exchange.header(b"content-encoding").lower()
        if encoding not in ("", "identity", "gzip", "deflate"):
            raise error("unsupported_format", f"Content-Encoding {shown(encoding)} is not gzip")
        self.is_compressed = encoding in ("gzip", "deflate")
        self.data = memoryview(b"")
        self._split: list[multipart.Part] | None = None

    def close(self) -> None:
        self.data = memoryview(b"")
        self._split = None

    def inflate(self, ctx: ExecContext, limit: int) -> None:
        if self.is_compressed:
            self.data, self.is_compressed = inflated(self.data, limit, ctx), False

    def _parts(self, ctx: ExecContext) -> list[multipart.Part]:
        """The body is split only once, since splitting moves its data."""
        if self._split is None:
            self._split = multipart.split(self._content_type, self.data, ctx)
        return self._split

    def contents(self, ctx: ExecContext) -> Contents:
        if not self.data:
            return Contents()
        if self.is_multipart:
            return self._multipart_contents(self._parts(ctx), JsonParser(ctx), _only)
        self.format = self.format or formats.detect(self.data)
        return formats.read(self.format, self.data, ctx)

    def table(self, ctx: ExecContext) -> Contents:
        if not self.data:
            return Contents()
        if self.is_multipart:
            return self._multipart_contents(self._parts(ctx), JsonParser(ctx), _only_column)
        format = self.format or formats.detect(self.data)
        return formats.read_table(format, self.data, ctx, JsonParser(ctx))

    def _multipart_contents(
        self, parts: list[multipart.Part], parser: JsonParser, only: _Only
    ) -> Contents:
        ctx = parser.ctx
        if multipart.has_rows_in_parts(self._content_type):
            return joined((formats.read_part(*part, ctx, parser) for part in parts), ctx)
        by_name: dict[str, list[multipart.Part]] = {}
        for part in parts:
            by_name.setdefault(part.name, []).append(part)
        entries = {name: _entry_of(name, each, parser, only) for name, each in by_name.items()}
        return Contents(pair_ragged(entries), strict=True)

    def document(self, ctx: ExecContext) -> Any:
        return expanded(JsonParser(ctx).parse(self.data))

    def plan_and_contents(self, ctx: ExecContext) -> tuple[Any, Contents]:
        """Read a body that carries its plan."""
        parser = JsonParser(ctx)
        parts = self._parts(ctx) if self.is_multipart else []
        if len(plans := [part for part in parts if part.name == "plan"]) == 1:
            with about("plan"):
                plan = expanded(parser.parse(plans[0].data))
            others = [part for part in parts if part.name != "plan"]
            return plan, self._multipart_contents(others, parser, _only)
        if self.data and not self.is_multipart:
            self.format = self.format or formats.detect(self.data)
        document = parser.parse(self.data) if self.data and self.format is JSON else None
        if not isinstance(document, dict) or "plan" not in document:
            raise invalid_plan(
                'there is no plan: send the JSON {"plan": ..., "inputs": {...}}, '
                "a multipart part named plan, or the query parameter plan"
            )
        inputs, params = document.get("inputs", {}), document.get("params", {})
        are_objects = isinstance(inputs, dict) and isinstance(params, dict)
        if document.keys() - {"plan", "inputs", "params"} or not are_objects:
            raise invalid_plan(
                f"the body has the keys {listed(document)}; it takes plan, and inputs and params "
                "as objects of values by name"
            )
        if both := inputs.keys() & params.keys():
            raise invalid_attribute(f"{label(min(both))} is given twice: in inputs and in params")
        entries = {name: json.entry_of(item) for name, item in (inputs | params).items()}
        return expanded(document["plan"]), Contents(entries, strict=True)


def _entry_of(name: str, parts: list[multipart.Part], parser: JsonParser, only: _Only) -> Entry:
    if len(parts) > 1:
        repeated = _failing("invalid_input", f"{len(parts)} parts have this name; send one")
        repeated.items = lambda: [_entry_of(name, [part], parser, only) for part in parts]
        return repeated
    [(_, data)], ctx = parts, parser.ctx
    ctx.deadline.check()
    try:
        # Clients often guess a part's type wrongly from its name, so the signature decides.
        return only(name, formats.read(formats.detect(data), data, ctx, parser))
    except InvalidRequestError as failure:
        return _failing(failure.code, failure.detail)


def _failing(code: str, detail: str) -> Entry:
    """The entry raises only if it is used: a stray text field is better reported as unused."""

    def fail(_: Budget) -> list[Value]:
        raise error(code, detail)

    return Entry(fail)


def _only(name: str, contents: Contents) -> Entry:
    usable = contents.usable()
    if name not in contents.entries and len(usable) != 1:
        raise invalid_input(
            f"the file has {listed(contents.entries)}, and none is named {label(name)}"
            f"{contents.problems()}; send it as the whole body and choose with ?{name[:80]}=NAME"
        )
    return contents.entries[name if name in contents.entries else usable[0]]


def _only_column(name: str, contents: Contents) -> Entry:
    """A file with several columns is refused unless the part's name chooses one."""
    check_whole(contents)
    entries = contents.entries | contents.implied
    columns = [each for each in entries if not each.startswith(UNNAMED_INDEX)]
    if name not in entries and len(columns) != 1:
        raise invalid_input(
            f"the file has {listed(columns)}, but a part of a form is one column; "
            "send the file as the whole body, as with curl -T"
        )
    return entries[name if name in entries else columns[0]]
