"""Sorts what people hold into the parts of a table: files, columns by name, and Arrow tables."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..arguments import ONLY_COLUMN
from ..errors import (
    InvalidRequestError,
    UnusableColumn,
    about,
    error,
    invalid_input,
    label,
    shown,
)
from ..intake import is_array, is_frame, refusal
from ..numbers import flat_tensor, number_from_text
from ..values import Value, ValueLike, as_value
from .choosing import NOT_ASKED_FOR, check_choice
from .folders import files_in, in_name_order

MAX_PARTS = 16_384


class SupportsInterchange(Protocol):
    def __dataframe__(self) -> Any: ...


TableData: TypeAlias = (
    Mapping[str, ValueLike] | ValueLike | SupportsInterchange | str | PathLike[str] | Iterator[Any]
)


class Columns(NamedTuple):
    values: dict[str, Value]
    # The columns that were left out, and why.
    skipped: dict[str, str]


class Part(NamedTuple):
    # What messages call it. Empty for a table that is given whole.
    title: str
    # A Path, `Columns`, or a pyarrow Table.
    data: Any


def table_parts(data: Any, columns: Sequence[str] | None) -> list[Part]:
    """At least one part. Their rows follow one another."""
    wanted = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if isinstance(data, str | PathLike):
        path = Path(data)
        return _counted(files_in(path)) if path.is_dir() else [Part("", path)]
    if _is_arrow_table(data) or not isinstance(data, list | tuple | Iterator):
        return [Part("", _in_memory(data, wanted))]
    items: Iterator[Any] = iter(data)
    head = list(islice(items, 1))
    arrow = sys.modules.get("pyarrow")
    if head and arrow and isinstance(head[0], arrow.RecordBatch):
        from .arrow_tables import joined_batches

        return [Part("", joined_batches(head[0].schema, chain(head, items), wanted))]
    if head and (_is_path(head[0]) or is_frame(head[0])):
        return _listed_parts([*head, *items], wanted)
    if isinstance(data, Iterator):
        raise refusal(data, "it gives no files, frames or record batches")
    return [Part("", _in_memory(data, wanted))]


def _is_path(item: Any) -> bool:
    return isinstance(item, PathLike) or (isinstance(item, str) and number_from_text(item) is None)


def _listed_parts(items: list[Any], wanted: list[str] | None) -> list[Part]:
    if all(map(is_frame, items)):
        frames = []
        for title, frame in ((f"part {number}", item) for number, item in enumerate(items)):
            with about(title):
                frames.append((title, _in_memory(frame, wanted)))
        return _counted(frames)
    if not all(isinstance(item, str | PathLike) for item in items):
        raise invalid_input("a list of parts has only paths, or only frames")
    if isinstance(items[0], str) and not _exists(items[0]):
        raise invalid_input(
            f"there is no file {shown(items[0])}; a list of strings is a list of files, "
            "so give a column of text by name, in a dict"
        )
    files = []
    for path in in_name_order([Path(item) for item in items]):
        files += files_in(path) if path.is_dir() else [(path.name, path)]
    return _counted(files)


def _exists(text: str) -> bool:
    try:
        return Path(text).exists()
    except OSError:  # It is too long for a name.
        return False


def _counted(parts: Sequence[tuple[str, Any]]) -> list[Part]:
    if len(parts) > MAX_PARTS:
        raise error(
            "limit_exceeded", f"a table has at most {MAX_PARTS:,} parts, not {len(parts):,}"
        )
    return [Part(*part) for part in parts]


def _is_arrow_table(data: Any) -> bool:
    """pandas is better read column by column: it may hold what Arrow cannot."""
    if hasattr(data, "items"):
        return False
    is_stream = hasattr(data, "__arrow_c_stream__") and not is_array(data)
    return is_stream or is_frame(data) or hasattr(data, "__dataframe__")


def _in_memory(data: Any, wanted: list[str] | None) -> Any:
    if _is_arrow_table(data):
        from .arrow_tables import arrow_table  # pyarrow is slow to load.

        return arrow_table(data, wanted)
    if is_frame(data):
        # As in a file, whatever keeps a frame's column from being a tensor only leaves it out.
        return _converted([*data.items(), *_index_of(data)], wanted, InvalidRequestError)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _converted([(name, data[name]) for name in data.dtype.names], wanted, UnusableColumn)
    # A pandas Series has items too, but they are its rows.
    if hasattr(data, "items") and not hasattr(data, "dtype"):
        return _converted(data.items(), wanted, UnusableColumn)
    check_choice({ONLY_COLUMN: None}, wanted)
    return Columns({ONLY_COLUMN: as_value(data)}, {})


def _index_of(frame: Any) -> list[tuple[str, Any]]:
    """The levels of a pandas index that have a name are columns, as in the file it would save."""
    index = getattr(frame, "index", None)
    names = [name for name in getattr(index, "names", ()) if isinstance(name, str)]
    return [(n, frame.index.get_level_values(n)) for n in names if n not in frame.columns]


def _column_value(given: Any) -> Value:
    """Hashed ids often pass the greatest int64, and have no dtype while they are in a list."""
    if type(given) is list and set(map(type, given)) == {int} and max(given) >= 2**63:
        return flat_tensor(given, np.dtype(np.uint64))
    return as_value(given)


def _converted(
    named: Iterable[tuple[Any, Any]], wanted: list[str] | None, tolerated: type[Exception]
) -> Columns:
    values: dict[str, Value] = {}
    problems: dict[str, str | None] = {}
    asked_for = set(wanted or ())
    for name, given in named:
        if not isinstance(name, str):
            raise invalid_input(
                f"the column name {shown(name)} is not a string; rename the columns, "
                "or pass one array to store them as a matrix"
            )
        if wanted is not None and name not in asked_for:
            problems[name] = NOT_ASKED_FOR
        elif name in problems:
            problems[name] = "two columns have this name; rename one"
            values.pop(name, None)
        else:
            with about(f"column {label(name)}"):
                try:
                    values[name], problems[name] = _column_value(given), None
                except tolerated as failure:
                    problems[name] = str(failure)
    check_choice(problems, wanted)
    return Columns(values, {name: problem for name, problem in problems.items() if problem})
