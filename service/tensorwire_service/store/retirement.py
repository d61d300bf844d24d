"""Swaps a table's versions, and deletes the old ones, under the data folder's lock.

A version is deleted only on a record that its writer left: a marker inside it, or a pointer to it
that never left it. That no pointer names it proves nothing. The pointer may have been moved, may
not yet be restored, or may be newer than a network volume shows.

For that last reason, a version is also sealed before the pointer leaves it. A writer whose node
still shows the old pointer then meets the seal, and does not write where nobody will look.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import fs
from .failures import SHORT_OF_SPACE, retry_stale
from .files import entries_in, folders_in, names_in, remove
from .folder import DataFolder
from .manifest import INDEX_SUFFIX, MANIFEST_NAME
from .pointer import DAMAGED, POINTER, VERSION_ID, read_pointer

# A replica on a network volume may go on reading a version for a while after it is replaced.
GRACE_SECONDS = 300
# Its time is when the grace began. It is empty if release 0.1.0 left it.
MARKER = "retired"
# What it holds in a version that was replaced. In one that was deleted, it is the old pointer.
REPLACED = b"replaced\n"
# It names the version that is to follow. In one that is to be deleted, it names that one.
SEAL = "seal"
# The pointer to a version lies in it until it is published, and is renamed if it never will be.
_UNPUBLISHED, _WITHDRAWN = "unpublished", "withdrawn"
# For each table. With the current version, the disk then holds it twice at most.
RETIRED_KEPT = 1
# How long a retired version is left alone after anything else has written to it.
RESTORE_SECONDS = 300


class _Retired(NamedTuple):
    since: float
    folder: Path
    marker: bytes
    # The marker's ctime, which no copy can set back.
    marked_at: float

    @property
    def was_deleted(self) -> bool:
        return self.marker.strip() == self.folder.name.encode()


def prepare(folder: DataFolder, staged: Path) -> None:
    """Write all that `publish` needs, and make the names in a staged version durable."""
    folder.write_durably(staged / _UNPUBLISHED, f"{staged.name}\n".encode())
    folder.write_durably(staged.parent / MARKER, REPLACED)
    fs.sync_folder(staged)


def seal(folder: DataFolder, version: Path, successor: str) -> None:
    """The caller holds the table's lock, but not yet the data folder's."""
    folder.write_durably(version / SEAL, successor.encode())


@retry_stale
def is_sealed(version: Path) -> bool:
    """Whether the pointer has left this version, whatever a read of the pointer says.

    A seal is void if its writer stopped before moving the pointer, or a backup has been restored.
    """
    try:  # Unlike a plain open, one that would create the file cannot miss it in a stale cache.
        descriptor = os.open(version / SEAL, os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as cause:
        if cause.errno not in SHORT_OF_SPACE:
            raise
        return False
    with os.fdopen(descriptor, "rb") as file:
        successor = file.read().decode("ascii", "replace")
        if not VERSION_ID.fullmatch(successor):
            return False
        with suppress(FileNotFoundError):
            if (version / MANIFEST_NAME).stat().st_ctime_ns > os.fstat(descriptor).st_ctime_ns:
                return False
    if successor == version.name:
        retired = _retired(version) if MARKER in names_in(version) else None
        return bool(retired and retired.was_deleted)
    names = names_in(version.with_name(successor))
    return bool(names) and names.isdisjoint((_UNPUBLISHED, _WITHDRAWN))


def publish(folder: DataFolder, staged: Path, table: Path, replaced: str | None) -> None:
    """Make a prepared version the current one."""
    version = table / staged.name
    marker = table / replaced / MARKER if replaced and replaced != DAMAGED else None
    try:
        folder.make_subfolder(table)
        fs.move_durably(staged, version)
        if marker:
            os.utime(staged.parent / MARKER)  # The grace starts now, not when the upload ended.
            fs.move_durably(staged.parent / MARKER, marker)
        fs.move_durably(version / _UNPUBLISHED, table / POINTER)
    except BaseException:
        with suppress(OSError):
            _withdraw(version)
            if marker:
                marker.unlink()
        with suppress(OSError):
            table.rmdir()  # Only if it is empty.
        raise


def _withdraw(version: Path) -> None:
    """Delete the version of a writer that failed or was killed before it moved the pointer."""
    if not (version / _WITHDRAWN).exists():
        # Unlike a look, this cannot succeed from a stale cache.
        fs.rename(version / _UNPUBLISHED, version / _WITHDRAWN)
    _delete_version(version)


def unpublish(table: Path, current: str) -> None:
    """Delete a table."""
    if current != DAMAGED:
        # One step, which needs no room on a full disk.
        fs.move_durably(table / POINTER, table / current / MARKER)
        with suppress(OSError):
            os.utime(table / current / MARKER)
    else:  # Whichever version was meant, the caller wants it gone.
        for version in _versions(table):
            _delete_version(version)
        fs.unlink_durably(table / POINTER)


def sync_pointer(table: Path) -> None:
    """For whoever is about to rely on its last move, since the mover may have been killed."""
    for each in (table, *_versions(table)):
        with suppress(FileNotFoundError):
            fs.sync_folder(each)


def find_garbage(table: Path, grace: float) -> list[Path]:
    """The versions and markers that may be deleted now. Looking needs no lock."""
    versions = _versions(table)
    retired = sorted(filter(None, map(_retired, versions)))
    unpublished = [each for each in versions if _is_unpublished(each)]
    if not (retired or unpublished):
        return [] if any(entries_in(table)) else [table]
    current = read_pointer(table.parent, table.name)
    unpublished = [each for each in unpublished if each.name != current]
    if current is None:
        by_first_release = len(retired) == len(versions) and not any(e.marker for e in retired)
        if not (by_first_release or any(each.was_deleted for each in retired)):
            return unpublished
    elif table / current not in versions:
        return unpublished  # The pointer may be what is damaged, and the data still good.
    others = [each for each in retired if each.folder.name != current]
    surplus, now = len(others) - RETIRED_KEPT, time.time()
    expired = [
        each.folder
        for place, each in enumerate(others)
        # Another machine's clock may be ahead.
        if (place < surplus or max(now - each.since, 0) >= grace) and not _is_being_restored(each)
    ]
    if expired and current and is_sealed(table / current):
        expired = []  # A writer that was killed may have marked the one that is truly current.
    put_back = [
        each.folder / MARKER  # It was deleted, but somebody has put its pointer back since.
        for each in retired
        if each.folder.name == current
        and each.was_deleted
        and (table / POINTER).stat().st_ctime > each.marked_at
        # Or else the new pointer is of a new table, and the name that was read from it is stale.
        and (len(retired) == len(versions) or not is_sealed(each.folder))
    ]
    return expired + put_back + [each for each in unpublished if each not in expired]


def delete_garbage(table: Path, grace: float) -> None:
    if found := find_garbage(table, grace):
        sync_pointer(table)
    for path in found:
        if path.parent == table:
            (_withdraw if _is_unpublished(path) else _delete_version)(path)
        elif path != table:
            path.unlink()
    with suppress(OSError):
        table.rmdir()  # Only if it is empty.


def _is_unpublished(version: Path) -> bool:
    return (version / _UNPUBLISHED).exists() or (version / _WITHDRAWN).exists()


def _is_being_restored(version: _Retired) -> bool:
    """A backup may be copied over a version that is retired, and its pointer come last."""
    ours = (INDEX_SUFFIX, fs.LOCK_SUFFIX, SEAL)
    files = (each for each in entries_in(version.folder) if not each.name.endswith(ours))
    written_at = max((each.stat().st_ctime for each in files), default=0)
    return written_at > max(version.marked_at, time.time() - RESTORE_SECONDS)


def _versions(table: Path) -> list[Path]:
    return [path for path in folders_in(table) if VERSION_ID.fullmatch(path.name)]


def _retired(version: Path) -> _Retired | None:
    try:
        found = (version / MARKER).stat()
        return _Retired(found.st_mtime, version, (version / MARKER).read_bytes(), found.st_ctime)
    except FileNotFoundError:
        return None


def _delete_version(version: Path) -> None:
    """The records go last, so that the next sweep finishes one that is cut short."""
    for path in version.iterdir():
        if path.name not in (MARKER, _WITHDRAWN, SEAL):
            remove(path)
    remove(version)
