"""A received body as named entries, whatever its format."""

import zlib
from collections.abc import Iterator
from typing import Any

from tensorwire._core.errors import (
    TensorwireError,
    about,
    error,
    invalid_input,
    invalid_plan,
    label,
    listed,
    shown,
    unreadable,
)
from tensorwire._core.values import Value

from ... import formats
from ...formats import JSON, Format, json
from ...formats.contents import Contents, Entry, pair_ragged
from ...resources.budget import Budget
from ...resources.lane import Weight
from ...resources.work import Work
from . import multipart
from .exchange import Exchange

# Parsed JSON is Python objects, which can be this many times the size of their text.
_JSON_GROWTH = 24
_INFLATE_BYTES = 1 << 20


class Body:
    """Made before the data is received, so that a wrong type is refused without waiting for it."""

    def __init__(self, exchange: Exchange, *, typed: bool = True) -> None:
        self._content_type = exchange.header(b"content-type") if typed else ""
        self.is_multipart = self._content_type.lower().startswith(multipart.MEDIA_TYPE)
        self.format = None if self.is_multipart else formats.declared(self._content_type)
        encoding = exchange.header(b"content-encoding").lower()
        if encoding not in ("", "identity", "gzip", "deflate"):
            raise error("unsupported_format", f"Content-Encoding {shown(encoding)} is not gzip")
        self.is_compressed = encoding in ("gzip", "deflate")
        self.data = memoryview(b"")
        self._split: dict[str, list[multipart.Part]] | None = None

    def close(self) -> None:
        self.data = memoryview(b"")
        self._split = None

    def inflate(self, work: Work, limit: int) -> None:
        if not self.is_compressed:
            return
        work.lane.require(Weight.HEAVY)
        # The first pass only measures, so that a body that is too large takes no memory.
        size = 0
        for piece in self._inflated(work):
            size += len(piece)
            if size > limit:
                raise error(
                    "limit_exceeded", f"inflated, the body exceeds max_body_bytes, {limit:,}"
                )
        work.budget.foresee(size, "the inflated body")
        whole = bytearray()
        for piece in self._inflated(work):
            whole += piece
        self.data, self.is_compressed = memoryview(whole), False

    def _inflated(self, work: Work) -> Iterator[bytes]:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With a gzip or a zlib header.
        try:
            for start in range(0, len(self.data), _INFLATE_BYTES):
                pending: bytes | memoryview = self.data[start : start + _INFLATE_BYTES]
                while not inflater.eof and (piece := inflater.decompress(pending, _INFLATE_BYTES)):
                    work.deadline.check()
                    yield piece
                    pending = inflater.unconsumed_tail
        except zlib.error as cause:
            raise unreadable(f"the compressed body is damaged: {cause}") from None
        if not inflater.eof:
            raise unreadable("the compressed body is cut short")

    @property
    def _parts(self) -> dict[str, list[multipart.Part]]:
        """Split once, since splitting moves the data."""
        if self._split is None:
            self._split = {}
            for part in multipart.split(self._content_type, self.data):
                self._split.setdefault(part.name, []).append(part)
        return self._split

    def contents(self, work: Work, without: str | None = None) -> Contents:
        if not self.data:
            return Contents()
        if not self.is_multipart:
            self.format = self.format or formats.detect(self.data)
            return _read(self.format, self.data, work)
        entries = {n: _entry_of(n, each, work) for n, each in self._parts.items() if n != without}
        return Contents(pair_ragged(entries), strict=True)

    def document(self, work: Work) -> Any:
        return parse_json(self.data, work)

    def plan_and_contents(self, work: Work) -> tuple[Any, Contents]:
        """For a body that carries its plan."""
        if self.is_multipart and len(self._parts.get("plan", ())) == 1:
            with about("plan"):
                plan = parse_json(self._parts["plan"][0].data, work)
            return plan, self.contents(work, without="plan")
        if self.data and not self.is_multipart:
            self.format = self.format or formats.detect(self.data)
        document = self.document(work) if self.data and self.format is JSON else None
        if not isinstance(document, dict) or "plan" not in document:
            raise invalid_plan(
                'there is no plan: send the JSON {"plan": ..., "inputs": {...}}, '
                "a multipart part named plan, or the query parameter plan"
            )
        inputs = document.get("inputs", {})
        if document.keys() - {"plan", "inputs"} or not isinstance(inputs, dict):
            raise invalid_plan(
                f"the body has the keys {listed(document)}; it takes plan, and inputs as an "
                "object of values by name. Parameters go in the query"
            )
        entries = {name: json.entry_of(item) for name, item in inputs.items()}
        return document["plan"], Contents(entries, strict=True)


def parse_json(data: memoryview, work: Work) -> Any:
    if len(data) > (limit := work.limits.max_json_bytes):
        detail = f"the JSON exceeds max_json_bytes, {limit:,}; send a binary format"
        raise error("limit_exceeded", detail)
    work.budget.borrow(_JSON_GROWTH * len(data))
    return json.parse(bytes(data))


def _read(format: Format, data: memoryview, work: Work) -> Contents:
    if format is JSON:
        return json.contents_of(parse_json(data, work))
    if format in (formats.PARQUET, formats.NPZ):
        work.lane.require(Weight.HEAVY)  # A small one can still take long to inflate.
    return formats.read(format, data, work.budget)


def _entry_of(name: str, parts: list[multipart.Part], work: Work) -> Entry:
    if len(parts) > 1:

        def refuse(_: Budget) -> list[Value]:
            raise invalid_input(f"{len(parts)} parts have this name; send one")

        return Entry(refuse, items=lambda: [_entry_of(name, [part], work) for part in parts])
    [part] = parts
    work.lane.spend(1 << 13)
    try:
        # Clients guess a part's type from its file name, often wrongly; the signature knows.
        return _only(name, _read(formats.detect(part.data), part.data, work))
    except TensorwireError as failure:
        code, detail = failure.code, failure.detail

    def fail(_: Budget) -> list[Value]:
        raise error(code, detail)

    # Raised only if the part is used: a stray text field is better reported as unused.
    return Entry(fail)


def _only(name: str, contents: Contents) -> Entry:
    usable = contents.usable()
    if name not in contents.entries and len(usable) != 1:
        raise invalid_input(
            f"the file has {listed(contents.entries)}, and none is named {label(name)}"
            f"{contents.problems()}; send it as the whole body and choose with ?{name[:80]}=NAME"
        )
    return contents.entries[name if name in contents.entries else usable[0]]
