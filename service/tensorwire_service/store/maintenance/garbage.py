"""Deletes retired generations, and those whose writer was killed before publishing them.

A generation is deleted only on a record that its writer left: a marker inside it, or a pointer to
it that never left it. That no pointer names it proves nothing. The pointer may have been moved, may
not yet be restored, or may be newer than a network volume shows.
"""

import os
import random
import time
from contextlib import suppress
from pathlib import Path

from tensorwire._core.errors import TensorwireError
from tensorwire._core.info import is_name

from ...resources.tuning import TUNING
from ..format.manifest import INDEX_SUFFIX
from ..format.pointer import POINTER, read_pointer
from ..fs.files import LOCK_SUFFIX, entries_in
from ..fs.folder import DataFolder
from ..versions import publishing
from ..versions.publishing import MARKER, SEAL, UNPUBLISHED, WITHDRAWN, Retired, is_sealed

# A replica on a network volume may go on reading a generation for a while after it is replaced.
GRACE_SECONDS = 300
# Each table keeps this many. With the current generation, the disk then holds it twice at most.
_RETIRED_KEPT = 1
# A write sweeps its own table and this many others, in rotation. `Embedded` has no other sweep.
_OTHERS_SWEPT = 4


class GarbageCollector:
    def __init__(self, folder: DataFolder, grace: float) -> None:
        self.grace = grace
        self._folder = folder
        self._unswept: list[str] = []

    def after_write(self, name: str) -> None:
        with suppress(OSError, IndexError):  # Another thread may take the last name.
            self._sweep(name, self.grace)
            if not self._unswept:
                names = os.listdir(self._folder.tables)  # noqa: PTH208
                # A short program makes one write, and must not always sweep the same few.
                first = random.SystemRandom().randrange(len(names) + 1)
                self._unswept = names[first:] + names[:first]
            for _ in range(_OTHERS_SWEPT):
                self._sweep(self._unswept.pop(), self.grace)

    def sweep_all(self, grace: float | None) -> None:
        with suppress(OSError):  # A read-only data folder still serves.
            for name in [entry.name for entry in entries_in(self._folder.tables)]:
                self._sweep(name, self.grace if grace is None else grace)

    def _sweep(self, name: str, grace: float) -> None:
        with suppress(OSError, TensorwireError):
            if is_name(name) and find_garbage(table := self._folder.tables / name, grace):
                with self._folder.lock():
                    delete_garbage(table, grace)


def find_garbage(table: Path, grace: float) -> list[Path]:
    """Return the generations and markers that may be deleted now. This needs no lock."""
    generations = publishing.generations_of(table)
    retired = sorted(filter(None, map(publishing.retired_record, generations)))
    unpublished = [each for each in generations if _is_unpublished(each)]
    if not (retired or unpublished):
        return [] if any(entries_in(table)) else [table]
    current = read_pointer(table.parent, table.name)
    unpublished = [each for each in unpublished if each.name != current]
    if current is None:
        by_first_release = len(retired) == len(generations) and not any(e.marker for e in retired)
        if not (by_first_release or any(each.was_deleted for each in retired)):
            return unpublished
    elif table / current not in generations:
        return unpublished  # The pointer may be what is damaged, and the data still good.
    others = [each for each in retired if each.path.name != current]
    surplus, now = len(others) - _RETIRED_KEPT, time.time()
    expired = [
        each.path
        for place, each in enumerate(others)
        # Another machine's clock may be ahead.
        if (place < surplus or max(now - each.since, 0) >= grace) and not _is_being_restored(each)
    ]
    if expired and current and is_sealed(table / current):
        expired = []  # A writer that was killed may have marked the one that is truly current.
    put_back = [
        each.path / MARKER  # The table was deleted, but its pointer has been put back.
        for each in retired
        if each.path.name == current
        and each.was_deleted
        and (table / POINTER).stat().st_ctime > each.marked_at
        # Or else the new pointer is of a new table, and the name that was read from it is stale.
        and (len(retired) == len(generations) or not is_sealed(each.path))
    ]
    return expired + put_back + [each for each in unpublished if each not in expired]


def delete_garbage(table: Path, grace: float) -> None:
    """The caller holds the data folder's lock."""
    if found := find_garbage(table, grace):
        publishing.sync_pointer(table)
    for path in found:
        if path.parent == table:
            (publishing.withdraw if _is_unpublished(path) else publishing.delete_generation)(path)
        elif path != table:
            path.unlink()
    with suppress(OSError):
        table.rmdir()  # This fails unless the folder is empty.


def _is_unpublished(generation: Path) -> bool:
    return (generation / UNPUBLISHED).exists() or (generation / WITHDRAWN).exists()


def _is_being_restored(generation: Retired) -> bool:
    """A backup may be copied over a generation that is retired, and its pointer come last."""
    ours = (INDEX_SUFFIX, LOCK_SUFFIX, SEAL)
    found = (each.stat() for each in entries_in(generation.path) if not each.name.endswith(ours))
    # The ctime of a file that generations share changes whenever one of them comes or goes.
    written_at = max((each.st_ctime for each in found if each.st_nlink == 1), default=0)
    return written_at > max(generation.marked_at, time.time() - TUNING.restore_seconds)
