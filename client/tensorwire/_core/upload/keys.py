"""What `tables.delete_rows` takes."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, TypeAlias
from uuid import UUID

from ..intake import is_array
from .parts import TableData, has_columns
from .records import is_scalar

Keys: TypeAlias = TableData | Iterable[int] | Iterable[str] | UUID | Iterable[UUID]


def keys_as_table(keys: Any) -> Any:
    """A string is a key here, and only a `Path` is a file. Plain keys become an unnamed column."""
    if has_columns(keys) or isinstance(keys, PathLike):
        return keys
    if is_scalar(keys):
        return {"": [keys]}
    is_collection = isinstance(keys, Iterable) and not (is_array(keys) or isinstance(keys, bytes))
    return {"": list(keys) if is_collection else keys}
