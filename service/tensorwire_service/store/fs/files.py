"""Lists, writes and removes files, and has every sync, rename and file lock of the store.

A power cut may undo any write that its file's sync has not followed, and any new, moved or removed
name that its folder's sync has not followed. A rename is all or nothing.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from .errors import SHORT_OF_RESOURCES, retry_stale

__all__ = ["FileLock", "Timeout"]

LOCK_SUFFIX = ".lock"
_UNSUPPORTED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


def _sync(descriptor: int, call: Callable[[int], None]) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync leaves the data in the drive's cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as cause:
            if cause.errno not in _UNSUPPORTED:  # A network volume has only fsync.
                raise
    call(descriptor)


def sync_file(file: IO[bytes]) -> None:
    _sync(file.fileno(), os.fsync)


def sync_data(file: IO[bytes]) -> None:
    """The file's times need not last, and waiting for them makes a write half again as slow."""
    _sync(file.fileno(), getattr(os, "fdatasync", os.fsync))


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = retry_stale(os.open)(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    with _opened(path, os.O_RDONLY) as folder:
        _sync(folder, os.fsync)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def rename(source: Path, target: Path) -> Path:
    return source.replace(target)


def move_durably(source: Path, target: Path) -> None:
    """The folders are opened first, so that a lack of descriptors changes nothing."""
    with _opened(source.parent, os.O_RDONLY) as old, _opened(target.parent, os.O_RDONLY) as new:
        rename(source, target)
        _sync(new, os.fsync)
        _sync(old, os.fsync)


def unlink_durably(path: Path) -> None:
    with _opened(path.parent, os.O_RDONLY) as folder:
        path.unlink()
        _sync(folder, os.fsync)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Shut out other threads and processes.

    The file must be for nothing else, since on SMB a locked file refuses all other descriptors.
    """
    with _opened(path, os.O_RDWR | os.O_CREAT) as descriptor, _holding(descriptor, fcntl.LOCK_EX):
        yield


@contextmanager
def shared_if_free(path: Path) -> Iterator[bool]:
    """Yield False at once if the file is `locked`. Otherwise nobody can lock it meanwhile."""
    with ExitStack() as held:
        is_free = True
        try:
            descriptor = held.enter_context(_opened(path, os.O_RDONLY | os.O_CREAT))
            held.enter_context(_holding(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB))
        except OSError as cause:
            if cause.errno in SHORT_OF_RESOURCES:
                raise
            # Nobody holds a file that is missing, or one on a volume that has no locks.
            is_free = not (cause.errno in (errno.EAGAIN, errno.EACCES) and path.exists())
        yield is_free


@contextmanager
def _holding(descriptor: int, mode: int) -> Iterator[None]:
    fcntl.flock(descriptor, mode)
    try:
        yield
    finally:  # Closing would not unlock it, if a child that was forked meanwhile has it open.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def entries_in(parent: Path) -> Iterator[os.DirEntry[str]]:
    """The entries come in no order. A folder that does not exist is empty."""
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


def bytes_under(folders: Iterable[Path]) -> int:
    """A file that has a name in several of the folders counts once."""
    sizes = {}
    for entry in (entry for folder in folders for entry in entries_in(folder)):
        with suppress(FileNotFoundError):
            sizes[entry.inode()] = entry.stat().st_size
    return sum(sizes.values())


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
