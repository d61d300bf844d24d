"""Arrow IPC: streams, files (Feather) and single Tensor messages."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwire._core.arrow_text import TextEncoder, text_array
from tensorwire._core.arrow_types import type_problem
from tensorwire._core.dtypes import BFLOAT16, checked_shape
from tensorwire._core.errors import error, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.formats import arrow as codec

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .arrow_columns import Column, arrow_errors, flat_columns, struct_field, table_contents
from .arrow_layout import FILE_SIGNATURE, BatchSizes, file_messages, stream_messages
from .arrow_metadata import TENSOR, message_at
from .contents import UNNAMED, Contents, Entry, Outputs, left_over, why_not_tensors

# Opening the data passes over every column's metadata, so a wide table is not opened for each.
_READS_ALONE = 8
_READ_AHEAD_BYTES = 16 << 20
# These are the memory and the cost of one batch of a column, as a pyarrow array and a piece.
_CHUNK_BYTES, _CHUNK_COST = 1024, 1 << 17


def read(data: memoryview, ctx: ExecContext) -> Contents:
    buffer, schema_end = pa.py_buffer(data), 0
    with arrow_errors("Arrow"):
        if data[: len(FILE_SIGNATURE)] == FILE_SIGNATURE:
            messages = file_messages(data, ctx)
            schema, open_batches = pa.ipc.open_file(buffer).schema, _file_batches
        elif isinstance(first := message_at(data, 0), int):
            raise EOFError("the stream ends before its schema")
        elif first.kind == TENSOR:
            if first.end < len(data):
                raise left_over(len(data) - first.end, "the Arrow tensor")
            return Contents({UNNAMED: _tensor_message(buffer)})
        else:
            messages, schema_end = stream_messages(data, first, ctx), first.end
            schema, open_batches = pa.ipc.open_stream(buffer).schema, pa.ipc.open_stream
        sizes = BatchSizes(schema, messages, ctx)
        columns = _Columns(partial(open_batches, buffer), schema, sizes, ctx)
        contents = _contents(schema, sizes.rows, columns.chunks, columns.nbytes, ctx)
    contents.lacks_end = max(sizes.end, schema_end) == len(data)
    return contents


def from_table(table: Any, ctx: ExecContext) -> Contents:
    """Read a pyarrow Table that is already in the caller's memory."""

    def chunks(position: int, _: Budget) -> Any:
        return table.column(position).chunks

    return _contents(table.schema, len(table), chunks, lambda _: 0, ctx)


def _contents(
    schema: Any,
    rows: int,
    chunks_at: Callable[[int, Budget], Iterable[Any]],
    bytes_at: Callable[[int], int],
    ctx: ExecContext,
) -> Contents:
    """Arrow reads a struct as a whole, so each of its fields has a share of its bytes."""
    columns = flat_columns(schema, ctx.budget)
    shares = Counter(column.path[0] for column in columns)

    def chunks_of(column: Column, budget: Budget) -> Iterator[Any]:
        return (struct_field(each, column.path[1:]) for each in chunks_at(column.path[0], budget))

    def bytes_of(column: Column) -> int:
        return bytes_at(column.path[0]) // shares[column.path[0]]

    return table_contents("Arrow", schema, columns, rows, chunks_of, bytes_of, ctx)


def _file_batches(buffer: Any, options: Any) -> Iterator[Any]:
    reader = pa.ipc.open_file(buffer, options=options)
    return map(reader.get_batch, range(reader.num_record_batches))


class _Columns:
    def __init__(
        self, open_batches: Callable[..., Any], schema: Any, sizes: BatchSizes, ctx: ExecContext
    ) -> None:
        self._open_batches = open_batches
        self._schema = schema
        self._sizes = sizes
        self._ctx = ctx
        self._reads = 0
        # These columns were read ahead, up to the position `_reached`.
        self._ahead: dict[int, list[Any]] = {}
        self._reached = 0

    def nbytes(self, position: int) -> int:
        return int(self._sizes.column_bytes[position])

    def chunks(self, position: int, budget: Budget) -> Iterator[Any]:
        sizes = self._sizes
        self._ctx.time_slice.spend(sizes.batch_count * _CHUNK_COST)
        budget.reserve(sizes.dictionary_bytes, "inflating the dictionaries")
        self._reads += 1
        if self._reads > _READS_ALONE and position >= self._reached:
            self._read_ahead(position, budget)
        if position in self._ahead:
            arrays = iter(self._ahead.pop(position))
        elif sizes.has_large_plain_batches:  # To choose a file's columns, pyarrow copies them.
            arrays = (batch.column(position) for batch in self._batches([]))
        else:
            arrays = (batch.column(0) for batch in self._batches([position]))
        for number in range(sizes.batch_count):
            self._ctx.deadline.check()
            nbytes = sizes.inflated_bytes(number, position) + _CHUNK_BYTES * bool(number)
            budget.reserve(nbytes, "reading its batches")
            if (array := next(arrays, None)) is None:
                raise EOFError("a batch is missing")
            yield array

    def _read_ahead(self, first: int, budget: Budget) -> None:
        room = min(_READ_AHEAD_BYTES, self._ctx.budget.room / 4)
        positions, total = [], 0
        for position in range(first, len(self._schema)):
            if type_problem(self._schema.field(position).type):
                continue
            nbytes = self.nbytes(position) + self._sizes.batch_count * _CHUNK_BYTES
            if total + nbytes > room:
                break
            positions.append(position)
            total += nbytes
        if len(positions) > 1:
            budget.ensure_room(total, "reading its batches")
            batches = [batch.columns for batch in self._batches(positions)]
            self._ahead = {at: [batch[i] for batch in batches] for i, at in enumerate(positions)}
            self._reached = positions[-1] + 1

    def _batches(self, positions: list[int]) -> Any:
        options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
        return self._open_batches(options=options)


def _tensor_message(buffer: Any) -> Entry:
    tensor = pa.ipc.read_tensor(pa.BufferReader(buffer))
    checked_shape(tensor.shape)
    array = tensor.to_numpy()
    low, high = np.lib.array_utils.byte_bounds(array)
    inside = buffer.address <= low and high <= buffer.address + buffer.size
    if array.size and not (inside and array.nbytes <= buffer.size):
        raise unreadable(f"the Arrow tensor's shape {array.shape} does not match its data")
    return Entry.of(array)


def write(outputs: Outputs, budget: Budget, encode: TextEncoder = text_array) -> Chunks:
    if any(value.dtype == BFLOAT16 for value in outputs.values()) and not why_not_tensors(outputs):
        raise error("not_acceptable", "Arrow has no bfloat16; accept safetensors or JSON")
    return codec.write(outputs, reserve=budget.reserve, encode=encode)
