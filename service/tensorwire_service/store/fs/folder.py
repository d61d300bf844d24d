"""The data folder: its lock, new files that make room for themselves, and staging."""

import errno
import io
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from tensorwire._core.dtypes import Tensor

from . import files
from .errors import SHORT_OF_SPACE, retry_stale
from .files import folders_in, write_all
from .mapping import mapped

T = TypeVar("T")


class StagingBusy(Exception):
    """Another process or thread has a staging folder of that name."""


class DataFolder:
    """Nothing is created until something is stored."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self.tables = self.root / "tables"
        self._staging = self.root / "staging"
        # Deletes what can be spared. It takes the lock.
        self.free_space: Callable[[], None] = lambda: None

    def lock(self) -> files.FileLock:
        """Held, across processes, for the short while that names change."""
        files.make_folder(self.root)
        return files.FileLock(self.root / "lock", poll_interval=0.005)

    def make_subfolder(self, path: Path) -> None:
        """It is synced even if it exists, since its maker may have failed before doing so."""
        if path != self.root:
            self.make_subfolder(path.parent)
            path.mkdir(exist_ok=True)
            files.sync_folder(path.parent)

    def retry_if_full(self, write: Callable[[], T]) -> T:
        """If the disk is full, make room and write again. The caller must not hold the lock."""
        try:
            return write()
        except OSError as cause:
            if cause.errno not in SHORT_OF_SPACE:
                raise
        self.free_space()
        return write()

    def create(self, path: Path) -> IO[bytes]:
        """An unbuffered file, for `write_all`."""
        return self.retry_if_full(partial(_RetryingFile, self, path))

    def reopen(self, path: Path) -> IO[bytes]:
        """As `create`, for a file that exists."""
        return retry_stale(_RetryingFile)(self, path, "r+")

    def write_durably(self, path: Path, data: bytes) -> None:
        with self.create(path) as file:
            write_all(file, data)
            files.sync_file(file)

    def spool(self) -> IO[bytes]:
        """A file with no name, which is gone however the process ends."""

        def nameless() -> IO[bytes]:
            files.make_folder(self.root)
            self._staging.mkdir(exist_ok=True)
            with tempfile.TemporaryFile(dir=self._staging, buffering=0) as file:
                return _RetryingFile(self, os.dup(file.fileno()))

        return self.retry_if_full(nameless)

    @contextmanager
    def staging(self, name: str | None = None) -> Iterator[Path]:
        """A folder for files in the making. Its own lock tells `sweep` that they have an owner.

        Of all who give the same name at once, one gets it and the others `StagingBusy`.
        """
        path = self._staging / (name or secrets.token_hex(8))
        owner = self.retry_if_full(partial(self._claim, path))
        try:
            yield path
        except OSError as cause:
            if cause.errno in SHORT_OF_SPACE:  # Some volumes tell only at fsync. A retry may fit.
                self.free_space()
            raise
        finally:
            if name:  # Its next owner must not find this one still tidying up.
                with suppress(OSError):
                    path = files.rename(path, path.with_name(secrets.token_hex(8)))
            owner.release()
            shutil.rmtree(path, ignore_errors=True)

    def _claim(self, path: Path) -> files.FileLock:
        with self.lock():
            self._staging.mkdir(exist_ok=True)
            if path in self._sweep():
                raise StagingBusy
            path.mkdir()
            owner = files.FileLock(path / "lock")
            owner.acquire()
            return owner

    def sweep(self) -> None:
        """Remove what killed processes left half made."""
        if folders_in(self._staging):
            with self.lock():
                self._sweep()

    def _sweep(self) -> list[Path]:
        """Gives the staging folders that have an owner."""
        owned = []
        for path in folders_in(self._staging):
            try:
                with files.FileLock(path / "lock", timeout=0):
                    shutil.rmtree(path, ignore_errors=True)
                path.rmdir()  # Taking the lock may have put its file back.
            except files.Timeout:
                owned.append(path)
            except OSError:
                continue
        return owned


class _RetryingFile(io.FileIO):
    def __init__(self, folder: DataFolder, file: Path | int, mode: str = "w+") -> None:
        super().__init__(file, mode)
        self._folder = folder

    def write(self, data: Any, /) -> int:
        return self._folder.retry_if_full(partial(super().write, data))


def scratch_bytes(folder: DataFolder, nbytes: int) -> Tensor:
    """Zeros. The file has no name, and goes with the last view of them."""
    with folder.spool() as file:
        folder.retry_if_full(lambda: allocate(file, folder.root, nbytes))
        return np.frombuffer(mapped(file, writable=True), np.uint8)


def allocate(file: IO[bytes], volume: Path, nbytes: int) -> None:
    """Writing to a mapped page that the disk has no room for would end the process."""
    if shutil.disk_usage(volume).free < nbytes:  # Trying would fill the disk for a moment.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, nbytes)
    file.truncate(nbytes)
