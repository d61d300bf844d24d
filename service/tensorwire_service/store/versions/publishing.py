"""Moves a table's pointer from one generation to the next, and has the locks for that.

A generation is sealed before the pointer leaves it. A writer whose node still shows the old
pointer, as on NFS, then meets the seal, and does not write where nobody will look.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import NamedTuple

from tensorwire._core.errors import TensorwireError, error

from ..format.manifest import MANIFEST_NAME
from ..format.pointer import DAMAGED, GENERATION_ID, POINTER, pointed_to
from ..fs import files
from ..fs.errors import SHORT_OF_SPACE, retry_stale
from ..fs.files import folders_in, names_in, remove
from ..fs.folder import DataFolder

# This file marks a retired generation, whose grace began at the file's time. It holds REPLACED, or
# the old pointer if the table was deleted, or nothing if release 0.1.0 left it.
MARKER, REPLACED = "retired", b"replaced\n"
# This file names the successor. If the table is to be deleted, it names its own generation.
SEAL = "seal"
# A generation holds its own pointer until it is published. That is renamed if it never will be.
UNPUBLISHED, WITHDRAWN = "unpublished", "withdrawn"
# A table's writers lock this file in its current generation, and so wait for no other table's.
_WRITERS_LOCK = f"writers{files.LOCK_SUFFIX}"
# A writer pauses so long before each further look at a pointer that is out of date.
_PAUSES = (0, 0.01, 0.05, 0.2)


class Retired(NamedTuple):
    since: float
    path: Path
    marker: bytes
    # This is the marker's ctime, which no copy can set back.
    marked_at: float

    @property
    def was_deleted(self) -> bool:
        return self.marker.strip() == self.path.name.encode()


def prepare(folder: DataFolder, staged: Path) -> None:
    """Write all that `publish` needs, and make the names in a staged generation durable."""
    folder.write_durably(staged / UNPUBLISHED, f"{staged.name}\n".encode())
    folder.write_durably(staged.parent / MARKER, REPLACED)
    files.sync_folder(staged)


def seal(folder: DataFolder, generation: Path, successor: str) -> None:
    """The caller holds the table's writer lock, but not yet the data folder's."""
    folder.write_durably(generation / SEAL, successor.encode())


@retry_stale
def is_sealed(generation: Path) -> bool:
    """Tell whether the pointer has left this generation, whatever a read of the pointer says.

    A seal is void if its writer stopped before moving the pointer, or a backup has been restored.
    """
    try:  # Unlike a plain open, one that would create the file cannot miss it in a stale cache.
        descriptor = os.open(generation / SEAL, os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as cause:
        if cause.errno not in SHORT_OF_SPACE:
            raise
        return False
    with os.fdopen(descriptor, "rb") as file:
        successor = file.read().decode("ascii", "replace")
        if not GENERATION_ID.fullmatch(successor):
            return False
        with suppress(FileNotFoundError):
            if (generation / MANIFEST_NAME).stat().st_ctime_ns > os.fstat(descriptor).st_ctime_ns:
                return False
    if successor == generation.name:
        retired = retired_record(generation) if MARKER in names_in(generation) else None
        return bool(retired and retired.was_deleted)
    names = names_in(generation.with_name(successor))
    return bool(names) and names.isdisjoint((UNPUBLISHED, WITHDRAWN))


def publish(folder: DataFolder, staged: Path, table: Path, replaced: str | None) -> None:
    """Make a prepared generation the current one."""
    generation = table / staged.name
    marker = table / replaced / MARKER if replaced and replaced != DAMAGED else None
    try:
        folder.make_subfolder(table)
        files.move_durably(staged, generation)
        if marker:
            os.utime(staged.parent / MARKER)  # The grace starts now, not when the upload ended.
            files.move_durably(staged.parent / MARKER, marker)
        files.move_durably(generation / UNPUBLISHED, table / POINTER)
    except BaseException:
        with suppress(OSError):
            withdraw(generation)
            if marker:
                marker.unlink()
        with suppress(OSError):
            table.rmdir()  # This fails unless the folder is empty.
        raise


def replace(folder: DataFolder, current: Path, staged: Path) -> None:
    """Publish the prepared successor of a generation, whose writer lock the caller holds."""
    seal(folder, current, staged.name)
    with folder.lock():
        publish(folder, staged, current.parent, current.name)


def withdraw(generation: Path) -> None:
    """Delete the generation of a writer that failed or was killed before it moved the pointer."""
    if not (generation / WITHDRAWN).exists():
        # Unlike a stat, a rename cannot succeed from a stale cache.
        files.rename(generation / UNPUBLISHED, generation / WITHDRAWN)
    delete_generation(generation)


def unpublish(table: Path, current: str) -> None:
    """Delete a table."""
    if current != DAMAGED:
        # This is one step, which needs no room on a full disk.
        files.move_durably(table / POINTER, table / current / MARKER)
        with suppress(OSError):
            os.utime(table / current / MARKER)
    else:  # Whichever generation was meant, the caller wants it gone.
        for generation in generations_of(table):
            delete_generation(generation)
        files.unlink_durably(table / POINTER)


def sync_pointer(table: Path) -> None:
    """Call this before relying on the pointer's last move, since its mover may have been killed."""
    for each in (table, *generations_of(table)):
        with suppress(FileNotFoundError):
            files.sync_folder(each)


def generations_of(table: Path) -> list[Path]:
    return [path for path in folders_in(table) if GENERATION_ID.fullmatch(path.name)]


def retired_record(generation: Path) -> Retired | None:
    try:
        found = (generation / MARKER).stat()
        return Retired(
            found.st_mtime, generation, (generation / MARKER).read_bytes(), found.st_ctime
        )
    except FileNotFoundError:
        return None


def delete_generation(generation: Path) -> None:
    """The records go last, so that the next sweep finishes one that is cut short."""
    for path in generation.iterdir():
        if path.name not in (MARKER, WITHDRAWN, SEAL):
            remove(path)
    remove(generation)


@contextmanager
def writer_lock(
    folder: DataFolder, name: str, *, is_deleting: bool = False
) -> Iterator[str | None]:
    """Shut out the table's other writers. Yield its generation, or DAMAGED if that is gone."""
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
            if found == DAMAGED:  # The pointer is damaged, or older than the last sweep.
                is_stale = bool(pauses) and current != DAMAGED
            else:
                is_stale = is_sealed(table / found) if found else POINTER in names_in(table)
            if not is_stale:
                yield found
                return
        if not pauses:
            raise stale_pointer(name)
        sleep(pauses.pop(0))
        names_in(table)  # A listing refreshes a network volume's cache.


def stale_pointer(name: str) -> TensorwireError:
    return error(
        "not_ready",
        f"table {name} was replaced, compacted or deleted, but this node's cache of the data "
        "folder does not show that yet, so nothing was written; retry. If its pointer was changed "
        f"by hand, delete the file `{SEAL}` in the folder that it names",
    )


@contextmanager
def pointer_lock(folder: DataFolder, name: str, successor: str | None) -> Iterator[str | None]:
    """Seal the current generation, and hold both the locks that moving the pointer takes."""
    while True:
        with writer_lock(folder, name, is_deleting=successor is None) as current:
            if current and current != DAMAGED:
                try:
                    seal(folder, folder.tables / name / current, successor or current)
                except OSError as cause:
                    if successor or cause.errno not in SHORT_OF_SPACE:
                        raise
            with folder.lock():
                # With no generation to lock, another writer may have come first.
                if current == _existing(folder.tables, name):
                    yield current
                    return


def _existing(tables: Path, name: str) -> str | None:
    current = pointed_to(tables, name)
    return DAMAGED if current and not (tables / name / current).is_dir() else current
