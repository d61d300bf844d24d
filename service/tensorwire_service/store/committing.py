"""Takes turns among a table's writers, and makes a change durable.

A table's writers queue for a lock in its current folder, so they wait for those of no other table.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import sleep
from typing import NamedTuple

from tensorwire._core.errors import ServerError, TensorwireError, error, invalid_input

from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from . import fs, log_file, retirement
from .changes import Mutation, MutationPlanner
from .failures import READ_FAILURES, SHORT_OF_SPACE, unreadable_table
from .files import names_in
from .folder import DataFolder
from .log_file import Head, Totals
from .manifest import MANIFEST_NAME
from .pointer import DAMAGED, POINTER, pointed_to
from .unused_text import unused_text_bytes
from .version import Version

_WRITERS_LOCK = f"writers{fs.LOCK_SUFFIX}"
# Before each further look at a pointer that is out of date.
_PAUSES = (0, 0.01, 0.05, 0.2)


class Commit(NamedTuple):
    totals: Totals
    # The rows that were inserted, updated and deleted.
    counts: dict[str, int]
    logged_bytes: int


def current_version(tables: Path, name: str) -> str | None:
    """The ETag of a table that may be damaged, or None if there is none."""
    while current := pointed_to(tables, name):
        version = tables / name / current
        try:
            return log_file.read_head(version).version
        except READ_FAILURES as cause:
            has_no_log = isinstance(cause, FileNotFoundError) and (version / MANIFEST_NAME).exists()
            if not isinstance(failure := unreadable_table(name, "its log", cause), ServerError):
                raise failure from None
        if pointed_to(tables, name) == current:  # Otherwise its log went with the folder.
            return current if has_no_log else DAMAGED
    return None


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
                    held.enter_context(fs.locked(table / current / _WRITERS_LOCK))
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
                is_stale = (
                    retirement.is_sealed(table / found) if found else POINTER in names_in(table)
                )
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
        f"by hand, delete the file `{retirement.SEAL}` in the folder that it names",
    )


@contextmanager
def pointer_lock(folder: DataFolder, name: str, successor: str | None) -> Iterator[str | None]:
    """Seals the current version and holds both locks, which is what moving a pointer takes."""
    while True:
        with writer_lock(folder, name, is_deleting=successor is None) as current:
            if current and current != DAMAGED:
                try:
                    retirement.seal(folder, folder.tables / name / current, successor or current)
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


def commit(
    folder: DataFolder,
    version: Version,
    plan: Callable[[MutationPlanner], Mutation],
    open_column: Callable[[str], StoredColumn],
    ctx: ExecContext,
) -> Commit:
    """If nothing changes, neither does the version."""
    keyed, log, state = version.manifest.keyed, version.log, version.state
    if not (keyed and log and state):
        raise invalid_input("it has no key, so it can only be replaced; store it with one first")
    table = MutationPlanner(version.manifest, keyed.key, state.totals.rows, open_column, ctx)
    change = plan(table)
    nbytes, limit = state.totals.nbytes + table.growth(change), ctx.limits.max_table_bytes
    is_over = nbytes > max(limit, state.totals.nbytes)
    if is_over and nbytes - unused_text_bytes(version.manifest, change, open_column, ctx) > limit:
        raise error("limit_exceeded", f"the table exceeds max_table_bytes, {limit:,}")
    ctx.deadline.check()
    if not log.is_pointer_durable:
        retirement.sync_pointer(version.folder.parent)
        log.is_pointer_durable = True
    head = Head(state.end, version.id)
    if not change.patches:  # This may be the retry of a write that failed at its last step.
        log_file.confirm(folder, version.folder, head)
        return Commit(state.totals, change.counts, 0)
    totals = Totals(secrets.token_hex(8), change.rows, nbytes)
    patches = {log.numbers[name]: patch for name, patch in change.patches.items()}
    batch = log_file.batch_bytes(version.id, totals, patches)
    log_file.append(folder, version.folder, head, batch, totals.version)
    return Commit(totals, change.counts, len(batch))
