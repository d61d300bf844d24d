"""Turns any Arrow source into a pyarrow Table that has only the columns to send."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..arrow_arrays import is_text_type, type_problem
from ..arrow_text import leaf_array
from ..errors import TensorwireError, invalid_input
from ..formats import arrow
from ..intake import is_array, refusal, speaks_arrow
from ..values import Value
from .choosing import UNNAMED_INDEX, Choices

# The server decodes a batch at a time, so this bounds the memory that storing a table takes.
_BATCH_BYTES = 16 << 20
# This marks a field whose rows came as lists, so the user chose neither its width nor its dtype.
LISTS = {b"tensorwire.lists": b"true"}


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
    # Only the store knows what an unnamed index will be called.
    is_named = not field.name.startswith(UNNAMED_INDEX)
    reason = choices.why_left_out(field.name) if is_named else None
    # A column of nothing but nulls may yet be given a dtype.
    problem = None if reason or pa.types.is_null(field.type) else type_problem(field.type)
    if problem and is_named and choices.is_put:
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


def numbers_with_nulls(given: Any) -> Any:
    """The column as an Arrow array, if it has nulls and otherwise only numbers; else None."""
    if not (isinstance(given, list | tuple) or is_array(given) or speaks_arrow(given)):
        return None
    try:
        is_chunked = hasattr(given, "__arrow_c_stream__")
        array = pa.chunked_array(given).combine_chunks() if is_chunked else pa.array(given)
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        return None
    is_numbers = not (type_problem(array.type) or is_text_type(array.type))
    has_nulls = array.null_count or leaf_array(array).null_count
    return array if has_nulls and (is_numbers or pa.types.is_null(array.type)) else None


def noted_table(
    values: Mapping[str, Value],
    skipped: Mapping[str, str],
    arrays: Mapping[str, Any],
    lists: Sequence[str],
) -> Any:
    """`arrays` replace the values of the same names, and `lists` are marked with LISTS."""
    batch = arrow.as_batch(values, skipped)
    fields, columns = list(batch.schema), batch.columns
    for name, array in arrays.items():
        if arrow.is_in_cells(batch.schema):
            array = pa.LargeListArray.from_arrays([0, len(array)], array)
        at = batch.schema.get_field_index(name)
        fields[at], columns[at] = pa.field(name, array.type), array
    for at in map(batch.schema.get_field_index, lists):
        fields[at] = fields[at].with_metadata((fields[at].metadata or {}) | LISTS)
    return pa.table(columns, schema=pa.schema(fields, batch.schema.metadata))
