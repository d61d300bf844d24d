"""The data folder: its lock, its staging area, and files that free space when the disk is full."""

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
        # The table store sets this to delete what can be spared. It takes the lock.
        self.free_space: Callable[[], None] = lambda: None

    def lock(self) -> files.FileLock:
        """All processes take this lock for the short while that names change."""
        files.make_folder(self.root)
        return files.FileLock(self.root / "lock", poll_interval=0.005)

    def make_subfolder(self, path: Path) -> None:
        """The name is synced even if it exists, since its maker may have failed before doing so."""
        if path != self.root:
            self.make_subfolder(path.parent)
            path.mkdir(exist_ok=True)
            files.sync_folder(path.parent)

    def retry_if_full(self, write: Callable[[], T]) -> T:
        """If the disk is full, free space and write again. The caller must not hold the lock."""
        try:
            return write()
        except OSError as cause:
            if cause.errno not in SHORT_OF_SPACE:
                raise
        self.free_space()
        return write()

    def create(self, path: Path) -> IO[bytes]:
        """The file is unbuffered, so write to it with `write_all`."""
        return self.retry_if_full(partial(_RetryingFile, self, path))

    def reopen(self, path: Path) -> IO[bytes]:
        return retry_stale(_RetryingFile)(self, path, "r+")

    def write_durably(self, path: Path, data: bytes) -> None:
        with self.create(path) as file:
            write_all(file, data)
            files.sync_file(file)

    def spool(self) -> IO[bytes]:
        """Return a file with no name, which is gone however the process ends."""

        def nameless() -> IO[bytes]:
            files.make_folder(self.root)
            self._staging.mkdir(exist_ok=True)
            with tempfile.TemporaryFile(dir=self._staging, buffering=0) as file:
                return _RetryingFile(self, os.dup(file.fileno()))

        return self.retry_if_full(nameless)

    def allocate(self, file: IO[bytes], nbytes: int) -> None:
        """Writing to a mapped page that the disk has no room for would end the process."""

        def attempt() -> None:
            if shutil.disk_usage(self._staging).free < nbytes:  # Trying would fill the disk.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, nbytes)
            file.truncate(nbytes)

        self.retry_if_full(attempt)

    def scratch(self, nbytes: int) -> Tensor:
        """Return zeros in a nameless file, whose pages the system can take back."""
        with self.spool() as file:
            self.allocate(file, nbytes)
            return np.frombuffer(mapped(file, writable=True), np.uint8)

    @contextmanager
    def staging(self, name: str | None = None) -> Iterator[Path]:
        """Yield a folder for unfinished files. Its own lock tells `sweep` that they have an owner.

        While a name is in use, any other caller who gives it gets `StagingBusy`.
        """
        path = self._staging / (name or secrets.token_hex(8))
        owner = self.retry_if_full(partial(self._create_staging, path))
        try:
            yield path
        except OSError as cause:
            if cause.errno in SHORT_OF_SPACE:  # Some volumes report it only at fsync.
                self.free_space()
            raise
        finally:
            if name:  # The name's next owner must not find this one still deleting files.
                with suppress(OSError):
                    path = files.rename(path, path.with_name(secrets.token_hex(8)))
            owner.release()
            shutil.rmtree(path, ignore_errors=True)

    def _create_staging(self, path: Path) -> files.FileLock:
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
        """Remove the staging folders that have no owner, and return the others."""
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
