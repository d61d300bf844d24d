"""Anything that speaks Arrow, as a pyarrow Table with only the data that is worth sending."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..arrow_arrays import type_problem
from ..errors import TensorwireError, invalid_input
from ..formats import arrow
from ..intake import is_array, refusal
from .choosing import NOT_ASKED_FOR, check_choice

# The server decodes a batch at a time, so this bounds the memory that storing a table takes.
_BATCH_BYTES = 16 << 20


def arrow_table(data: Any, wanted: Sequence[str] | None) -> Any:
    try:
        if not hasattr(data, "__arrow_c_stream__"):
            from pyarrow.interchange import from_dataframe

            data = pa.table(data) if hasattr(data, "__arrow_c_array__") else from_dataframe(data)
        reader = pa.RecordBatchReader.from_stream(data)
        if not is_array(data):
            return joined_batches(reader.schema, reader, wanted)
        schema = _sent_schema(reader.schema, wanted)
        return pa.Table.from_batches(_sent_batches(reader.schema, reader, schema), schema)
    except TensorwireError:
        raise
    except pa.ArrowException as cause:
        raise refusal(data, str(cause)[:200]) from None


def joined_batches(given: Any, batches: Iterable[Any], wanted: Sequence[str] | None) -> Any:
    """They may come only once, and outgrow the memory, so they wait in a temporary file."""
    schema = _sent_schema(given, wanted)
    with tempfile.TemporaryFile() as file:
        arrow.write_stream(file, schema, _sent_batches(given, batches, schema))
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapping)).read_all()


def _sent_schema(given: Any, wanted: Sequence[str] | None) -> Any:
    asked_for = set(given.names if wanted is None else wanted)
    problems = [type_problem(f.type) if f.name in asked_for else NOT_ASKED_FOR for f in given]
    check_choice(dict(zip(given.names, problems, strict=True)), wanted)
    fields = [
        arrow.skipped_field(field.name, problem) if problem else field
        for field, problem in zip(given, problems, strict=True)
    ]
    return pa.schema(fields, given.metadata)


def _sent_batches(given: Any, batches: Iterable[Any], schema: Any) -> Iterator[Any]:
    is_left_out = [pa.types.is_null(kind) for kind in schema.types]
    for number, batch in enumerate(batches):
        if not (isinstance(batch, pa.RecordBatch) and batch.schema.equals(given)):
            raise invalid_input(
                f"item {number} is not a record batch with the columns of the first"
            )
        nulls = pa.nulls(len(batch)) if any(is_left_out) else None
        columns = [nulls if out else c for out, c in zip(is_left_out, batch.columns, strict=True)]
        sent = pa.record_batch(columns, schema)
        rows = max(len(sent) * _BATCH_BYTES // max(sent.nbytes, 1), 1)
        yield from (sent.slice(start, rows) for start in range(0, len(sent), rows))
