"""Parses JSON in bounded memory, and holds the GIL for only milliseconds at a time.

A short text is parsed at once. In a long one, which as Python objects could take 40 times its
size, each array stays text, as a `LongArray`, and is parsed a run of items at a time.
"""

import codecs
import json
import re
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorwire._core.errors import TensorwireError, error, label, unreadable
from tensorwire._core.numbers import exact_number

from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .advice import table_in_text

# These limit the keys and values that become Python objects, since collecting more stalls everyone.
_LEAST_ITEM_LIMIT, _TEXT_BYTES_AN_ITEM = 1 << 17, 256
# Lists nested in lists take 88 bytes for 2 of text.
_MOST_GROWTH = 44
# These are the bytes of a key or value with its entry, and of a scalar with its list slot.
_ITEM_BYTES, _SCALAR_BYTES = 512, 64
# Parsing and converting one byte costs this much.
_BYTE_COST = 128
_MAX_DEPTH = 200

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_ZEROED = bytes.maketrans(b"123456789E", b"000000000e")
_SPACE = b" \t\r\n"
_KEY = re.compile(rb'[ \t\r\n]*+("(?:[^"\\]++|\\.)*+")[ \t\r\n]*+:', re.DOTALL)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise unreadable(f"the JSON has the key {label(repeated)} twice in one object")
    return fields


_QUICK = json.JSONDecoder(object_pairs_hook=_without_repeats)
_EXACT = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=exact_number)


def _loads(text: bytes) -> Any:
    digits = text.translate(_ZEROED, b"+")
    may_be_large = b"0" * 16 + b"." in digits or b"0e0" in digits
    return (_EXACT if may_be_large else _QUICK).decode(text.decode(errors="surrogatepass"))


@contextmanager
def _syntax_errors(text: bytes, offset: int | None = None) -> Iterator[None]:
    """Report JSON errors. `offset` is where the parsed part begins, if it is not the whole text."""
    try:
        yield
    except TensorwireError:
        raise
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as cause:
        place = (offset or 0) + cause.pos
        line = text.count(b"\n", 0, place) + 1
        where = f"in line {line:,}" if line > 1 else f"at byte {place:,}"
        raise _invalid(text, cause if offset is None else f"{cause.msg} {where}") from None
    except ValueError as cause:
        raise _invalid(text, cause) from None


def _invalid(text: bytes, cause: object) -> TensorwireError:
    return unreadable(table_in_text(text) or f"invalid JSON: {cause}")


def _too_deep() -> TensorwireError:
    return unreadable("the JSON nests too deeply")


def as_utf8(data: bytes | memoryview) -> bytes:
    encoding = json.detect_encoding(bytes(data[:4]))
    with _syntax_errors(b""):
        if encoding != "utf-8":
            return codecs.decode(data, encoding).encode()
    # A view of whole bytes needs no second copy.
    whole = data.obj if isinstance(data, memoryview) else data
    return whole if isinstance(whole, bytes) and len(whole) == len(data) else bytes(data)


def parse(text: bytes | str) -> Any:
    """Parse a whole text at once. It must be short, or the caller's own."""
    utf8 = text.encode(errors="surrogatepass") if isinstance(text, str) else as_utf8(text)
    with _syntax_errors(utf8):
        return _loads(utf8)


class JsonParser:
    """Parses the JSON of one request, which may come as several texts."""

    def __init__(self, ctx: ExecContext) -> None:
        self.ctx = ctx
        self._parsed_bytes = self._items = 0

    def check_size(self, data: memoryview) -> None:
        if len(data) > (limit := self.ctx.limits.max_json_bytes):
            head = bytes(data[: TUNING.short_json_bytes])
            advice = table_in_text(head) or "send a binary format"
            raise error("limit_exceeded", f"the JSON exceeds max_json_bytes, {limit:,}; {advice}")
        self.ctx.time_slice.ensure_room(_BYTE_COST * len(data))

    def parse(self, data: memoryview, *, is_checked: bool = False) -> Any:
        """A document in which any array may be a `LongArray`."""
        self._parsed_bytes += len(data)
        if not is_checked:
            self.check_size(data)
        self.ctx.time_slice.spend(_BYTE_COST * len(data))
        if self._parsed_bytes <= TUNING.short_json_bytes:
            self.ctx.budget.borrow(_MOST_GROWTH * self._parsed_bytes)
            return parse(bytes(data))
        # This covers a copy of the text, and the depth at each of its bytes.
        self.ctx.budget.reserve(2 * len(data), "parsing the JSON")
        text = as_utf8(data)
        return _LongText(text, self).value(0, len(text), 0)

    def count(self, items: int) -> None:
        """Admit keys or values that will each be Python objects."""
        self._items += items
        limit = max(self.ctx.limits.max_json_bytes / _TEXT_BYTES_AN_ITEM, _LEAST_ITEM_LIMIT)
        if self._items > limit:
            raise error(
                "limit_exceeded",
                f"the JSON has more keys and separate values than max_json_bytes allows, "
                f"{int(limit):,}; send the numbers as one array",
            )
        self.ctx.budget.reserve(items * _ITEM_BYTES, "parsing the JSON")


def expanded(node: Any, but_for: Container[str] = ()) -> Any:
    """The document with lists for its long arrays, except under these keys."""
    if isinstance(node, dict):
        return {k: v if k in but_for else expanded(v, but_for) for k, v in node.items()}
    if not isinstance(node, LongArray):
        return node
    return [expanded(each, but_for) for each in node.items()] if but_for else node.tolist()


class _LongText:
    def __init__(self, text: bytes, parser: JsonParser) -> None:
        self.text = text
        self.parser = parser
        # This holds the nesting depth at each comma, and 0 at every other byte.
        self._commas = bytearray(len(text))
        self._find_commas()

    def _find_commas(self) -> None:
        depth, in_string, is_escaped = 0, False, False
        for start in range(0, len(self.text), TUNING.json_run_bytes):
            self.parser.ctx.deadline.check()
            run = self.text[start : start + TUNING.json_run_bytes]
            run = b"_" + run[1:] if is_escaped else run
            run = run.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            is_escaped = run.endswith(b"\\")
            letters = np.frombuffer(run, np.uint8)
            if in_string or b'"' in run:
                inside = np.logical_xor.accumulate(letters == ord('"')) ^ in_string
                letters, in_string = letters * ~inside, bool(inside[-1])
            depths = np.cumsum(_STEPS.take(letters), dtype=np.int32) + depth
            if depths.max() > _MAX_DEPTH:
                raise _too_deep()
            depth = int(depths[-1])
            marks = depths.astype(np.uint8) * (letters == ord(","))
            self._commas[start : start + len(run)] = marks.data

    def value(self, start: int, end: int, depth: int) -> Any:
        """`depth` counts the arrays and objects around it.

        Every run is parsed sooner or later, which catches mismatched brackets.
        """
        start, end = self._stripped(start, end)
        ends = self.text[start : start + 1] + self.text[end - 1 : end] if end - start > 1 else b""
        if ends == b"[]":
            return LongArray(self, start + 1, end - 1, depth + 1)
        if ends == b"{}":
            return self._object(start + 1, end - 1, depth + 1)
        if self.text.startswith((b"[", b"{"), start, end):
            raise _invalid(self.text, f"what opens at byte {start:,} does not close at {end:,}")
        self.parser.ctx.budget.reserve(end - start, "parsing the JSON")
        with _syntax_errors(self.text, start):
            return _loads(self.text[start:end])

    def _stripped(self, start: int, end: int) -> tuple[int, int]:
        while start < end and self.text[start] in _SPACE:
            run = self.text[start : min(start + 256, end)]
            start += len(run) - len(run.lstrip(_SPACE))
        while start < end and self.text[end - 1] in _SPACE:
            run = self.text[max(end - 256, start) : end]
            end -= len(run) - len(run.rstrip(_SPACE))
        return start, end

    def _object(self, start: int, end: int, depth: int) -> dict[str, Any]:
        pairs = []
        for first, last in self.each_item(start, end, depth):
            if not (key := _KEY.match(self.text, first, last)):
                raise _invalid(self.text, f"Expecting a key and a colon at byte {first:,}")
            pairs.append((self.value(*key.span(1), depth), self.value(key.end(), last, depth)))
        return _without_repeats(pairs)

    def length(self, start: int, end: int, depth: int) -> int:
        first, last = self._stripped(start, end)
        return self._commas.count(depth, first, last) + (first < last)

    def each_item(self, start: int, end: int, depth: int) -> Iterator[tuple[int, int]]:
        self.parser.count(length := self.length(start, end, depth))
        for _ in range(length):
            self.parser.ctx.deadline.check()
            comma = self._commas.find(depth, start, end)
            yield start, end if comma < 0 else comma
            start = comma + 1

    def runs(self, start: int, end: int, depth: int) -> Iterator[tuple[int, int]]:
        """Give spans of whole items. A span is longer than a run only if it has one item."""
        if not self.length(start, end, depth):
            return
        while end - start > TUNING.json_run_bytes:
            comma = self._commas.rfind(depth, start, start + TUNING.json_run_bytes)
            if comma < 0 and (comma := self._commas.find(depth, start, end)) < 0:
                break
            yield start, comma
            start = comma + 1
        yield start, end

    def run(self, start: int, end: int, depth: int) -> list[Any]:
        self.parser.ctx.deadline.check()
        if end - start > TUNING.json_run_bytes:
            return [self.value(start, end, depth)]
        with _syntax_errors(self.text, start - 1):
            items: list[Any] = _loads(b"[%b]" % self.text[start:end])
        if not items:
            raise _invalid(self.text, f"Expecting value at byte {start:,}")
        return items


@dataclass(frozen=True, slots=True)
class LongArray:
    """An array that is still text. `start` and `end` are inside its brackets."""

    source: _LongText
    start: int
    end: int
    depth: int

    def __len__(self) -> int:
        return self.source.length(self.start, self.end, self.depth)

    def __repr__(self) -> str:
        return "[...]"

    def runs(self) -> Iterator[list[Any]]:
        """Give its items a run at a time. A nested `LongArray` is alone in its run."""
        for span in self.source.runs(self.start, self.end, self.depth):
            yield self.source.run(*span, self.depth)

    def items(self) -> list[Any]:
        """Give its items, with each nested array left as text."""
        spans = self.source.each_item(self.start, self.end, self.depth)
        return [self.source.value(*span, self.depth) for span in spans]

    def tolist(self) -> list[Any]:
        text, parser = self.source.text, self.source.parser
        items = []
        for start, end in self.source.runs(self.start, self.end, self.depth):
            is_long = end - start > TUNING.json_run_bytes
            if not is_long:
                parser.count(text.count(b"[", start, end) + text.count(b"{", start, end))
                scalars = text.count(b",", start, end) + 1
                parser.ctx.budget.reserve(scalars * _SCALAR_BYTES + end - start, "parsing the JSON")
            run = self.source.run(start, end, self.depth)
            items += [expanded(run[0])] if is_long else run
        return items

    def may_hold_floats(self) -> bool:
        text, span = self.source.text, (self.start, self.end)
        # A float shows as a point, NaN, Infinity, or an e that is not in true or false.
        return any(text.find(mark, *span) >= 0 for mark in b".NIE") or (
            text.count(b"e", *span) > text.count(b"true", *span) + text.count(b"false", *span)
        )


def check_syntax(node: Any) -> None:
    """Parse the long arrays, for a reader that may never use some of them."""
    if isinstance(node, dict):
        for each in node.values():
            check_syntax(each)
    elif isinstance(node, LongArray):
        for run in node.runs():
            check_syntax(run[0])
