"""What `tables.delete_rows` takes."""

from collections.abc import Iterable, Iterator, Set
from os import PathLike
from typing import Any, TypeAlias

from ..arguments import KEYS_COLUMN
from ..intake import is_frame
from .parts import TableData

Keys: TypeAlias = TableData | Iterable[int] | Iterable[str]


def keys_as_table(keys: Any) -> Any:
    """A string is a key here, and only a `Path` is a file."""
    has_columns = hasattr(keys, "items") and not hasattr(keys, "dtype")
    if has_columns or is_frame(keys) or isinstance(keys, PathLike):
        return keys
    if isinstance(keys, str | int):
        return {KEYS_COLUMN: [keys]}
    return {KEYS_COLUMN: list(keys) if isinstance(keys, Set | Iterator | range) else keys}
