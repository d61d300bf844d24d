"""Every sync, rename and file lock of the store."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

__all__ = ["FileLock", "Timeout"]


def sync_file(file: IO[bytes]) -> None:
    os.fsync(file.fileno())


def sync_data(file: IO[bytes]) -> None:
    """The file's times need not last, and waiting for them makes a write half again as slow."""
    getattr(os, "fdatasync", os.fsync)(file.fileno())


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def rename(source: Path, target: Path) -> Path:
    return source.replace(target)


def move_durably(source: Path, target: Path) -> None:
    make_folder(target.parent)
    rename(source, target)
    sync_folder(target.parent)


@contextmanager
def locked(file: IO[bytes]) -> Iterator[None]:
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:  # Closing would not do, if a child that was forked meanwhile has it open.
        fcntl.flock(file, fcntl.LOCK_UN)
