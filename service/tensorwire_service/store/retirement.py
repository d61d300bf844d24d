"""Swaps a table's versions, and deletes the old ones. The caller holds the data folder's lock.

A version is deleted only on a record that its writer left: a marker inside it, or a pointer to it
that never left the staging folder. That no pointer names it proves nothing. The pointer may have
been moved, may not yet be restored, or may be newer than a network volume shows.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tensorwire._core.errors import ServerError, TensorwireError
from tensorwire._core.info import is_name

from . import fs
from .files import entries_in, folders_in, remove
from .manifest import INDEX_SUFFIX
from .pointer import POINTER, VERSION_ID, read_pointer

# A replica on a network volume may go on reading a version for a while after it is replaced.
GRACE_SECONDS = 300
# Its time is when the grace began. It is empty if release 0.1.0 left it.
MARKER = "retired"
# What it holds in a version that was replaced. In one that was deleted, it is the old pointer.
REPLACED = b"replaced\n"
# In a staging folder: the table that the pointer beside it is meant for.
DESTINATION = "table"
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


def publish(staging: Path, table: Path, version: str, replaced: str | None) -> None:
    """Make a staged version the current one. Its pointer and a marker are staged beside it."""
    marker = table / replaced / MARKER if replaced and (table / replaced).is_dir() else None
    try:
        fs.move_durably(staging / version, table / version)
        if marker:
            os.utime(staging / MARKER)  # The grace starts now, not when the upload ended.
            fs.move_durably(staging / MARKER, marker)
        fs.move_durably(staging / POINTER, table / POINTER)
    except BaseException:
        if withdraw(staging, table.parent) and marker:
            marker.unlink(missing_ok=True)
        raise


def withdraw(staging: Path, tables: Path) -> bool:
    """Delete the version of a writer that failed or was killed before it moved the pointer."""
    with suppress(OSError, ValueError, TensorwireError):
        name = (staging / DESTINATION).read_text("ascii")
        version = (staging / POINTER).read_text("ascii").strip()
        (staging / POINTER).unlink()  # Unlike a read, this cannot succeed from a stale cache.
        if is_name(name) and VERSION_ID.fullmatch(version):
            with suppress(ServerError):
                if read_pointer(tables, name) == version:
                    return False
            with suppress(FileNotFoundError):
                _delete_version(tables / name / version)
            with suppress(OSError):
                (tables / name).rmdir()
            return True
    return False


def unpublish(table: Path, current: str | None) -> None:
    """Delete a table. `current` is None if its pointer is damaged."""
    if current and (table / current).is_dir():
        # One step, which needs no room on a full disk.
        fs.rename(table / POINTER, table / current / MARKER)
        with suppress(OSError):
            os.utime(table / current / MARKER)
        fs.sync_folder(table / current)
    else:  # Whichever version was meant, the caller wants it gone.
        for version in _versions(table):
            _delete_version(version)
        (table / POINTER).unlink()
    fs.sync_folder(table)


def litter(table: Path, grace: float) -> list[Path]:
    """The versions and markers that may be deleted now. Looking needs no lock."""
    versions = _versions(table)
    retired = sorted(filter(None, map(_retired, versions)))
    if not retired:
        return [] if any(entries_in(table)) else [table]
    current = read_pointer(table.parent, table.name)
    if current is None:
        by_first_release = len(retired) == len(versions) and not any(e.marker for e in retired)
        if not (by_first_release or any(each.was_deleted for each in retired)):
            return []
    elif table / current not in versions:
        return []  # The pointer may be what is damaged, and the data still good.
    others = [each for each in retired if each.folder.name != current]
    surplus, now = len(others) - RETIRED_KEPT, time.time()
    expired = [
        each.folder
        for place, each in enumerate(others)
        # Another machine's clock may be ahead.
        if (place < surplus or max(now - each.since, 0) >= grace) and not _is_being_restored(each)
    ]
    return expired + [
        each.folder / MARKER  # It was deleted, but somebody has put its pointer back since.
        for each in retired
        if each.folder.name == current
        and each.was_deleted
        and (table / POINTER).stat().st_ctime > each.marked_at
    ]


def delete_litter(table: Path, grace: float) -> None:
    for path in litter(table, grace):
        if path.parent == table:
            _delete_version(path)
        elif path != table:
            path.unlink()
    with suppress(OSError):
        table.rmdir()  # Only if it is empty.


def _is_being_restored(version: _Retired) -> bool:
    """A backup may be copied over a version that is retired, and its pointer come last."""
    files = (each for each in entries_in(version.folder) if not each.name.endswith(INDEX_SUFFIX))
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
    """The marker goes last, so that a sweep which is cut short is finished by the next."""
    for path in version.iterdir():
        if path.name != MARKER:
            remove(path)
    remove(version)
