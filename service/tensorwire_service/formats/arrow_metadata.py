"""Checks the flatbuffers that describe Arrow IPC data, before pyarrow reads them.

pyarrow allocates whatever sizes they declare, and exposes neither those nor a message's end. Field
numbers are those of Schema.fbs, Message.fbs and File.fbs.
"""

from collections.abc import Iterator
from struct import unpack_from
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from ..resources.context import ExecContext

MAX_FIELDS = 65_536
MAX_METADATA_BYTES = 16 << 20
SCHEMA, DICTIONARY, RECORD_BATCH, TENSOR = 1, 2, 3, 4

_CONTINUATION = -1
_MESSAGE_VERSION, _MESSAGE_KIND, _MESSAGE_HEADER, _MESSAGE_BODY_BYTES, _MESSAGE_PAIRS = range(5)
_SCHEMA_FIELDS, _SCHEMA_PAIRS = 1, 2
_FIELD_NAME, _FIELD_KIND, _FIELD_TYPE, _FIELD_CHILDREN, _FIELD_PAIRS = 0, 2, 3, 5, 6
# Field 1 of these types is a vector: a timestamp's zone, or a union's codes.
_TYPES_WITH_A_VECTOR = (10, 14)
# These are the memory and the cost of one field in pyarrow, with its entry here.
_FIELD_BYTES, _FIELD_COST = 2048, 1 << 17
# pyarrow keeps a schema's text in the schema, in an index of its names, and in each reader.
_TEXT_COPIES = 6


class FlatTable:
    """A flatbuffer table, given the place of the pointer to it."""

    __slots__ = ("_data", "_start", "_vtable")

    def __init__(self, data: memoryview, pointer: int = 0) -> None:
        self._data = data
        self._start: int = pointer + unpack_from("<I", data, pointer)[0]
        self._vtable: int = self._start - unpack_from("<i", data, self._start)[0]

    def place(self, field: int) -> int | None:
        if 4 + 2 * field >= unpack_from("<H", self._data, self._vtable)[0]:
            return None
        offset: int = unpack_from("<H", self._data, self._vtable + 4 + 2 * field)[0]
        return self._start + offset if offset else None

    def number(self, field: int, layout: str) -> int:
        place = self.place(field)
        return 0 if place is None else int(unpack_from(layout, self._data, place)[0])

    def table(self, field: int) -> "FlatTable":
        if (place := self.place(field)) is None:
            raise ValueError("a message lacks a part that it needs")
        return FlatTable(self._data, place)

    def _vector(self, field: int) -> tuple[int, int]:
        """Where its items start, and how many they are."""
        if (place := self.place(field)) is None:
            return 0, 0
        start = place + unpack_from("<I", self._data, place)[0]
        return start + 4, unpack_from("<I", self._data, start)[0]

    def length(self, field: int) -> int:
        return self._vector(field)[1]

    def tables(self, field: int) -> Iterator["FlatTable"]:
        start, count = self._vector(field)
        return (FlatTable(self._data, start + 4 * index) for index in range(count))

    def structs(self, field: int, dtype: Any) -> Tensor:
        start, count = self._vector(field)
        return np.frombuffer(self._data, dtype, count, start)


class Message(NamedTuple):
    kind: int
    version: int
    header: FlatTable
    metadata: memoryview
    body: memoryview
    end: int


def message_at(data: memoryview, start: int) -> Message | int:
    """Give the message at `start`, or the stream's end if an end marker is there."""
    (size,) = unpack_from("<i", data, start)
    start += 4
    if size == _CONTINUATION:  # Before Arrow 0.15, the size came first.
        (size,) = unpack_from("<i", data, start)
        start += 4
    if not size:
        return start
    if not 0 < size <= len(data) - start:
        raise EOFError("a message's metadata runs past the end")
    metadata = data[start : start + size]
    root = checked_root(metadata, _MESSAGE_PAIRS)
    end = start + size + root.number(_MESSAGE_BODY_BYTES, "<Q")
    if end > len(data):
        raise EOFError("a message's body runs past the end")
    kind, version = root.number(_MESSAGE_KIND, "B"), root.number(_MESSAGE_VERSION, "<h")
    body = data[start + size : end]
    return Message(kind, version, root.table(_MESSAGE_HEADER), metadata, body, end)


def checked_root(metadata: memoryview, pairs: int) -> FlatTable:
    """Give the root table. `pairs` is the number of the field with its key-value metadata."""
    if len(metadata) > MAX_METADATA_BYTES:
        detail = (
            f"an Arrow schema, footer or batch's metadata is at most {MAX_METADATA_BYTES:,} bytes"
        )
        raise error("limit_exceeded", detail)
    root = FlatTable(metadata)
    if _text_bytes(root, pairs) > len(metadata):
        raise ValueError("its metadata repeats itself")
    return root


def admit_schema(schema: FlatTable, ctx: ExecContext) -> None:
    """Reserve for a schema. Flatbuffers can share parts, so a short one may expand hugely."""
    count = text_bytes = 0
    pending = [(schema, _SCHEMA_FIELDS, _SCHEMA_PAIRS)]
    while pending:
        parent, children, pairs = pending.pop()
        more = parent.length(children) + parent.length(pairs)
        if (count := count + more) > MAX_FIELDS:
            detail = f"an Arrow schema has at most {MAX_FIELDS:,} fields and metadata keys"
            raise error("limit_exceeded", detail)
        ctx.time_slice.spend(more * _FIELD_COST)
        text_bytes += _text_bytes(parent, pairs)
        for field in parent.tables(children):
            text_bytes += field.length(_FIELD_NAME)
            if field.number(_FIELD_KIND, "B") in _TYPES_WITH_A_VECTOR:
                text_bytes += field.table(_FIELD_TYPE).length(1)
            pending.append((field, _FIELD_CHILDREN, _FIELD_PAIRS))
    if text_bytes > MAX_METADATA_BYTES:
        raise ValueError("the schema's names repeat themselves")
    ctx.budget.reserve(count * _FIELD_BYTES + text_bytes * _TEXT_COPIES, "the Arrow schema")


def _text_bytes(table: FlatTable, pairs: int) -> int:
    if table.length(pairs) > MAX_FIELDS:
        raise error("limit_exceeded", f"Arrow metadata has at most {MAX_FIELDS:,} keys")
    return sum(pair.length(0) + pair.length(1) for pair in table.tables(pairs))
