"""A table's schema as entries: what Arrow IPC and Parquet have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from struct import error as StructError
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorwire._core.arrow_arrays import needs_integers
from tensorwire._core.arrow_text import TEXT_TYPES, leaf_array, viewed_bytes
from tensorwire._core.arrow_types import (
    PERIODS,
    VARIABLE_LISTS,
    has_no_type,
    is_list,
    is_struct,
    is_text_type,
    is_uuid_type,
    leaf_type,
    storage_type,
    time_dtype_of,
    type_problem,
)
from tensorwire._core.dtypes import BFLOAT16, BOOL, DType, Tensor
from tensorwire._core.errors import TensorwireError, invalid_input, unreadable
from tensorwire._core.formats import SKIPPED
from tensorwire._core.formats.arrow import DTYPE, NULLS, column_rows, is_in_cells
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import NULL_TYPE
from tensorwire._core.text import Text
from tensorwire._core.times import time_dtype
from tensorwire._core.upload.arrow_tables import ABSENT, LISTS
from tensorwire._core.upload.choosing import UNNAMED_INDEX
from tensorwire._core.upload.records import repeated
from tensorwire._core.values import datum_of

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import Contents, Entry, TableNotes, skip_reason
from .pandas_index import index_levels, range_index

# An export marks its fields with these, so a mark follows its column or goes with it.
KEY, RAGGED, OPTIONAL = b"tensorwire.key", b"tensorwire.ragged", b"tensorwire.optional"
# Each string takes a code and an offset.
_BYTES_A_STRING = 12
# Decoding nulls or dates, or UUIDs, takes this many times their bytes, and more for each row.
_GROWTH, _UUID_GROWTH, _BYTES_A_ROW = 3, 10, 24
_SMALLEST_PART = 4 << 20


@contextmanager
def arrow_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except TensorwireError:
        raise
    except (
        pa.ArrowException,
        StructError,
        EOFError,
        LookupError,
        OSError,
        OverflowError,
        RecursionError,
        ValueError,
    ) as cause:
        detail = f"the {format_name} data is damaged or cut short: {str(cause)[:200]}"
        raise unreadable(detail) from None


class Column(NamedTuple):
    """A field of a schema, or of a struct in it."""

    name: str
    field: Any
    # This is its position in the schema, and then in each struct.
    path: tuple[int, ...]


def flat_columns(fields: Any, budget: Budget, parent: Column | None = None) -> list[Column]:
    columns = []
    for position, field in enumerate(fields):
        column = Column(field.name, field, (position,))
        if parent:
            budget.reserve(4 * len(parent.name), "the names of its columns")
            column = Column(f"{parent.name}.{field.name}", field, (*parent.path, position))
        has_fields = is_struct(field.type)
        columns += (
            flat_columns(storage_type(field.type), budget, column) if has_fields else [column]
        )
    return columns


def struct_field(array: Any, path: Sequence[int]) -> Any:
    """The field is null wherever its struct is."""
    if path:
        array.validate()
    for position in path:
        array = pc.struct_field(getattr(array, "storage", array), [position])
    return array


def table_contents(
    format_name: str,
    schema: Any,
    columns: Sequence[Column],
    rows: int,
    chunks_of: Callable[[Column, Budget], Iterable[Any]],
    bytes_of: Callable[[Column], int],
    ctx: ExecContext,
) -> Contents:
    """`chunks_of` reads a column, and `bytes_of` estimates its memory."""
    in_cells = is_in_cells(schema)

    def chunks(column: Column, budget: Budget) -> Iterator[Any]:
        for chunk in chunks_of(column, budget):
            yield from (
                _validated(x, budget) for x in ([chunk] if in_cells else _parts(chunk, ctx))
            )

    def passing_chunks(column: Column) -> Iterator[Any]:
        """Give the chunks to a reader that keeps none, so each one's bytes are released."""
        held = ctx.budget.held
        for chunk in chunks(column, ctx.budget):
            yield chunk
            ctx.budget.held = held

    def pieces(column: Column, budget: Budget) -> Iterator[Datum]:
        with arrow_errors(format_name):
            field, held, reserve = column.field, ctx.budget.held, ctx.budget.reserve
            as_integers = needs_integers(passing_chunks(column), field.type, reserve)
            # The file may have been edited since, so a noted dtype counts only if it fits.
            if narrow := _noted_dtype(field):
                passing = column_rows(field, passing_chunks(column), in_cells, reserve)
                narrow = (
                    narrow if all(_fits(x.values, narrow, ctx.budget) for x in passing) else None
                )
            ctx.budget.held, checked = held, None
            for piece in column_rows(
                field, chunks(column, budget), in_cells, budget.reserve, as_integers
            ):
                if isinstance(text := piece.values, Text) and text.dictionary is not checked:
                    budget.check_dictionary(checked := text.dictionary)
                if narrow:
                    budget.reserve(piece.values.nbytes, "decoding it")
                    piece = piece._replace(values=piece.values.astype(narrow).view(narrow))
                yield datum_of(piece)

    def decoded_bytes(column: Column) -> int:
        with arrow_errors(format_name):
            # Nulls take no bytes in a file, however many they are.
            is_nulls = pa.types.is_null(column.field.type) and not _problem(column.field)
            return NULL_TYPE.itemsize * rows if is_nulls else bytes_of(column)

    def entry(column: Column) -> Entry:
        kind, notes = column.field.type, column.field.metadata or {}
        problem = _problem(column.field)
        found = Entry.unusable(problem) if problem else Entry(partial(pieces, column))
        found.decoded_bytes = partial(decoded_bytes, column)
        found.by_name_only = column.name in index_columns or column.name.startswith(UNNAMED_INDEX)
        found.is_text = is_text_type(kind) or is_uuid_type(kind)
        found.noted_as_lists = LISTS.items() <= notes.items() or has_no_type(kind)
        are_nulls_meant = in_cells or NULLS.items() <= notes.items()
        found.refuses_nulls = isinstance(kind, VARIABLE_LISTS) and not are_nulls_meant
        found.has_no_type = pa.types.is_null(kind) and not problem
        found.is_scalar = in_cells and not is_list(storage_type(kind))
        leaf, _ = leaf_type(kind)
        is_unusual = found.has_no_type or is_uuid_type(kind) or time_dtype_of(leaf) is not None
        found.is_spare = is_unusual or len(column.path) > 1
        found.declared = None if notes or in_cells or pa.types.is_decimal(leaf) else str(kind)
        return found

    levels = index_levels(schema)
    index_columns = {name for name in levels if isinstance(name, str)}
    entries: dict[str, Entry] = {}
    for column in columns:
        if (lacked := (column.field.metadata or {}).get(ABSENT)) is None:
            name = column.name
            entries[name] = Entry.unusable(repeated(name)) if name in entries else entry(column)
        elif (name := lacked.decode(errors="replace")) in entries and not in_cells:
            entries[name].absent = partial(_mask, entry(column))
    return Contents(
        entries,
        is_empty_table=not rows,
        implied=range_index(levels, list(entries), rows),
        rows=None if in_cells else rows,
        notes=_notes(columns),
    )


def _mask(entry: Entry, budget: Budget) -> Tensor:
    mask = entry.read(budget)
    if not isinstance(mask, np.ndarray) or (mask.dtype, mask.ndim) != (BOOL, 1):
        raise invalid_input("tensorwire.absent marks only a column of booleans with no null")
    return mask


def _notes(columns: Sequence[Column]) -> TableNotes:
    def marked(mark: bytes) -> list[Column]:
        return [column for column in columns if mark in (column.field.metadata or ())]

    keys = [column.name for column in marked(KEY)]
    ragged = (each for each in marked(RAGGED) if isinstance(each.field.type, VARIABLE_LISTS))
    return TableNotes(
        keys[0] if len(keys) == 1 else None,
        tuple(column.name for column in ragged),
        optional=tuple(column.name for column in marked(OPTIONAL)),
    )


def _noted_dtype(field: Any) -> DType | None:
    """An export widens bfloat16 to float32, and Parquet widens seconds to milliseconds."""
    noted, (leaf, _) = (field.metadata or {}).get(DTYPE), leaf_type(field.type)
    if noted == b"datetime64[s]" and pa.types.is_timestamp(leaf) and leaf.unit == "ms":
        return time_dtype("M", "s", leaf.tz)
    return BFLOAT16 if noted == b"bfloat16" and pa.types.is_float32(leaf) else None


def _fits(values: Tensor, dtype: DType, budget: Budget) -> bool:
    budget.reserve(3 * values.nbytes, "decoding it")
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(dtype).astype(values.dtype), values, equal_nan=True)


def _problem(field: Any) -> str | None:
    notes = field.metadata or {}
    if pa.types.is_null(field.type) and (reason := notes.get(SKIPPED.encode())):
        return skip_reason(reason.decode(errors="replace"))
    # pyarrow knows this type only once pandas has been imported.
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        return PERIODS
    return type_problem(field.type)


def _parts(array: Any, ctx: ExecContext) -> Iterable[Any]:
    """A batch whose decoding would take much of the memory is decoded in slices."""
    array.validate()
    kind, viewed = array.type, 0
    if kind in TEXT_TYPES:
        viewed = viewed_bytes(array)
        nbytes = viewed + _BYTES_A_STRING * len(array) + (array.nbytes if array.null_count else 0)
    elif not is_text_type(kind) and (
        array.null_count
        or leaf_array(array).null_count
        or is_uuid_type(kind)
        or pa.types.is_date(kind)
    ):
        array.validate(full=True)
        growth = _UUID_GROWTH if is_uuid_type(kind) else _GROWTH
        nbytes = growth * array.nbytes + _BYTES_A_ROW * len(array)
    else:
        return [array]
    # Overlapping views can decode to any size, so they are checked as a whole.
    if nbytes <= max(ctx.budget.room / 4, _SMALLEST_PART) or viewed > array.get_total_buffer_size():
        return [array]
    rows = max(int(len(array) * _SMALLEST_PART / nbytes), 1)
    return (array.slice(start, rows) for start in range(0, len(array), rows))


def _validated(array: Any, budget: Budget) -> Any:
    if is_text_type(array.type):  # The full check reads every view, however much they overlap.
        array.validate()
        budget.ensure_room(viewed_bytes(leaf_array(array)), "the text of its string views")
    array.validate(full=True)  # Only the full check looks at offsets in the middle.
    return array
