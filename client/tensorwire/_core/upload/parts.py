"""Sorts what people hold into the parts of a table: files, columns by name, and Arrow tables."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..arguments import ONLY_COLUMN
from ..errors import about, error, invalid_input, shown
from ..intake import BEYOND_ARROW, is_array, is_frame, refusal
from ..numbers import number_from_text
from ..values import ValueLike
from .choosing import Choices
from .folders import files_in, in_name_order
from .named_columns import from_columns, from_records, index_of

MAX_PARTS = 16_384
# A file of one line would otherwise pass for a JSON object of columns.
JSON_LINES_TYPE, JSON_LINES_SUFFIXES = "application/x-ndjson", (".jsonl", ".ndjson")


class SupportsInterchange(Protocol):
    def __dataframe__(self) -> Any: ...


TableData: TypeAlias = (
    Mapping[str, Any] | ValueLike | SupportsInterchange | str | PathLike[str] | Iterator[Any]
)


class UploadPart(NamedTuple):
    # Messages call the part by this title, which is empty for a table that is given whole.
    title: str
    # The data is a Path, `Columns` or a pyarrow Table.
    data: Any


def table_parts(data: Any, choices: Choices) -> list[UploadPart]:
    """Give one or more parts, whose rows follow one another."""
    if isinstance(data, str | PathLike):
        path = Path(data)
        return _counted(files_in(path)) if path.is_dir() else [UploadPart("", path)]
    if _is_arrow_table(data) or not isinstance(data, list | tuple | Iterator):
        return [UploadPart("", _in_memory(data, choices))]
    items: Iterator[Any] = iter(data)
    head = list(islice(items, 1))
    arrow = sys.modules.get("pyarrow")
    if head and arrow and isinstance(head[0], arrow.RecordBatch):
        from .arrow_tables import joined_batches

        return [UploadPart("", joined_batches(head[0].schema, chain(head, items), choices))]
    if head and (_is_path(head[0]) or is_frame(head[0])):
        return _listed_parts([*head, *items], choices)
    if head and isinstance(head[0], Mapping):
        return [UploadPart("", from_records([*head, *items], choices))]
    if isinstance(data, Iterator):
        raise refusal(data, "it gives no records, files, frames or record batches")
    return [UploadPart("", _in_memory(data, choices))]


def _is_path(item: Any) -> bool:
    return isinstance(item, PathLike) or (isinstance(item, str) and number_from_text(item) is None)


def _listed_parts(items: list[Any], choices: Choices) -> list[UploadPart]:
    if all(map(is_frame, items)):
        frames = []
        for number, frame in enumerate(items):
            with about(title := f"part {number}"):
                frames.append((title, _in_memory(frame, choices, is_whole=False)))
        return _counted(frames)
    if not all(isinstance(item, str | PathLike) for item in items):
        raise invalid_input("a list of parts has only paths, or only frames")
    if isinstance(items[0], str) and not _exists(items[0]):
        raise invalid_input(
            f"there is no file {shown(items[0])}; a list of strings is a list of files, "
            "so give a column of text by name, in a dict"
        )
    paths, files = in_name_order([Path(item) for item in items]), []
    for path in paths:
        files += [file for _, file in files_in(path)] if path.is_dir() else [path]
    # A title has the folders in which the files differ, since their names may hold a column.
    root = os.path.commonpath([path.absolute().parent for path in paths])
    return _counted([(file.absolute().relative_to(root).as_posix(), file) for file in files])


def _exists(text: str) -> bool:
    try:
        return Path(text).exists()
    except OSError:  # It is too long for a name.
        return False


def _counted(parts: Sequence[tuple[str, Any]]) -> list[UploadPart]:
    if len(parts) > MAX_PARTS:
        raise error(
            "limit_exceeded", f"a table has at most {MAX_PARTS:,} parts, not {len(parts):,}"
        )
    return [UploadPart(*part) for part in parts]


def _is_arrow_table(data: Any) -> bool:
    """pandas is better read column by column: it may hold what Arrow cannot."""
    if hasattr(data, "items"):
        return False
    is_stream = hasattr(data, "__arrow_c_stream__") and not is_array(data)
    return is_stream or is_frame(data) or hasattr(data, "__dataframe__")


def _is_structured(data: Any) -> bool:
    return isinstance(data, np.ndarray) and bool(data.dtype.names)


def has_columns(data: Any) -> bool:
    # A pandas Series has items too, but they are its rows.
    is_mapping = hasattr(data, "items") and not hasattr(data, "dtype")
    return is_mapping or is_frame(data) or _is_structured(data) or _is_arrow_table(data)


def _in_memory(data: Any, choices: Choices, is_whole: bool = True) -> Any:
    if _is_arrow_table(data):
        if not BEYOND_ARROW.isdisjoint(map(str, getattr(data, "dtypes", ()))):
            return from_columns(data.to_dict().items(), choices)
        from .arrow_tables import arrow_table  # pyarrow is slow to load.

        return arrow_table(data, choices)
    if is_frame(data):
        return from_columns([*data.items(), *index_of(data, is_whole)], choices)
    if _is_structured(data):
        return from_columns([(name, data[name]) for name in data.dtype.names], choices)
    return from_columns(data.items() if has_columns(data) else [(ONLY_COLUMN, data)], choices)
