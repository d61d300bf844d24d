"""The data folder: its lock, durable writes, and staging that leaves no litter."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from tensorwire._core.errors import error

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_WRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST)


class Folder:
    """Nothing is created until something is stored."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self._staging = self.root / "staging"

    def lock(self) -> FileLock:
        """Held, across processes, for the short while that names change."""
        make_folder(self.root)
        return FileLock(self.root / "lock", poll_interval=0.005)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder for files in the making. Its own lock tells `sweep` that they have an owner."""
        path = self._staging / secrets.token_hex(8)
        owner = FileLock(path / "lock")
        try:
            with self.lock():
                self._sweep()
                path.mkdir(parents=True)
                owner.acquire()
            yield path
        finally:
            owner.release()
            shutil.rmtree(path, ignore_errors=True)

    def spool(self) -> IO[bytes]:
        """A file with no name, which is gone however the process ends."""
        make_folder(self._staging)
        return tempfile.TemporaryFile(dir=self._staging, buffering=0)

    def sweep(self) -> None:
        """Remove what killed processes left half made."""
        if folders_in(self._staging):
            with self.lock():
                self._sweep()

    def _sweep(self) -> None:
        for path in folders_in(self._staging):
            with suppress(Timeout, OSError), FileLock(path / "lock", timeout=0):
                shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):  # Taking the lock may have put its file back.
                path.rmdir()


def folders_in(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("*") if path.is_dir())


def write_all(file: IO[bytes], data: bytes | bytearray | memoryview) -> None:
    """An unbuffered write may stop short, as it does just before the disk is full."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb", buffering=0) as file:
        write_all(file, data)
        os.fsync(file.fileno())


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


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        if cause.errno not in (*_FULL, *_NOT_WRITABLE):
            raise
        state = "has no room" if cause.errno in _FULL else "cannot be written"
        raise error("storage_full", f"the data folder {state}: {cause.strerror}") from None
