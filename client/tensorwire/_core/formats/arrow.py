"""Values as the columns of an Arrow stream, which is written without copying their numbers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrow_arrays import column_pieces, uncounted
from ..arrow_text import Reserve, TextEncoder, text_array
from ..arrow_types import is_list
from ..arrow_writing import equal_lists, rows_array
from ..dtypes import BFLOAT16, is_text
from ..errors import about, invalid_input, label, unreadable
from ..nulls import Datum, Nullable
from ..rows import Rows, joined
from ..text import Text
from ..values import Value, datum_of, is_untyped, map_entries, rows_of, typed, with_decoded_text
from . import SKIPPED, Chunks

# In this layout each column has one row, which is its whole value.
_CELL_LAYOUT = {b"tensorwire.layout": b"cell"}
# An empty axis travels as a variable list, which on axis 1 would read back as ragged.
_DENSE = {b"tensorwire.dense": b"true"}
# This names a dtype that the format lacks. bfloat16 travels as its bits, or in a file as float32.
DTYPE = b"tensorwire.dtype"
_BFLOAT16 = {DTYPE: b"bfloat16"}
# This marks strings that came with no dtype, and so may stand for numbers.
_UNTYPED = {b"tensorwire.untyped": b"true"}
# This marks lists whose nulls are meant.
NULLS = {b"tensorwire.nulls": b"true"}
_BITS = np.dtype(np.uint16)


class Sink:
    """Keeps the buffers that Arrow writes."""

    closed = False

    def __init__(self) -> None:
        self.chunks: Chunks = []

    def write(self, data: Any) -> None:
        self.chunks.append(memoryview(data).cast("B"))


def stream(schema: Any, batches: list[Any]) -> Chunks:
    sink = Sink()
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
    values: Mapping[str, Datum],
    skipped: Mapping[str, str] = {},
    reserve: Reserve = uncounted,
    encode: TextEncoder = text_array,
) -> Chunks:
    batch = as_batch(values, skipped, reserve, encode)
    return stream(batch.schema, [batch])


def as_batch(
    values: Mapping[str, Datum],
    skipped: Mapping[str, str],
    reserve: Reserve = uncounted,
    encode: TextEncoder = text_array,
    notes: Mapping[str, dict[bytes, bytes]] = {},
) -> Any:
    """`notes` has more metadata for some of the fields."""
    lengths = {len(value) if value.ndim else None for value in values.values()}
    in_cells = len(lengths) > 1 or None in lengths
    arrays, fields = [], []
    for name, value in values.items():
        rows, noted = rows_of(value), notes.get(name, {})
        if value.shape[1:2] == (0,):
            noted = noted | _DENSE
        if type(value) is Nullable and rows.offsets is not None:
            noted = noted | NULLS
        if value.dtype == BFLOAT16:
            rows, noted = rows._replace(values=rows.values.view(_BITS)), noted | _BFLOAT16
        elif is_text(value.dtype) and is_untyped(value):
            noted = noted | _UNTYPED
        arrays.append((_cell if in_cells else rows_array)(rows, reserve, encode))
        fields.append(pa.field(name, arrays[-1].type, metadata=noted or None))
    for name, reason in skipped.items():
        arrays.append(pa.nulls(len(arrays[0]) if arrays else 0))
        fields.append(skipped_field(name, reason))
    return pa.record_batch(arrays, pa.schema(fields, _CELL_LAYOUT if in_cells else None))


def _cell(rows: Rows, reserve: Reserve, encode: TextEncoder) -> Any:
    if not rows.values.ndim:
        return rows_array(rows.as_one_row(), reserve, encode)
    column = rows_array(rows, reserve, encode)
    if rows.offsets is None:
        return equal_lists(column, 1, len(column), None, reserve)
    return pa.LargeListArray.from_arrays(rows_array(Rows(np.array([0, len(column)]))), column)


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
            rows = joined(list(column_rows(field, column.chunks, in_cells)))
        # The caller may write to a result, whichever format it came in.
        value = with_decoded_text(typed(datum_of(rows)))
        values[field.name] = map_entries(value, lambda x: np.require(x, requirements="W"))
    return values


def is_in_cells(schema: Any) -> bool:
    return _is_noted(schema, _CELL_LAYOUT)


def _is_noted(holder: Any, note: dict[bytes, bytes]) -> bool:
    return note.items() <= (holder.metadata or {}).items()


def column_rows(
    field: Any,
    chunks: Iterable[Any],
    in_cells: bool,
    reserve: Reserve = uncounted,
    decimals_as_integers: bool = False,
) -> Iterator[Rows]:
    """A column's validated chunks as consecutive runs of rows, with the field's notes applied."""

    def convert(arrays: Iterable[Any], kind: Any) -> Iterator[Rows]:
        return column_pieces(arrays, kind, reserve, decimals_as_integers)

    pieces = _from_cell(chunks, field.type, convert) if in_cells else convert(chunks, field.type)
    for piece in pieces:
        yield _as_noted(piece, field) if field.metadata else piece


def _as_noted(piece: Rows, field: Any) -> Rows:
    if _is_noted(field, _DENSE) and piece.offsets is not None:
        if (dense := piece.as_vectors(0)) is None:
            raise invalid_input("tensorwire.dense marks only lists that are all empty")
        piece = dense
    if _is_noted(field, _BFLOAT16) and piece.values.dtype == _BITS:
        piece = piece._replace(values=piece.values.view(BFLOAT16))
        if piece.nulls is not None:
            piece = piece._replace(values=piece.with_nulls_at(piece.nulls).values)
    if b"tensorwire.spelled" in field.metadata:  # Reading these as numbers would change ids' type.
        raise invalid_input("strings are no longer sent as tensorwire.spelled; upgrade the SDK")
    if _is_noted(field, _UNTYPED) and is_text(piece.values.dtype):
        return piece._replace(values=Text.of(piece.values).untyped().tensor)
    return piece


def _from_cell(
    chunks: Iterable[Any], kind: Any, convert: Callable[[Iterable[Any], Any], Iterator[Rows]]
) -> Iterator[Rows]:
    filled = [chunk for chunk in chunks if len(chunk)]
    if (rows := sum(map(len, filled))) != 1:
        raise invalid_input(f"with tensorwire.layout=cell a table has one row, not {rows}")
    if is_list(kind):
        yield from convert([filled[0].flatten()], kind.value_type)
    else:
        [whole] = convert(filled, kind)
        if whole.offsets is not None:
            raise invalid_input("with tensorwire.layout=cell a column has lists or single values")
        yield whole.reshaped(whole.values.shape[1:])
