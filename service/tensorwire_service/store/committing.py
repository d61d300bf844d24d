"""Takes turns among a table's writers, and makes a change durable.

A keyed table's writers queue for its log alone, so they wait for those of no other table.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from tensorwire._core.errors import error, invalid_input

from ..ops._stored import StoredColumn
from ..resources.work import Work
from . import fs, log_file, retirement
from .changes import Change, KeyedTable
from .failures import READ_FAILURES
from .folder import Folder
from .log_file import Head, Totals
from .pointer import POINTER, pointed_to
from .version import Version


class Turn(NamedTuple):
    # What the pointer names.
    current: str | None
    # Locked, if that folder has one. The pointer then stays as it is.
    log: IO[bytes] | None


class Commit(NamedTuple):
    totals: Totals
    # The rows that were inserted, updated and deleted.
    counts: dict[str, int]
    logged_bytes: int


def current_version(tables: Path, name: str) -> str | None:
    """The ETag of a table that may be damaged, or None if there is none."""
    while current := pointed_to(tables, name):
        with suppress(*READ_FAILURES):
            return log_file.read_head(tables / name / current).version
        if pointed_to(tables, name) == current:  # Otherwise its log went with the folder.
            return current
    return None


@contextmanager
def sole_writer(folder: Folder, name: str) -> Iterator[Turn]:
    while True:
        with ExitStack() as held:
            current, log = pointed_to(folder.tables, name), None
            if current:
                with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                    log = held.enter_context(
                        log_file.locked(folder, folder.tables / name / current)
                    )
            if pointed_to(folder.tables, name) == current:
                yield Turn(current, log)
                return


@contextmanager
def swapping(folder: Folder, name: str) -> Iterator[str | None]:
    """Holds both locks, which is what moving a pointer takes. Gives what it names."""
    while True:
        with sole_writer(folder, name) as (current, _), folder.lock():
            if pointed_to(folder.tables, name) == current:
                yield current
                return


def stage_pointer(folder: Folder, version: Path, name: str) -> None:
    """Put beside a staged version what `retirement.publish` needs."""
    folder.write_durably(version.parent / POINTER, f"{version.name}\n".encode())
    folder.write_durably(version.parent / retirement.DESTINATION, name.encode())
    folder.write_durably(version.parent / retirement.MARKER, retirement.REPLACED)


def commit(
    version: Version,
    file: IO[bytes] | None,
    plan: Callable[[KeyedTable], Change],
    open_column: Callable[[str], StoredColumn],
    work: Work,
) -> Commit:
    """If nothing changes, neither does the version."""
    keyed, log, state = version.manifest.keyed, version.log, version.state
    if not (keyed and log and state):
        raise invalid_input("it has no key, so it can only be replaced; store it with one first")
    if file is None:
        raise error("overloaded", "it was replaced as it was being changed; retry")
    table = KeyedTable(version.manifest, keyed.key, state.totals.rows, open_column, work)
    change = plan(table)
    nbytes, limit = state.totals.nbytes + table.growth(change), work.limits.max_table_bytes
    if nbytes > max(limit, state.totals.nbytes):
        raise error("limit_exceeded", f"the table exceeds max_table_bytes, {limit:,}")
    work.deadline.check()
    if not log.is_pointer_durable:  # Whoever moved it may have died before making sure.
        fs.sync_folder(version.folder.parent)
        log.is_pointer_durable = True
    if not change.patches:
        fs.sync_data(file)  # This may be the retry of a write that failed at its last step.
        return Commit(state.totals, change.counts, 0)
    totals = Totals(secrets.token_hex(8), change.rows, nbytes)
    patches = {log.numbers[name]: patch for name, patch in change.patches.items()}
    batch = log_file.batch_bytes(version.id, totals, patches)
    log_file.append(file, Head(state.end, version.id), batch, totals.version)
    return Commit(totals, change.counts, len(batch))
