"""Turns any Arrow source into a pyarrow Table that has only the columns to send."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..arrow_types import is_struct, type_problem
from ..arrow_writing import rows_array
from ..dtypes import Tensor
from ..errors import TensorwireError, invalid_input
from ..formats import arrow
from ..intake import is_array, refusal
from ..nulls import Datum
from ..rows import Rows
from .choosing import UNNAMED_INDEX, Choices

# The server decodes a batch at a time, so this bounds the memory that storing a table takes.
_BATCH_BYTES = 16 << 20
# This marks a field whose rows came as lists, so the user chose neither its width nor its dtype.
LISTS = {b"tensorwire.lists": b"true"}
# This marks booleans that say which records lack a field. Its value is that field's name.
ABSENT = b"tensorwire.absent"


def arrow_table(data: Any, choices: Choices) -> Any:
    try:
        if not hasattr(data, "__arrow_c_stream__"):
            from pyarrow.interchange import from_dataframe

            data = pa.table(data) if hasattr(data, "__arrow_c_array__") else from_dataframe(data)
        reader = pa.RecordBatchReader.from_stream(data)
        if not is_array(data):
            return joined_batches(reader.schema, reader, choices)
        schema = _sent_schema(reader.schema, choices)
        return pa.Table.from_batches(_sent_batches(reader.schema, reader, schema), schema)
    except TensorwireError:
        raise
    except pa.ArrowException as cause:
        raise refusal(data, str(cause)[:200]) from None


def joined_batches(given: Any, batches: Iterable[Any], choices: Choices) -> Any:
    """Spool the batches to a temporary file: they may come only once, and exceed the memory."""
    schema = _sent_schema(given, choices)
    with tempfile.TemporaryFile() as file:
        arrow.write_stream(file, schema, _sent_batches(given, batches, schema))
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapping)).read_all()


def _sent_schema(given: Any, choices: Choices) -> Any:
    return pa.schema([_sent_field(field, choices) for field in given], given.metadata)


def _sent_field(field: Any, choices: Choices) -> Any:
    reason = choices.why_not_sent(field.name)
    # The store makes columns of a struct's fields, and chooses among them.
    problem = None if reason or is_struct(field.type) else type_problem(field.type)
    if problem and choices.is_put and not field.name.startswith(UNNAMED_INDEX):
        raise choices.refusal(field.name, invalid_input(problem))
    return arrow.skipped_field(field.name, why) if (why := reason or problem) else field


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


def noted_table(
    values: Mapping[str, Datum],
    skipped: Mapping[str, str],
    absent: Mapping[str, Tensor],
    lists: Sequence[str],
) -> Any:
    batch = arrow.as_batch(values, skipped, notes=dict.fromkeys(lists, LISTS))
    table = pa.Table.from_batches([batch])
    for name, mask in absent.items():
        field = pa.field("", pa.bool_(), metadata={ABSENT: name})
        table = table.append_column(field, rows_array(Rows(mask)))
    return table
