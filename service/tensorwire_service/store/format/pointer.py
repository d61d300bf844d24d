"""The file that names a table's current version."""

import os
import re
from pathlib import Path

from tensorwire._core.errors import ServerError

from ..fs.errors import retry_stale, unreadable_table

POINTER = "current"
DAMAGED = "unknown"
VERSION_ID = re.compile(r"[0-9a-f]{16}")
# Far more than an id and any white space around it.
_LONGEST = 256


@retry_stale
def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _LONGEST)
    finally:
        os.close(descriptor)


def read_pointer(tables: Path, name: str) -> str | None:
    """Every request reads this, so it makes just three system calls.

    A stat would not do: two pointers can share an inode and a time.
    """
    try:
        version = _read(f"{tables}/{name}/{POINTER}").decode("ascii").strip()
        if not VERSION_ID.fullmatch(version):
            raise ValueError("it names no version")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as cause:
        raise unreadable_table(name, "its pointer", cause) from None
    return version


def pointed_to(tables: Path, name: str) -> str | None:
    """As `read_pointer`, for a writer. A damaged table can still be replaced or deleted."""
    try:
        return read_pointer(tables, name)
    except ServerError:
        return DAMAGED
