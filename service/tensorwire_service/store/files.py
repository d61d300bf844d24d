"""Lists, writes and removes files."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .failures import retry_stale


def entries_in(parent: Path) -> Iterator[os.DirEntry[str]]:
    """In no order. A folder that does not exist is empty."""
    try:
        with os.scandir(parent) as entries:
            yield from entries
    except (FileNotFoundError, NotADirectoryError):
        return


@retry_stale
def names_in(parent: Path) -> set[str]:
    """Listing a folder also makes NFS check the names that it has cached of it."""
    return {entry.name for entry in entries_in(parent)}


@retry_stale
def folders_in(parent: Path) -> list[Path]:
    return [parent / entry.name for entry in entries_in(parent) if entry.is_dir()]


def write_all(file: IO[bytes], data: bytes | bytearray | memoryview) -> None:
    """An unbuffered write may stop short, as it does just before the disk is full."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
