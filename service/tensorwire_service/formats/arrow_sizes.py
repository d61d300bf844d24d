"""How much each column of Arrow IPC data inflates to, read from its metadata alone.

pyarrow allocates whatever a compressed buffer claims, and shows neither the claim nor the
footer's blocks, so the few flatbuffer fields that matter are read here. Field numbers are
those of Message.fbs and File.fbs.
"""

from collections.abc import Iterable, Iterator
from struct import calcsize, iter_unpack, unpack_from
from typing import Any

import pyarrow as pa

from tensorwire._core.arrow_arrays import storage_type

_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_BUFFERS, _BATCH_COMPRESSION, _BATCH_VARIADIC_COUNTS = 2, 3, 4
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3


class _Table:
    """A flatbuffer table, given the place of the pointer to it."""

    def __init__(self, data: memoryview, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)

    def _follow(self, pointer: int) -> int:
        return int(pointer + unpack_from("<I", self._data, pointer)[0])

    def place(self, field: int) -> int | None:
        vtable = self._start - unpack_from("<i", self._data, self._start)[0]
        if 4 + 2 * field >= unpack_from("<H", self._data, vtable)[0]:
            return None
        offset: int = unpack_from("<H", self._data, vtable + 4 + 2 * field)[0]
        return self._start + offset if offset else None

    def table(self, field: int) -> "_Table":
        place = self.place(field)
        if place is None:
            raise ValueError("a message has no header")
        return _Table(self._data, place)

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        place = self.place(field)
        if place is None:
            return []
        start = self._follow(place) + 4
        count = unpack_from("<I", self._data, start - 4)[0]
        return list(iter_unpack(layout, self._data[start : start + count * calcsize(layout)]))


def file_messages(data: memoryview) -> Iterator[Any]:
    """The messages that a file's footer points at."""
    size = unpack_from("<i", data, len(data) - 10)[0]
    footer = _Table(data[len(data) - 10 - size :])
    blocks = [
        block
        for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES)
        for block in footer.structs(field, "<qi4xq")
    ]
    if sum(abs(metadata) + abs(body) for _, metadata, body in blocks) > len(data):
        raise ValueError("the footer's blocks overlap")
    return (pa.ipc.read_message(pa.py_buffer(data[offset:])) for offset, _, _ in blocks)


class Inflation:
    def __init__(self, schema: Any, messages: Iterable[Any]) -> None:
        self.dictionaries = 0
        # For each record batch, the bytes of each column.
        self.batches: list[list[int]] = []
        for message in messages:
            if message.type not in ("record batch", "dictionary"):
                continue
            header = _Table(memoryview(message.metadata)).table(_MESSAGE_HEADER)
            if message.type == "dictionary":
                self.dictionaries += sum(_claims(header.table(_DICTIONARY_DATA), message))
            else:
                self.batches.append(_by_column(schema, header, _claims(header, message)))

    def of(self, position: int) -> list[int]:
        return [columns[position] if columns else 0 for columns in self.batches]


def _claims(batch: _Table, message: Any) -> list[int]:
    """A compressed buffer starts with its inflated size, or -1 if it was left as it is."""
    if batch.place(_BATCH_COMPRESSION) is None:
        if message.metadata_version < pa.MetadataVersion.V5 and (
            b"experimental_compression" in message.metadata.to_pybytes()
        ):
            raise ValueError("it is compressed as before Arrow 1.0; save it again")
        return []
    return [
        max(unpack_from("<q", message.body, offset)[0], 0) if length else 0
        for offset, length in batch.structs(_BATCH_BUFFERS, "<QQ")
    ]


def _by_column(schema: Any, batch: _Table, claims: list[int]) -> list[int]:
    if not claims:
        return []
    variadic = (count for (count,) in batch.structs(_BATCH_VARIADIC_COUNTS, "<Q"))
    sizes, start = [], 0
    for field in schema:
        stop = start + _buffer_count(field.type, variadic)
        sizes.append(sum(claims[start:stop]))
        start = stop
    return sizes if start == len(claims) else [sum(claims)] * len(sizes)


def _buffer_count(kind: Any, variadic: Iterator[int]) -> int:
    kind = storage_type(kind)
    count: int = kind.num_buffers
    if pa.types.is_null(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        count -= 1  # These have no validity buffer on the wire.
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        count += next(variadic, 0)
    return count + sum(_buffer_count(kind.field(i).type, variadic) for i in range(kind.num_fields))
