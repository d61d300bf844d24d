"""Where the messages of Arrow IPC data lie, and how much each column inflates to."""

from collections.abc import Iterable, Iterator
from struct import unpack_from
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwire._core.arrow_types import storage_type
from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error, unreadable

from ..resources.context import ExecContext
from .arrow_metadata import (
    DICTIONARY,
    RECORD_BATCH,
    SCHEMA,
    FlatTable,
    Message,
    admit_schema,
    checked_root,
    message_at,
)
from .contents import JOINED_FILES, left_over

FILE_SIGNATURE = b"ARROW1"
MAX_BATCHES = 1 << 18

_FOOTER_SCHEMA, _FOOTER_DICTIONARIES, _FOOTER_BATCHES, _FOOTER_PAIRS = 1, 2, 3, 4
_DICTIONARY_DATA = 1
_BATCH_ROWS, _BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION, _BATCH_VARIADIC_COUNTS = range(5)
_LARGE_COLUMN_BYTES = 1 << 20
_BLOCK = np.dtype([("start", "<i8"), ("metadata_bytes", "<i4"), ("", "V4"), ("body_bytes", "<i8")])
_BUFFER = np.dtype([("start", "<u8"), ("nbytes", "<u8")])
# A file ends with its footer, the footer's size and the signature.
_TRAILER_BYTES = 4 + len(FILE_SIGNATURE)
# Between messages there may be padding to this many bytes, and a marker of the stream's end.
_MOST_PADDING = 64 + 8
# Version 5 came with Arrow 1.0; the numbering starts at 0.
_VERSION_5 = 4
# Declared sizes are clipped to this, which is refused anyway, so that their sums cannot overflow.
_LARGEST_INFLATED = 1 << 42
# Checking and reading one message costs this much.
_MESSAGE_COST = 1 << 17


def stream_messages(data: memoryview, first: Message, ctx: ExecContext) -> Iterator[Message]:
    """Admits the schema at once, and then gives the messages after it."""
    if first.kind != SCHEMA:
        raise ValueError("it does not begin with a schema")
    admit_schema(first.header, ctx)
    return _messages_from(data, first.end)


def _messages_from(data: memoryview, start: int) -> Iterator[Message]:
    while start < len(data):
        message = message_at(data, start)
        if isinstance(message, int) or message.kind == SCHEMA:
            end = message if isinstance(message, int) else start
            if end < len(data):
                raise left_over(len(data) - end, "the end of the Arrow stream")
            return
        yield message
        start = message.end


def file_messages(data: memoryview, ctx: ExecContext) -> Iterator[Message]:
    """Admits the schema at once, and then gives the messages that the footer points at."""
    footer_end = len(data) - _TRAILER_BYTES
    footer_start = footer_end - unpack_from("<I", data, footer_end)[0]
    if data[-len(FILE_SIGNATURE) :] != FILE_SIGNATURE or footer_start < 0:
        raise EOFError("it does not end with a footer")
    footer = checked_root(data[footer_start:footer_end], _FOOTER_PAIRS)
    admit_schema(footer.table(_FOOTER_SCHEMA), ctx)
    fields = (_FOOTER_DICTIONARIES, _FOOTER_BATCHES)
    _check_count(count := sum(map(footer.length, fields)))
    ctx.time_slice.ensure_room(count * _MESSAGE_COST)
    blocks = np.concatenate([footer.structs(field, _BLOCK) for field in fields])
    _check_coverage(data, blocks, footer_start, footer_end - footer_start)
    return (_message_in(data, start) for start in blocks["start"].tolist())


def _check_coverage(data: memoryview, blocks: Tensor, footer_start: int, footer_bytes: int) -> None:
    """Refuse two files joined end to end, where the second's footer points into the first."""
    blocks = blocks[np.argsort(blocks["start"])]
    starts = np.append(blocks["start"], footer_start)
    gaps = starts[1:] - (blocks["start"] + blocks["metadata_bytes"] + blocks["body_bytes"])
    if starts[0] < 0 or (gaps < 0).any():
        raise ValueError("the footer's blocks overlap")
    # Before the first block stands only the schema, which the footer repeats.
    head = data[: starts[0]]
    is_schema = len(head) <= 2 * footer_bytes + 4096 and 2 * FILE_SIGNATURE not in bytes(head)
    if not is_schema or (gaps > _MOST_PADDING).any():
        raise unreadable(f"the Arrow file's footer leaves out some of its bytes; {JOINED_FILES}")


def _message_in(data: memoryview, start: int) -> Message:
    if isinstance(message := message_at(data, start), int):
        raise ValueError("the footer points at no message")
    return message


def _check_count(messages: int) -> None:
    if messages > MAX_BATCHES:
        detail = f"Arrow data has at most {MAX_BATCHES:,} batches; write larger ones"
        raise error("limit_exceeded", detail)


class BatchSizes:
    def __init__(self, schema: Any, messages: Iterable[Message], ctx: ExecContext) -> None:
        self.batch_count = 0
        self.rows = 0
        # The last message ends here.
        self.end = 0
        self.dictionary_bytes = self._body_bytes = 0
        # These are running totals over the columns: their fixed buffers, and their view types.
        counts = [_buffer_counts(kind) for kind in schema.types]
        self._buffers, self._views = np.cumsum([(0, 0), *counts], axis=0).T
        # This maps a compressed batch's number to the inflated bytes of each column.
        self._inflated: dict[int, Tensor] = {}
        self.column_bytes = np.zeros(len(counts))
        for count, message in enumerate(messages, 1):
            _check_count(count)
            ctx.deadline.check()
            ctx.time_slice.spend(_MESSAGE_COST + 16 * len(message.metadata))
            self.end = message.end
            if message.kind == DICTIONARY:
                inflated = _inflated_sizes(message.header.table(_DICTIONARY_DATA), message)
                self.dictionary_bytes += 0 if inflated is None else int(inflated.sum())
            elif message.kind == RECORD_BATCH:
                self._add(message, ctx)
            else:
                raise ValueError("it has a message that is neither a batch nor a dictionary")

    def _add(self, message: Message, ctx: ExecContext) -> None:
        batch, columns = message.header, len(self.column_bytes)
        if len(batch.structs(_BATCH_NODES, _BUFFER)) < columns:
            raise ValueError("a batch has fewer columns than the schema")
        if (inflated := _inflated_sizes(batch, message)) is not None:
            ctx.budget.reserve(8 * columns + 256, "the Arrow batches' sizes")
            self._inflated[self.batch_count] = sizes = self._by_column(batch, inflated)
            self.column_bytes += sizes
        self.batch_count += 1
        self._body_bytes += len(message.body)
        self.rows += batch.number(_BATCH_ROWS, "<Q")

    def _by_column(self, batch: FlatTable, inflated: Tensor) -> Tensor:
        extra = batch.structs(_BATCH_VARIADIC_COUNTS, "<u8").clip(max=len(inflated)).astype(int)
        if len(extra) == self._views[-1]:
            bounds = self._buffers + np.cumulative_sum(extra, include_initial=True)[self._views]
            if bounds[-1] == len(inflated):
                ends: Tensor = np.cumulative_sum(inflated, include_initial=True)[bounds]
                return np.diff(ends)
        return np.full(len(self.column_bytes), inflated.sum())  # Any column may own any buffer.

    @property
    def has_large_plain_batches(self) -> bool:
        """Say whether batches are uncompressed, and so large that their metadata costs little."""
        least = _LARGE_COLUMN_BYTES * self.batch_count * len(self.column_bytes)
        return self._body_bytes > least and not (self._inflated or self.dictionary_bytes)

    def inflated_bytes(self, batch: int, position: int) -> int:
        return int(self._inflated[batch][position]) if batch in self._inflated else 0


def _inflated_sizes(batch: FlatTable, message: Message) -> Tensor | None:
    """A compressed buffer starts with its inflated size, or -1 if it was left as it is."""
    if batch.place(_BATCH_COMPRESSION) is None:
        if message.version < _VERSION_5 and b"experimental_compression" in bytes(message.metadata):
            raise ValueError("it is compressed as before Arrow 1.0; save it again")
        return None
    buffers = batch.structs(_BATCH_BUFFERS, _BUFFER)
    is_filled = buffers["nbytes"] > 0
    starts = buffers["start"][is_filled].clip(max=len(message.body))
    prefixes = np.frombuffer(message.body, np.uint8)[starts[:, None] + np.arange(8, dtype="u8")]
    inflated = np.zeros(len(buffers), np.int64)
    inflated[is_filled] = prefixes.view("<i8")[:, 0].clip(0, _LARGEST_INFLATED)
    return inflated


def _buffer_counts(kind: Any) -> tuple[int, int]:
    """Count a type's fixed buffers, and its view types, which have a varying number more."""
    kind = storage_type(kind)
    buffers: int = kind.num_buffers
    if pa.types.is_null(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        buffers -= 1  # These have no validity buffer on the wire.
    views = int(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))
    for index in range(kind.num_fields):
        more_buffers, more_views = _buffer_counts(kind.field(index).type)
        buffers, views = buffers + more_buffers, views + more_views
    return buffers, views
