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

from .files import folders_in, move_durably, remove, sync_folder
from .pointer import POINTER, VERSION_ID, read_pointer

# Its time is when the grace began. It is empty if release 0.1.0 left it.
MARKER = "retired"
# What it holds in a version that was replaced. In one that was deleted, it is the old pointer.
REPLACED = b"replaced\n"
# In a staging folder: the table that the pointer beside it is meant for.
DESTINATION = "table"
# For each table. With the current version, the disk then holds it twice at most.
RETIRED_KEPT = 1


class _Retired(NamedTuple):
    since: float
    folder: Path
    marker: bytes


def publish(staging: Path, table: Path, version: str, replaced: str | None) -> None:
    """Make a staged version the current one. Its pointer and a marker are staged beside it."""
    marker = table / replaced / MARKER if replaced and (table / replaced).is_dir() else None
    try:
        move_durably(staging / version, table / version)
        if marker:
            os.utime(staging / MARKER)
            move_durably(staging / MARKER, marker)
        move_durably(staging / POINTER, table / POINTER)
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
        (table / POINTER).rename(table / current / MARKER)
        with suppress(OSError):
            os.utime(table / current / MARKER)
        sync_folder(table / current)
    else:  # Whichever version was meant, the caller wants it gone.
        for version in _versions(table):
            _delete_version(version)
        (table / POINTER).unlink()
    sync_folder(table)


def _expired(table: Path, grace: float) -> list[Path]:
    """The versions that may be deleted now, oldest first."""
    versions = _versions(table)
    retired = sorted(filter(None, map(_retired, versions)))
    if not retired:
        return []
    current = read_pointer(table.parent, table.name)
    if current is None:
        was_deleted = any(each.marker.strip() == each.folder.name.encode() for each in retired)
        by_first_release = len(retired) == len(versions) and not any(e.marker for e in retired)
        if not (was_deleted or by_first_release):
            return []
    elif table / current not in versions:
        return []  # The pointer may be what is damaged, and the data still good.
    retired = [each for each in retired if each.folder.name != current]
    surplus, now = len(retired) - RETIRED_KEPT, time.time()
    return [
        each.folder
        for place, each in enumerate(retired)
        # Another machine's clock may be ahead.
        if place < surplus or max(now - each.since, 0) >= grace
    ]


def has_litter(table: Path, grace: float) -> bool:
    """Whether `delete_expired` would do anything. This needs no lock."""
    names = os.listdir(table)  # noqa: PTH208
    is_plain = len(names) == 2 and POINTER in names
    return not is_plain and (not names or bool(_expired(table, grace)))


def delete_expired(table: Path, grace: float) -> None:
    with suppress(OSError, TensorwireError):  # What cannot be read or deleted now is left.
        for version in _expired(table, grace):
            _delete_version(version)
        table.rmdir()  # Only if it is empty.


def _versions(table: Path) -> list[Path]:
    return [path for path in folders_in(table) if VERSION_ID.fullmatch(path.name)]


def _retired(version: Path) -> _Retired | None:
    try:
        marker = version / MARKER
        return _Retired(marker.stat().st_mtime, version, marker.read_bytes())
    except FileNotFoundError:
        return None


def _delete_version(version: Path) -> None:
    """The marker goes last, so that a sweep which is cut short is finished by the next."""
    for path in version.iterdir():
        if path.name != MARKER:
            remove(path)
    remove(version)
