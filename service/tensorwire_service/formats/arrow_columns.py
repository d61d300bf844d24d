"""A table's schema as entries: what Arrow IPC and Parquet have in common."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from struct import error as StructError
from typing import Any

import pyarrow as pa

from tensorwire._core.arrow_arrays import (
    is_text_type,
    needs_integers,
    type_problem,
)
from tensorwire._core.arrow_text import leaf_array, viewed_bytes
from tensorwire._core.errors import TensorwireError, unreadable
from tensorwire._core.formats import SKIPPED
from tensorwire._core.formats.arrow import column_values, is_in_cells
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.work import Work
from .contents import Contents, Entry, skip_reason

_INDEX_BYTES = 1 << 14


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
    chunks_of: Callable[[int, Budget], Iterable[Any]],
    bytes_of: Callable[[int], int],
    work: Work,
) -> Contents:
    """`chunks_of` reads the column at a position, and `bytes_of` foretells its memory."""
    in_cells = is_in_cells(schema)

    def passing_chunks(position: int) -> Iterator[Any]:
        """For a look at a column that keeps nothing of it."""
        held = work.budget.held
        for chunk in chunks_of(position, work.budget):
            yield _validated(chunk, work.budget)
            work.budget.held = held

    def pieces(position: int, budget: Budget) -> Iterator[Value]:
        with arrow_errors(format_name):
            field, held = schema.field(position), work.budget.held
            as_integers = needs_integers(passing_chunks(position), field.type, work.budget.reserve)
            work.budget.held = held
            chunks = (_validated(chunk, budget) for chunk in chunks_of(position, budget))
            checked = None
            for piece in column_values(field, chunks, in_cells, budget.reserve, as_integers):
                text = piece.values if isinstance(piece, Ragged) else piece
                if isinstance(text, Text) and text.words is not checked:
                    budget.check_words(checked := text.words)
                yield piece

    def decoded_bytes(position: int) -> int:
        with arrow_errors(format_name):
            return bytes_of(position)

    index_columns = _pandas_index(schema)
    entries: dict[str, Entry] = {}
    for position, field in enumerate(schema):
        repeated = "two columns have this name; rename one" if field.name in entries else None
        entries[field.name] = Entry(
            partial(pieces, position),
            problem=repeated or _problem(field),
            by_name_only=field.name in index_columns or field.name.startswith("__index_level_"),
            decoded_bytes=partial(decoded_bytes, position),
            is_text=is_text_type(field.type),
        )
    return Contents(entries)


def _problem(field: Any) -> str | None:
    reason = (field.metadata or {}).get(SKIPPED.encode()) if pa.types.is_null(field.type) else None
    return skip_reason(reason.decode(errors="replace")) if reason else type_problem(field.type)


def _validated(array: Any, budget: Budget) -> Any:
    if is_text_type(array.type):  # The full check reads every view, however much they overlap.
        array.validate()
        budget.foresee(viewed_bytes(leaf_array(array)), "the text of its string views")
    array.validate(full=True)  # Only the full check looks at offsets in the middle.
    return array


def _pandas_index(schema: Any) -> set[str]:
    """Of the JSON in which pandas describes every column, only this short list is parsed."""
    rest = (schema.metadata or {}).get(b"pandas", b"").partition(b'"index_columns":')[2]
    try:
        names, _ = json.JSONDecoder().raw_decode(
            rest[:_INDEX_BYTES].decode(errors="replace").lstrip()
        )
    except (ValueError, RecursionError):
        return set()
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()
