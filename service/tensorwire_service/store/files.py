"""Durable changes to files and folders."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def entries_in(parent: Path) -> Iterator[os.DirEntry[str]]:
    """In no order. A folder that does not exist is empty."""
    try:
        with os.scandir(parent) as entries:
            yield from entries
    except (FileNotFoundError, NotADirectoryError):
        return


def folders_in(parent: Path) -> list[Path]:
    return [parent / entry.name for entry in entries_in(parent) if entry.is_dir()]


def write_all(file: IO[bytes], data: bytes | bytearray | memoryview) -> None:
    """An unbuffered write may stop short, as it does just before the disk is full."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def move_durably(source: Path, target: Path) -> None:
    make_folder(target.parent)
    source.replace(target)
    sync_folder(target.parent)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
