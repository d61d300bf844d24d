"""How a stored column is known outside the store: in another process, or on a GPU."""

from collections.abc import Callable
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor


class Locator(NamedTuple):
    """Names one version of a stored column to another process."""

    table: str
    folder: str
    column: str
    # How many rows the folder's own files have.
    first_rows: int
    # In a keyed table: how often it has been changed since, and the checksum of the last change.
    patches: int = 0
    checksum: int = 0


class Lineage(NamedTuple):
    """Lets a copy of one version of a column become a copy of another."""

    # The same object for all the versions that can be compared. It goes when they do.
    origin: object
    patches: int
    # At least the rows that differ from the version that had so many patches and rows, rising.
    changed_since: Callable[[int, int], Tensor]


def identity_of(x: Tensor) -> object:
    """The same for views that show the same memory in the same way."""
    return x.ctypes.data, x.dtype, x.shape, x.strides
