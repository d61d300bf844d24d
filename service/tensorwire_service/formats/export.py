"""Writes Parquet or Arrow a piece at a time, as a plain file that also notes what `put` needs."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from tensorwire._core.arrow_text import Reserve
from tensorwire._core.dtypes import BFLOAT16, BOOL, FLOAT32, is_float, is_text
from tensorwire._core.formats import arrow as codec
from tensorwire._core.nulls import Datum, Nullable
from tensorwire._core.rows import NULL_TYPE
from tensorwire._core.values import datum_of, entries, map_entries, rows_of, typed

from ..resources.budget import Budget
from .arrow_columns import KEY, OPTIONAL, RAGGED
from .contents import Outputs, TableNotes

# Parquet has two levels of int16 for each entry, and a page is held encoded and compressed.
_PARQUET_BYTES_AN_ENTRY, _PARQUET_COPIES = 4, 2
# This is the memory that writing a row group may take, which is about three times its size.
_ROW_GROUP_BYTES = 96 << 20
# The allocators keep several row groups' memory, so only a tiny budget gives one a third of itself.
_SMALL_ROW_GROUP_BYTES = 4 << 20


def stream(
    kind: str, pieces: Iterable[Outputs], notes: TableNotes, budget: Budget
) -> Iterator[bytes | memoryview]:
    """`kind` is parquet, file or stream. The file gets its end only after the last piece."""
    sink, writer, is_parquet = codec.Sink(), None, kind == "parquet"
    # A reader holds the whole footer, which grows with the row groups. So pieces share one.
    room = budget.limit - budget.held if is_parquet else 0
    group_bytes = min(max(room / 8, _SMALL_ROW_GROUP_BYTES), _ROW_GROUP_BYTES, room / 3)
    waiting, needed = [], 0

    def reserve(nbytes: int, purpose: str) -> None:
        nonlocal needed
        budget.ensure_room(needed := needed + nbytes, purpose)

    with ExitStack() as opened:
        for piece in pieces:
            waiting.append(batch := _batch(piece, notes, reserve, is_parquet))
            writer = writer or opened.enter_context(_writer(kind, sink, batch.schema, piece))
            if needed >= group_bytes:
                writer.write(pa.Table.from_batches(waiting) if is_parquet else batch)
                chunks, sink.chunks, waiting, needed = sink.chunks, [], [], 0
                yield from chunks
        if writer and waiting:
            writer.write(pa.Table.from_batches(waiting))
    yield from sink.chunks


def _writer(kind: str, sink: Any, schema: Any, piece: Outputs) -> Any:
    if kind != "parquet":
        create = pa.ipc.new_file if kind == "file" else pa.ipc.new_stream
        return create(sink, schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True))
    # Vectors do not repeat, and take far longer to compress than to send.
    paths = {
        name + ".list.element" * _depth(schema.field(name).type): x for name, x in piece.items()
    }
    others = [path for path, x in paths.items() if x.ndim < 2 or not is_float(x.dtype)]
    return pq.ParquetWriter(
        sink,
        schema,
        compression=dict.fromkeys(others, "snappy"),
        use_dictionary=[path for path in others if is_text(paths[path].dtype)],
        # The least and the greatest of long strings would be most of the footer.
        write_statistics=[path for path in others if not is_text(paths[path].dtype)],
        write_page_checksum=True,
    )


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if kind.num_fields else 0


def _batch(piece: Outputs, notes: TableNotes, reserve: Reserve, is_parquet: bool) -> Any:
    values, noted = {}, {}
    for name, value in piece.items():
        marks = {KEY: name == notes.key, OPTIONAL: name in notes.optional}
        marks[RAGGED] = None in value.shape and notes.key is not None
        noted[name] = {mark: b"true" for mark, holds in marks.items() if holds}
        if is_parquet and value.dtype == "datetime64[s]":
            noted[name][codec.DTYPE] = b"datetime64[s]"
        if value.dtype == BFLOAT16:  # Other tools would take its bits for integers.
            noted[name][codec.DTYPE] = b"bfloat16"
            reserve(FLOAT32.itemsize * entries(value).size, "the reply")
            value = map_entries(value, lambda x: x.astype(FLOAT32))
        values[name] = _without_type(value) if name in notes.untyped else typed(value)
    batch = codec.as_batch(values, {}, reserve, notes=noted)
    if is_parquet:
        count = sum(entries(value).size for value in values.values())
        reserve(_PARQUET_COPIES * batch.nbytes + _PARQUET_BYTES_AN_ENTRY * count, "the reply")
    return batch.replace_schema_metadata((batch.schema.metadata or {}) | _for_pandas(values, notes))


def _without_type(value: Datum) -> Datum:
    rows = rows_of(value)
    nulls = np.ones(rows.values.shape, BOOL)
    return datum_of(rows._replace(values=np.full(nulls.shape, np.nan, NULL_TYPE), nulls=nulls))


def _for_pandas(values: Outputs, notes: TableNotes) -> dict[bytes, bytes]:
    """Without this, pandas makes floats of integers that have a null, and so rounds ids."""
    columns = [
        {
            "name": name,
            "field_name": name,
            "pandas_type": (plain := value.dtype.name),
            "numpy_type": "boolean" if plain == "bool" else plain.capitalize().replace("Ui", "UI"),
            "metadata": None,
        }
        for name, value in values.items()
        if name in notes.nullable and value.ndim == 1 and value.dtype.kind in "biu"
    ]
    described = {"index_columns": [], "column_indexes": [], "columns": columns}
    return {b"pandas": orjson.dumps(described)} if columns else {}


def write(kind: str, outputs: Outputs, budget: Budget) -> list[bytes | memoryview]:
    nullable = tuple(name for name, value in outputs.items() if isinstance(value, Nullable))
    chunks = list(stream(kind, [outputs], TableNotes(nullable=nullable), budget))
    budget.reserve(sum(map(len, chunks)), "the reply")
    return chunks
