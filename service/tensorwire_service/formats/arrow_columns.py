"""A table's schema as entries: what Arrow IPC and Parquet have in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from struct import error as StructError
from typing import Any

import pyarrow as pa

from tensorwire._core.arrow_arrays import has_no_type, is_text_type, needs_integers, type_problem
from tensorwire._core.arrow_text import TEXT_TYPES, leaf_array, viewed_bytes
from tensorwire._core.dtypes import DType, is_float
from tensorwire._core.errors import TensorwireError, unreadable
from tensorwire._core.formats import SKIPPED
from tensorwire._core.formats.arrow import column_values, is_in_cells
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.upload.arrow_tables import LISTS
from tensorwire._core.upload.choosing import UNNAMED_INDEX
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import Contents, Entry, skip_reason
from .pandas_index import index_levels, range_index

# Each string takes a code and an offset.
_BYTES_A_STRING = 12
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


def table_contents(
    format_name: str,
    schema: Any,
    rows: int,
    chunks_of: Callable[[int, Budget], Iterable[Any]],
    bytes_of: Callable[[int], int],
    ctx: ExecContext,
) -> Contents:
    """`chunks_of` reads the column at a position, and `bytes_of` estimates its memory."""
    in_cells = is_in_cells(schema)

    def passing_chunks(position: int) -> Iterator[Any]:
        """Give the chunks to a reader that keeps none, so each one's bytes are released."""
        held = ctx.budget.held
        for chunk in chunks_of(position, ctx.budget):
            yield _validated(chunk, ctx.budget)
            ctx.budget.held = held

    def pieces(position: int, as_floats: bool, budget: Budget) -> Iterator[Value]:
        with arrow_errors(format_name):
            field, held = schema.field(position), ctx.budget.held
            as_integers = needs_integers(passing_chunks(position), field.type, ctx.budget.reserve)
            ctx.budget.held = held
            whole = chunks_of(position, budget)
            parts = whole if in_cells else (part for chunk in whole for part in _parts(chunk, ctx))
            chunks = (_validated(part, budget) for part in parts)
            # The bits of bfloat16 are floats already.
            widens = as_floats and b"tensorwire.dtype" not in (field.metadata or ())
            checked = None
            for piece in column_values(
                field, chunks, in_cells, budget.reserve, as_integers, widens
            ):
                text = piece.values if isinstance(piece, Ragged) else piece
                if isinstance(text, Text) and text.dictionary is not checked:
                    budget.check_dictionary(checked := text.dictionary)
                yield piece

    def decoded_bytes(position: int) -> int:
        with arrow_errors(format_name):
            return bytes_of(position)

    def entry(position: int, dtype: DType | None = None) -> Entry:
        field = schema.field(position)
        if problem := _problem(field, has_dtype=dtype is not None):
            found = Entry.unusable(problem)
        else:
            found = Entry(partial(pieces, position, dtype is not None and is_float(dtype)))
        found.decoded_bytes = partial(decoded_bytes, position)
        found.by_name_only = field.name in index_columns or field.name.startswith(UNNAMED_INDEX)
        found.is_text = is_text_type(field.type)
        is_noted = LISTS.items() <= (field.metadata or {}).items()
        found.noted_as_lists = is_noted or has_no_type(field.type)
        return found

    def adaptable(position: int) -> Entry:
        """This is apart from `entry`, since a closure in a cycle would keep the body in memory."""
        return replace(entry(position), adapted=partial(entry, position))

    levels = index_levels(schema)
    index_columns = {name for name in levels if isinstance(name, str)}
    entries: dict[str, Entry] = {}
    for position, name in enumerate(schema.names):
        repeated = "two columns have this name; rename one"
        entries[name] = Entry.unusable(repeated) if name in entries else adaptable(position)
    implied = range_index(levels, schema.names, rows)
    return Contents(entries, is_empty_table=not rows, implied=implied)


def _problem(field: Any, has_dtype: bool) -> str | None:
    if pa.types.is_null(field.type):
        if reason := (field.metadata or {}).get(SKIPPED.encode()):
            return skip_reason(reason.decode(errors="replace"))
        if has_dtype:
            return None
    return type_problem(field.type)


def _parts(array: Any, ctx: ExecContext) -> Iterable[Any]:
    """A batch of strings whose decoding would take much of the memory is decoded in slices."""
    if array.type not in TEXT_TYPES:
        return [array]
    array.validate()
    viewed = viewed_bytes(array)
    nbytes, most = viewed + _BYTES_A_STRING * len(array), max(ctx.budget.room / 4, _SMALLEST_PART)
    # Overlapping views can decode to any size, so they are checked as a whole.
    if nbytes <= most or viewed > array.get_total_buffer_size():
        return [array]
    rows = max(int(len(array) * _SMALLEST_PART / nbytes), 1)
    return (array.slice(start, rows) for start in range(0, len(array), rows))


def _validated(array: Any, budget: Budget) -> Any:
    if is_text_type(array.type):  # The full check reads every view, however much they overlap.
        array.validate()
        budget.ensure_room(viewed_bytes(leaf_array(array)), "the text of its string views")
    array.validate(full=True)  # Only the full check looks at offsets in the middle.
    return array
