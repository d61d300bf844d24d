"""A table's schema as entries: what Arrow IPC and Parquet have in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from struct import error as StructError
from typing import Any

import pyarrow as pa

from tensorwire._core.arrow_arrays import column_pieces, is_list, type_problem
from tensorwire._core.errors import TensorwireError, invalid_input, unreadable
from tensorwire._core.ragged import Ragged, value_of
from tensorwire._core.values import Value

from ..resources.budget import Budget
from .contents import Contents, Entry

CELL_LAYOUT = {b"tensorwire.layout": b"cell"}
DENSE = {b"tensorwire.dense": b"true"}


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
        ValueError,
    ) as cause:
        detail = f"the {format_name} data is damaged or cut short: {str(cause)[:200]}"
        raise unreadable(detail) from None


def table_contents(
    format_name: str,
    schema: Any,
    chunks_of: Callable[[int, Budget], Iterable[Any]],
    bytes_of: Callable[[int], int],
) -> Contents:
    """`chunks_of` reads the column at a position, and `bytes_of` foretells its memory."""
    in_cells = CELL_LAYOUT.items() <= (schema.metadata or {}).items()

    def pieces(position: int, budget: Budget) -> Iterator[Value]:
        with arrow_errors(format_name):
            chunks = map(_validated, chunks_of(position, budget))
            field = schema.field(position)
            is_dense = DENSE.items() <= (field.metadata or {}).items()
            for piece in (_cell if in_cells else _values)(chunks, field.type, budget):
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
            problem=repeated or type_problem(field.type),
            by_name_only=field.name in index_columns or field.name.startswith("__index_level_"),
            decoded_bytes=partial(decoded_bytes, position),
        )
    return Contents(entries)


def _validated(array: Any) -> Any:
    array.validate(full=True)  # Only the full check looks at offsets in the middle.
    return array


def _pandas_index(schema: Any) -> list[Any]:
    match schema.pandas_metadata:
        case {"index_columns": list(names)}:
            return names
    return []


def _values(chunks: Iterable[Any], kind: Any, budget: Budget) -> Iterator[Value]:
    return (value_of(*rows) for rows in column_pieces(chunks, kind, budget.reserve, False))


def _cell(chunks: Iterable[Any], kind: Any, budget: Budget) -> Iterator[Value]:
    filled = [chunk for chunk in chunks if len(chunk)]
    if (rows := sum(map(len, filled))) != 1:
        raise invalid_input(f"with tensorwire.layout=cell a table has one row, not {rows}")
    if is_list(kind) and not filled[0].null_count:
        yield from _values([filled[0].flatten()], kind.value_type, budget)
    else:
        [whole] = _values(filled, kind, budget)
        yield whole[0, ...]  # type: ignore[index]
