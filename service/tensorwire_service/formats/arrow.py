"""Arrow IPC: streams, files (Feather) and single Tensor messages."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tensorwire._core.arrow_arrays import ragged_array, tensor_array
from tensorwire._core.dtypes import checked_shape
from tensorwire._core.errors import unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..resources.budget import Budget
from .arrow_columns import CELL_LAYOUT, DENSE, arrow_errors, table_contents
from .arrow_sizes import Inflation, file_messages
from .contents import UNNAMED, Contents, Entry, Outputs


def read(data: memoryview, _: Budget) -> Contents:
    buffer = pa.py_buffer(data)
    with arrow_errors("Arrow"):
        if bytes(data[:6]) == b"ARROW1":
            schema = pa.ipc.open_file(buffer).schema
            return _columns(schema, Inflation(schema, file_messages(data)), buffer, _file_batches)
        if pa.ipc.read_message(buffer).type == "tensor":
            return Contents({UNNAMED: _tensor_message(buffer)})
        schema = pa.ipc.open_stream(buffer).schema
        inflation = Inflation(schema, pa.ipc.MessageReader.open_stream(buffer))
        return _columns(schema, inflation, buffer, pa.ipc.open_stream)


def _file_batches(buffer: Any, options: Any) -> Iterator[Any]:
    reader = pa.ipc.open_file(buffer, options=options)
    return map(reader.get_batch, range(reader.num_record_batches))


def _columns(schema: Any, inflation: Inflation, buffer: Any, open_batches: Any) -> Contents:
    def chunks_of(position: int, budget: Budget) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(included_fields=[position], use_threads=False)
        budget.reserve(inflation.dictionaries, "inflating the dictionaries")
        batches = iter(open_batches(buffer, options=options))
        for nbytes in inflation.of(position):
            budget.reserve(nbytes, "inflating it")
            batch = next(batches, None)
            if batch is None:
                raise EOFError("a batch is missing")
            yield batch.column(0)

    return table_contents("Arrow", schema, chunks_of, lambda position: sum(inflation.of(position)))


def _tensor_message(buffer: Any) -> Entry:
    tensor = pa.ipc.read_tensor(pa.BufferReader(buffer))
    checked_shape(tensor.shape)
    array = tensor.to_numpy()
    low, high = np.lib.array_utils.byte_bounds(array)
    inside = buffer.address <= low and high <= buffer.address + buffer.size
    if array.size and not (inside and array.nbytes <= buffer.size):
        raise unreadable(f"the Arrow tensor's shape {array.shape} does not match its data")
    return Entry.of(array)


class _Sink:
    """Keeps the buffers that Arrow writes, without copying them."""

    closed = False

    def __init__(self) -> None:
        self.chunks: Chunks = []

    def write(self, data: Any) -> None:
        self.chunks.append(memoryview(data).cast("B"))


def write(outputs: Outputs, budget: Budget) -> Chunks:
    rows = {len(value) if value.ndim else None for value in outputs.values()}
    in_cells = len(rows) > 1 or None in rows
    arrays = [(_cell if in_cells else _column)(value, budget) for value in outputs.values()]
    fields = [
        pa.field(name, array.type, metadata=DENSE if _looks_ragged(value) else None)
        for (name, value), array in zip(outputs.items(), arrays, strict=True)
    ]
    batch = pa.record_batch(arrays, pa.schema(fields, CELL_LAYOUT if in_cells else None))
    sink = _Sink()
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.chunks


def _looks_ragged(value: Value) -> bool:
    """An empty axis travels as a variable list, which on axis 1 would read back as ragged."""
    return value.shape[1:2] == (0,)


def _column(value: Value, budget: Budget) -> Any:
    if isinstance(value, Ragged):
        return ragged_array(value.values, value.offsets, budget.reserve)
    return tensor_array(value, budget.reserve)


def _cell(value: Value, budget: Budget) -> Any:
    if not isinstance(value, Ragged):
        return _column(value[np.newaxis], budget)
    bounds = tensor_array(np.array([0, len(value)]))
    return pa.LargeListArray.from_arrays(bounds, _column(value, budget))
