"""What `tables.delete_rows` takes."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from ..intake import is_array
from .parts import TableData, has_columns

Keys: TypeAlias = TableData | Iterable[int] | Iterable[str]


def keys_as_table(keys: Any) -> Any:
    """A string is a key here, and only a `Path` is a file. Plain keys become an unnamed column."""
    if has_columns(keys) or isinstance(keys, PathLike):
        return keys
    if isinstance(keys, str | int | float | np.generic):
        return {"": [keys]}
    is_collection = isinstance(keys, Iterable) and not (is_array(keys) or isinstance(keys, bytes))
    return {"": list(keys) if is_collection else keys}
