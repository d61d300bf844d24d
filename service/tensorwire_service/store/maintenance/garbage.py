"""TODO."""

import time
from contextlib import suppress
from pathlib import Path

from ...resources.tuning import TUNING
from ..format.manifest import INDEX_SUFFIX
from ..format.pointer import POINTER, read_pointer
from ..fs import files
from ..fs.files import entries_in
from ..versions.publishing import (
    MARKER,
    SEAL,
    UNPUBLISHED,
    WITHDRAWN,
    Retired,
    delete_generation,
    generations_of,
    is_sealed,
    retired_record,
    sync_pointer,
    withdraw,
)

# A replica on a network volume may go on reading a version for a while after it is replaced.
GRACE_SECONDS = 300
# For each table. With the current version, the disk then holds it twice at most.
RETIRED_KEPT = 1


def find_garbage(table: Path, grace: float) -> list[Path]:
    """The versions and markers that may be deleted now. Looking needs no lock."""
    versions = generations_of(table)
    retired = sorted(filter(None, map(retired_record, versions)))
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
            (withdraw if _is_unpublished(path) else delete_generation)(path)
        elif path != table:
            path.unlink()
    with suppress(OSError):
        table.rmdir()  # Only if it is empty.


def _is_unpublished(version: Path) -> bool:
    return (version / UNPUBLISHED).exists() or (version / WITHDRAWN).exists()


def _is_being_restored(version: Retired) -> bool:
    """A backup may be copied over a version that is retired, and its pointer come last."""
    ours = (INDEX_SUFFIX, files.LOCK_SUFFIX, SEAL)
    found = (each for each in entries_in(version.folder) if not each.name.endswith(ours))
    written_at = max((each.stat().st_ctime for each in found), default=0)
    return written_at > max(version.marked_at, time.time() - TUNING.restore_seconds)
