"""Values as the columns of an Arrow stream, which is written without copying their numbers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrow_arrays import column_pieces, is_list, ragged_array, tensor_array, uncounted
from ..arrow_text import Reserve, TextEncoder, text_array
from ..dtypes import BFLOAT16, DType, is_text
from ..errors import about, invalid_input, label, unreadable
from ..ragged import Ragged, join_rows, value_of
from ..text import Text
from ..values import Value, is_untyped, map_entries, with_decoded_text
from . import SKIPPED, Chunks

# In this layout each column has one row, which is its whole value.
_CELL_LAYOUT = {b"tensorwire.layout": b"cell"}
# An empty axis travels as a variable list, which on axis 1 would read back as ragged.
_DENSE = {b"tensorwire.dense": b"true"}
_BFLOAT16 = {b"tensorwire.dtype": b"bfloat16"}
# This marks strings that came with no dtype, and so may stand for numbers.
_UNTYPED = {b"tensorwire.untyped": b"true"}
_BITS = np.dtype(np.uint16)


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


def skipped_field(name: str, reason: str) -> Any:
    """A column that is left out goes as nulls, which take no bytes."""
    return pa.field(name, pa.null(), metadata={SKIPPED: reason})


def write(
    values: Mapping[str, Value],
    skipped: Mapping[str, str] = {},
    reserve: Reserve = uncounted,
    encode: TextEncoder = text_array,
) -> Chunks:
    batch = as_batch(values, skipped, reserve, encode)
    return stream(batch.schema, [batch])


def as_batch(
    values: Mapping[str, Value],
    skipped: Mapping[str, str],
    reserve: Reserve = uncounted,
    encode: TextEncoder = text_array,
) -> Any:
    rows = {len(value) if value.ndim else None for value in values.values()}
    in_cells = len(rows) > 1 or None in rows
    arrays, fields = [], []
    for name, value in values.items():
        notes = _DENSE if value.shape[1:2] == (0,) else {}
        if value.dtype == BFLOAT16:
            value, notes = _viewed(value, _BITS), notes | _BFLOAT16
        elif is_text(value.dtype) and is_untyped(value):
            notes = notes | _UNTYPED
        arrays.append((_cell if in_cells else _column)(value, reserve, encode))
        fields.append(pa.field(name, arrays[-1].type, metadata=notes or None))
    for name, reason in skipped.items():
        arrays.append(pa.nulls(len(arrays[0])))
        fields.append(skipped_field(name, reason))
    return pa.record_batch(arrays, pa.schema(fields, _CELL_LAYOUT if in_cells else None))


def _viewed(value: Value, dtype: DType) -> Value:
    return map_entries(value, lambda tensor: tensor.view(dtype))


def _column(value: Value, reserve: Reserve, encode: TextEncoder) -> Any:
    if isinstance(value, Ragged):
        return ragged_array(value.values, value.offsets, reserve, encode)
    return tensor_array(value, reserve, encode)


def _cell(value: Value, reserve: Reserve, encode: TextEncoder) -> Any:
    if not isinstance(value, Ragged):
        return _column(value[np.newaxis], reserve, encode)
    bounds = tensor_array(np.array([0, len(value)]))
    return pa.LargeListArray.from_arrays(bounds, _column(value, reserve, encode))


def read(data: memoryview) -> dict[str, Value]:
    """Every value of a reply."""
    try:
        table = pa.ipc.open_stream(pa.py_buffer(data)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as cause:
        raise unreadable(f"the Arrow reply is damaged or cut short: {str(cause)[:200]}") from None
    values, in_cells = {}, is_in_cells(table.schema)
    for field, column in zip(table.schema, table.columns, strict=True):
        with about(label(field.name)):
            pieces = list(column_values(field, column.chunks, in_cells))
            value = with_decoded_text(join_rows(pieces))
        # The caller may write to a result, whichever format it came in.
        values[field.name] = map_entries(value, lambda x: np.require(x, requirements="W"))
    return values


def is_in_cells(schema: Any) -> bool:
    return _is_noted(schema, _CELL_LAYOUT)


def _is_noted(holder: Any, note: dict[bytes, bytes]) -> bool:
    return note.items() <= (holder.metadata or {}).items()


def column_values(
    field: Any,
    chunks: Iterable[Any],
    in_cells: bool,
    reserve: Reserve = uncounted,
    decimals_as_integers: bool = False,
    as_floats: bool = False,
) -> Iterator[Value]:
    """A column's validated chunks as consecutive runs of rows, with the field's notes applied."""

    def convert(arrays: Iterable[Any], kind: Any) -> Iterator[Value]:
        pieces = column_pieces(arrays, kind, reserve, decimals_as_integers, as_floats)
        return (value_of(*rows) for rows in pieces)

    pieces = _from_cell(chunks, field.type, convert) if in_cells else convert(chunks, field.type)
    for piece in pieces:
        yield _as_noted(piece, field) if field.metadata else piece


def _as_noted(piece: Value, field: Any) -> Value:
    if _is_noted(field, _DENSE) and isinstance(piece, Ragged):
        if len(piece.values):
            raise invalid_input("tensorwire.dense marks only lists that are all empty")
        piece = piece.values.reshape(len(piece), *piece.values.shape)
    if _is_noted(field, _BFLOAT16):
        if piece.dtype != _BITS:
            raise invalid_input("tensorwire.dtype=bfloat16 marks only a column of uint16")
        return _viewed(piece, BFLOAT16)
    if b"tensorwire.spelled" in field.metadata:  # Reading these as numbers would change ids' type.
        raise invalid_input("strings are no longer sent as tensorwire.spelled; upgrade the SDK")
    if _is_noted(field, _UNTYPED) and is_text(piece.dtype):
        return map_entries(piece, lambda text: Text.of(text).untyped().tensor)
    return piece


def _from_cell(
    chunks: Iterable[Any], kind: Any, convert: Callable[[Iterable[Any], Any], Iterator[Value]]
) -> Iterator[Value]:
    filled = [chunk for chunk in chunks if len(chunk)]
    if (rows := sum(map(len, filled))) != 1:
        raise invalid_input(f"with tensorwire.layout=cell a table has one row, not {rows}")
    if is_list(kind) and not filled[0].null_count:
        yield from convert([filled[0].flatten()], kind.value_type)
    else:
        [whole] = convert(filled, kind)
        yield whole[0, ...]  # type: ignore[index]
