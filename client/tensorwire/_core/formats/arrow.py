"""Writes an Arrow stream without copying the columns."""

from typing import Any

import pyarrow as pa

from . import Chunks


class _Sink:
    """Keeps the buffers that Arrow writes."""

    closed = False

    def __init__(self) -> None:
        self.chunks: Chunks = []

    def write(self, data: Any) -> None:
        self.chunks.append(memoryview(data).cast("B"))


def stream(schema: Any, batches: list[Any]) -> Chunks:
    sink = _Sink()
    write_stream(sink, schema, batches)
    return sink.chunks


def write_stream(file: Any, schema: Any, batches: Any) -> None:
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_stream(file, schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
