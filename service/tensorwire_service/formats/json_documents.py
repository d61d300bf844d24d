"""Stored JSON, such as a plan with a large literal, read and written without hogging the GIL."""

import json
from collections.abc import Iterator
from typing import Any

from ..resources.context import ExecContext
from ..resources.limits import Limits
from ..resources.pool import Pool
from .json_text import JsonParser, expanded

_ITEMS_AT_ONCE = 8192
_encode = json.JSONEncoder(separators=(",", ":")).encode


def loads(text: bytes) -> Any:
    """No limit applies, since the text was checked when it was stored."""
    return expanded(JsonParser(ExecContext(Pool(1), Limits())).parse(memoryview(text)))


def dumps(document: Any) -> bytes:
    return "".join(_texts(document)).encode()


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        yield "{"
        for position, (key, value) in enumerate(node.items()):
            yield f"{',' if position else ''}{_encode(key)}:"
            yield from _texts(value)
        yield "}"
    elif isinstance(node, list):
        yield "["
        for start in range(0, len(node), _ITEMS_AT_ONCE):
            run = node[start : start + _ITEMS_AT_ONCE]
            if {list, dict}.isdisjoint(map(type, run)):
                yield f"{',' if start else ''}{_encode(run)[1:-1]}"
                continue
            for position, item in enumerate(run, start):
                yield "," if position else ""
                yield from _texts(item)
        yield "]"
    else:
        yield _encode(node)
