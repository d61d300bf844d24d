"""Swaps a table's versions, and deletes the old ones, under the data folder's lock.

A version is deleted only on a record that its writer left: a marker inside it, or a pointer to it
that never left it. That no pointer names it proves nothing. The pointer may have been moved, may
not yet be restored, or may be newer than a network volume shows.

For that last reason, a version is also sealed before the pointer leaves it. A writer whose node
still shows the old pointer then meets the seal, and does not write where nobody will look.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import NamedTuple

from tensorwire._core.errors import TensorwireError, error

from ..format.manifest import MANIFEST_NAME
from ..format.pointer import DAMAGED, POINTER, VERSION_ID, pointed_to
from ..fs import files
from ..fs.errors import SHORT_OF_SPACE, retry_stale
from ..fs.files import folders_in, names_in, remove
from ..fs.folder import DataFolder

# Its time is when the grace began. It is empty if release 0.1.0 left it.
MARKER = "retired"
# What it holds in a version that was replaced. In one that was deleted, it is the old pointer.
REPLACED = b"replaced\n"
# It names the version that is to follow. In one that is to be deleted, it names that one.
SEAL = "seal"
# The pointer to a version lies in it until it is published, and is renamed if it never will be.
UNPUBLISHED, WITHDRAWN = "unpublished", "withdrawn"


class Retired(NamedTuple):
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
    folder.write_durably(staged / UNPUBLISHED, f"{staged.name}\n".encode())
    folder.write_durably(staged.parent / MARKER, REPLACED)
    files.sync_folder(staged)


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
        retired = retired_record(version) if MARKER in names_in(version) else None
        return bool(retired and retired.was_deleted)
    names = names_in(version.with_name(successor))
    return bool(names) and names.isdisjoint((UNPUBLISHED, WITHDRAWN))


def publish(folder: DataFolder, staged: Path, table: Path, replaced: str | None) -> None:
    """Make a prepared version the current one."""
    version = table / staged.name
    marker = table / replaced / MARKER if replaced and replaced != DAMAGED else None
    try:
        folder.make_subfolder(table)
        files.move_durably(staged, version)
        if marker:
            os.utime(staged.parent / MARKER)  # The grace starts now, not when the upload ended.
            files.move_durably(staged.parent / MARKER, marker)
        files.move_durably(version / UNPUBLISHED, table / POINTER)
    except BaseException:
        with suppress(OSError):
            withdraw(version)
            if marker:
                marker.unlink()
        with suppress(OSError):
            table.rmdir()  # Only if it is empty.
        raise


def withdraw(version: Path) -> None:
    """Delete the version of a writer that failed or was killed before it moved the pointer."""
    if not (version / WITHDRAWN).exists():
        # Unlike a look, this cannot succeed from a stale cache.
        files.rename(version / UNPUBLISHED, version / WITHDRAWN)
    delete_generation(version)


def unpublish(table: Path, current: str) -> None:
    """Delete a table."""
    if current != DAMAGED:
        # One step, which needs no room on a full disk.
        files.move_durably(table / POINTER, table / current / MARKER)
        with suppress(OSError):
            os.utime(table / current / MARKER)
    else:  # Whichever version was meant, the caller wants it gone.
        for version in generations_of(table):
            delete_generation(version)
        files.unlink_durably(table / POINTER)


def sync_pointer(table: Path) -> None:
    """For whoever is about to rely on its last move, since the mover may have been killed."""
    for each in (table, *generations_of(table)):
        with suppress(FileNotFoundError):
            files.sync_folder(each)


def generations_of(table: Path) -> list[Path]:
    return [path for path in folders_in(table) if VERSION_ID.fullmatch(path.name)]


def retired_record(version: Path) -> Retired | None:
    try:
        found = (version / MARKER).stat()
        return Retired(found.st_mtime, version, (version / MARKER).read_bytes(), found.st_ctime)
    except FileNotFoundError:
        return None


def delete_generation(version: Path) -> None:
    """The records go last, so that the next sweep finishes one that is cut short."""
    for path in version.iterdir():
        if path.name not in (MARKER, WITHDRAWN, SEAL):
            remove(path)
    remove(version)


_WRITERS_LOCK = f"writers{files.LOCK_SUFFIX}"
# Before each further look at a pointer that is out of date.
_PAUSES = (0, 0.01, 0.05, 0.2)


@contextmanager
def writer_lock(
    folder: DataFolder, name: str, *, is_deleting: bool = False
) -> Iterator[str | None]:
    """Gives what the pointer names, or DAMAGED if that folder is gone. The pointer stays put."""
    table, pauses = folder.tables / name, list(_PAUSES)
    while True:
        with ExitStack() as held:
            current = found = pointed_to(folder.tables, name)
            if current:
                try:
                    held.enter_context(files.locked(table / current / _WRITERS_LOCK))
                except (FileNotFoundError, NotADirectoryError):
                    found = DAMAGED
                except OSError as cause:  # A full disk must not keep a table from being deleted.
                    if not (is_deleting and cause.errno in SHORT_OF_SPACE):
                        raise
            if pointed_to(folder.tables, name) != current:
                continue
            if found == DAMAGED:  # Unless it is damaged, the pointer is older than the last sweep.
                is_stale = bool(pauses) and current != DAMAGED
            else:
                is_stale = is_sealed(table / found) if found else POINTER in names_in(table)
            if not is_stale:
                yield found
                return
        if not pauses:
            raise stale_pointer(name)
        sleep(pauses.pop(0))
        names_in(table)


def stale_pointer(name: str) -> TensorwireError:
    return error(
        "not_ready",
        f"table {name} was replaced, compacted or deleted, but this node's cache of the data "
        "folder does not show that yet, so nothing was written; retry. If its pointer was changed "
        f"by hand, delete the file `{SEAL}` in the folder that it names",
    )


@contextmanager
def pointer_lock(folder: DataFolder, name: str, successor: str | None) -> Iterator[str | None]:
    """Seals the current version and holds both locks, which is what moving a pointer takes."""
    while True:
        with writer_lock(folder, name, is_deleting=successor is None) as current:
            if current and current != DAMAGED:
                try:
                    seal(folder, folder.tables / name / current, successor or current)
                except OSError as cause:
                    if successor or cause.errno not in SHORT_OF_SPACE:
                        raise
            with folder.lock():
                # With no folder to lock, another writer may have come first.
                if current == _existing(folder.tables, name):
                    yield current
                    return


def _existing(tables: Path, name: str) -> str | None:
    current = pointed_to(tables, name)
    return DAMAGED if current and not (tables / name / current).is_dir() else current
