"""The file that names a table's current generation."""

import os
import re
from pathlib import Path

from tensorwire._core.errors import ServerError, TensorwireError

from ..fs.errors import retry_stale, unreadable_table

POINTER = "current"
# This stands for the generation of a table whose pointer cannot be read.
DAMAGED = "unknown"
GENERATION_ID = re.compile(r"[0-9a-f]{16}")
# This is far more than an id and any white space around it.
_MAX_BYTES = 256


@retry_stale
def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _MAX_BYTES)
    finally:
        os.close(descriptor)


def read_pointer(tables: Path, name: str) -> str | None:
    """Every request reads this, so it makes just three system calls.

    A stat would not do: two pointers can share an inode and a time.
    """
    try:
        id = _read(f"{tables}/{name}/{POINTER}").decode("ascii").strip()
        if not GENERATION_ID.fullmatch(id):
            raise ValueError("it names no version")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as cause:
        raise unreadable_table(name, "its pointer", cause) from None
    return id


def pointed_to(tables: Path, name: str) -> str | None:
    """Writers read the pointer with this, since a damaged table can be replaced or deleted."""
    try:
        return read_pointer(tables, name)
    except ServerError:
        return DAMAGED


def is_current(generation: Path) -> bool:
    """A generation counts as current if the pointer cannot be read."""
    try:
        return read_pointer(generation.parent.parent, generation.parent.name) == generation.name
    except TensorwireError:
        return True
