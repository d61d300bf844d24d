"""A table's schema as entries: what Arrow IPC and Parquet have in common."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from struct import error as StructError
from typing import Any

import pyarrow as pa

from tensorwire._core.arrow_arrays import column_pieces, is_list, needs_integers, type_problem
from tensorwire._core.errors import TensorwireError, invalid_input, unreadable
from tensorwire._core.formats import SKIPPED
from tensorwire._core.ragged import Ragged, value_of
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.work import Work
from .contents import Contents, Entry, skip_reason

CELL_LAYOUT = {b"tensorwire.layout": b"cell"}
DENSE = {b"tensorwire.dense": b"true"}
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
    in_cells = CELL_LAYOUT.items() <= (schema.metadata or {}).items()

    def passing_chunks(position: int) -> Iterator[Any]:
        """For a look at a column that keeps nothing of it."""
        held = work.budget.held
        for chunk in chunks_of(position, work.budget):
            yield _validated(chunk)
            work.budget.held = held

    def pieces(position: int, budget: Budget) -> Iterator[Value]:
        with arrow_errors(format_name):
            field, held = schema.field(position), work.budget.held
            as_integers = needs_integers(passing_chunks(position), field.type, work.budget.reserve)
            work.budget.held = held
            convert = partial(_values, budget=budget, as_integers=as_integers)
            chunks = map(_validated, chunks_of(position, budget))
            is_dense = DENSE.items() <= (field.metadata or {}).items()
            for piece in (
                _cell(chunks, field.type, convert) if in_cells else convert(chunks, field.type)
            ):
                if is_dense and isinstance(piece, Ragged):
                    if len(piece.values):
                        raise invalid_input("tensorwire.dense marks only lists that are all empty")
                    piece = piece.values.reshape(len(piece), *piece.values.shape)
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
        )
    return Contents(entries)


def _problem(field: Any) -> str | None:
    reason = (field.metadata or {}).get(SKIPPED.encode()) if pa.types.is_null(field.type) else None
    return skip_reason(reason.decode(errors="replace")) if reason else type_problem(field.type)


def _validated(array: Any) -> Any:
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


def _values(chunks: Iterable[Any], kind: Any, budget: Budget, as_integers: bool) -> Iterator[Value]:
    return (value_of(*rows) for rows in column_pieces(chunks, kind, budget.reserve, as_integers))


def _cell(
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
