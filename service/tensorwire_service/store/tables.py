"""A store's tables by name: opening, reading, replacing, mutating and deleting them."""

import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from tensorwire._core.arguments import Progress
from tensorwire._core.errors import (
    NotFoundError,
    ServerError,
    TensorwireError,
    about,
    error,
    suggestion,
)
from tensorwire._core.info import checked_name, is_name
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import ColumnName

from ..formats.contents import Contents
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from ..resources.memory import MemoryPool
from ..resources.time_slice import SchedulingClass, TimeSlice
from ..search.params import Locator
from .conditions import ALWAYS, Condition
from .format.manifest import ID_BITS, KeyMeta
from .format.pointer import DAMAGED, POINTER, is_current, pointed_to, read_pointer
from .fs.errors import read_errors, retry_stale, storage_errors
from .fs.files import bytes_under, entries_in
from .fs.folder import DataFolder
from .fs.mapping import Stamp
from .maintenance.compactor import Compactor
from .maintenance.garbage import GRACE_SECONDS, GarbageCollector
from .mutation.commit import commit, current_version
from .mutation.draft import Draft
from .mutation.keys import refuse_repeats
from .mutation.planner import Counts, MutationPlanner
from .mutation.rewrite import rewrite
from .mutation.upload import write_generation
from .versions import publishing
from .versions.cache import TableCache
from .versions.generation import Superseded, Version
from .versions.selection import Filter, Selection
from .versions.view import TableView

T = TypeVar("T")

_ATTEMPTS = 8
# Comparing two names takes as long as moving this many bytes.
_SUGGESTION_COST = 256 << 10


class TableStore:
    """Changed pages, indexes that cannot be saved and scratch are reserved in `memory_pool`."""

    def __init__(
        self,
        folder: DataFolder,
        memory_pool: MemoryPool | None = None,
        grace: float = GRACE_SECONDS,
    ) -> None:
        self.folder, self._root = folder, folder.tables
        self._cache = TableCache(folder, memory_pool)
        self._garbage = GarbageCollector(folder, grace)
        self._compactor = Compactor(folder, self._cache, memory_pool, self._after_retiring)
        self._root_stamp: Stamp | None = None
        folder.free_space = partial(self.sweep, grace=0)
        if memory_pool:
            memory_pool.evict = self._cache.evict

    def open(self, name: str, time_slice: TimeSlice | None = None) -> Version:
        """Return the current version. The pointer is read every time, so no worker lags behind."""
        return self._current(name, time_slice or TimeSlice(), self._cache.version)

    def _current(
        self, name: str, time_slice: TimeSlice, open: Callable[[str, str, TimeSlice], T]
    ) -> T:
        for _ in range(_ATTEMPTS):
            current = read_pointer(self._root, checked_name(name, "table"))
            if current is None:
                raise self._absent(name, time_slice)
            with suppress(Superseded):
                return open(name, current, time_slice)
        raise _replaced_meanwhile(name)

    def _absent(self, name: str, time_slice: TimeSlice) -> TensorwireError:
        with read_errors():
            hint = suggestion(name, self._names(time_slice))
        return error("not_found", f"there is no table {name}{hint}")

    def _names(self, time_slice: TimeSlice) -> Iterator[str]:
        for entry in entries_in(self._root):
            time_slice.spend(_SUGGESTION_COST)
            if is_name(entry.name) and (self._root / entry.name / POINTER).exists():
                yield entry.name

    def names(self) -> list[str]:
        with read_errors():
            return retry_stale(lambda: sorted(self._names(TimeSlice())))()

    def usage(self, name: str) -> tuple[int, int]:
        """Return the rows of the longest column, and the bytes of all the table's files."""
        version = self.open(name)
        manifest, rows = version.schema.manifest, version.state.totals.rows
        with read_errors():
            nbytes = bytes_under(publishing.generations_of(self._root / name))
        return rows if manifest.keyed else max(c.rows for c in manifest.columns.values()), nbytes

    def described(self) -> list[dict[str, Any]]:
        tables = []
        for name in self.names():
            try:
                tables.append(self.open(name).described())
            except ServerError as damage:
                tables.append({"name": name, "columns": {}, "error": damage.detail})
            except NotFoundError:  # The table has just been deleted.
                continue
        return tables

    def read(self, ctx: ExecContext, reader: Callable[["Snapshot"], T]) -> T:
        """The reader starts again if a generation is deleted before it has all its columns."""
        for _ in range(_ATTEMPTS - 1):
            snapshot = Snapshot(self, ctx)
            try:
                return reader(snapshot)
            except TensorwireError:
                if not snapshot.is_superseded:
                    raise
        return reader(Snapshot(self, ctx))

    def located(self, locator: Locator, ctx: ExecContext) -> StoredColumn:
        """Open the very version that another process holds, whether or not it is still current."""
        with suppress(Superseded):
            version = self._cache.version(locator.table, locator.folder, ctx.time_slice)
            owner = version.generation.wal.fields.get(locator.field % (1 << ID_BITS))
            fields = {each.id: each for each in (owner, *owner.masks)} if owner else {}
            if field := fields.get(locator.field):
                column = self._cache.unmasked(version, field, ctx, max_patches=locator.patches)
                if column.locator == locator:
                    return column
        detail = f"the request's version of table {locator.table} cannot be opened for its scan"
        raise error("not_ready", f"{detail}; retry")

    def select(
        self,
        name: str,
        columns: Sequence[str] | None,
        ctx: ExecContext,
        where: Filter | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> Selection:
        """`offset` and `limit` count the rows that `where` keeps."""
        ctx.time_slice.require(SchedulingClass.LIGHT)
        for _ in range(_ATTEMPTS):
            view = TableView(self._cache, self.open(name, ctx.time_slice), ctx)
            with suppress(Superseded):
                return Selection(view, columns, ctx, where, offset, limit)
        raise _replaced_meanwhile(name)

    def check(self, name: str, condition: Condition) -> None:
        """Refuse a write that the condition does not allow."""
        checked_name(name, "table")
        if condition != ALWAYS:
            with read_errors():
                condition.check(f"table {name}", current_version(self._root, name))

    def put(
        self,
        name: str,
        contents: Contents,
        choices: Choices,
        condition: Condition,
        ctx: ExecContext,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        self.check(name, condition)
        folder, inherited = self.folder, self._key_of(name) if choices.key is None else None
        with about(f"table {name}"), storage_errors(), folder.staging() as staging:
            path = staging / secrets.token_hex(8)
            manifest = write_generation(folder, path, contents, choices, inherited, ctx, progress)
            if manifest.keyed and manifest.rows:
                with self._cache.staged(name, path, ctx) as open_column:
                    refuse_repeats(ctx, open_column(manifest.keyed.key))
            self._publish(name, path, condition, ctx)
        return manifest.described(name, path.name, manifest.rows, manifest.nbytes)

    def _publish(self, name: str, path: Path, condition: Condition, ctx: ExecContext) -> None:
        folder = self.folder
        publishing.prepare(folder, path)
        ctx.deadline.check()
        folder.retry_if_full(partial((self._root / name).mkdir, parents=True, exist_ok=True))
        with publishing.pointer_lock(folder, name, path.name) as replaced:
            ctx.deadline.check()
            self.check(name, condition)
            publishing.publish(folder, path, self._root / name, replaced)
        (self._after_retiring if replaced else self._garbage.after_write)(name)

    def _key_of(self, name: str) -> KeyMeta | None:
        """A table whose WAL is damaged still passes on its key."""
        with suppress(NotFoundError, ServerError):
            return self.open(name).schema.manifest.keyed
        with suppress(NotFoundError, ServerError):
            return self._current(name, TimeSlice(), self._cache.generation).manifest.keyed
        return None

    def mutate(
        self,
        name: str,
        plan: Callable[[MutationPlanner], Counts],
        condition: Condition,
        ctx: ExecContext,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        """`plan` runs under the table's writer lock, so it sees the version that it changes."""
        lock = partial(publishing.writer_lock, self.folder, checked_name(name, "table"))
        for _ in range(_ATTEMPTS):
            with suppress(Superseded), storage_errors(), lock() as current:
                if current == DAMAGED:
                    read_pointer(self._root, name)  # This raises if the pointer itself is damaged.
                    raise publishing.stale_pointer(name)
                self.check(name, condition)
                if current is None:
                    raise self._absent(name, TimeSlice())
                before = self._cache.version(name, current, TimeSlice())
                draft = Draft(self.folder, TableView(self._cache, before, ctx), ctx, progress)
                with about(f"table {name}"), draft:
                    counts = plan(MutationPlanner(draft))
                    if before.schema.key:
                        described, logged_bytes = commit(self.folder, draft)
                    else:
                        described = rewrite(self.folder, draft)
                break
        else:
            raise _replaced_meanwhile(name)
        del draft  # It pins the columns, whose buffers a compaction can use.
        with suppress(TensorwireError, Superseded):  # The write is made, so it must not be retried.
            if before.schema.key:
                self._compactor.consider(before.generation.latest(ctx.time_slice), logged_bytes)
            elif described["version"] != before.id:
                self._after_retiring(name)
        return described | counts._asdict()

    def delete(self, name: str, condition: Condition) -> None:
        absent = error("not_found", f"there is no table {name}")
        self.check(name, condition)
        if pointed_to(self._root, name) is None:
            raise absent
        with storage_errors(), publishing.pointer_lock(self.folder, name, None) as current:
            self.check(name, condition)
            if current is None:
                raise absent
            publishing.unpublish(self._root / name, current)
        self._after_retiring(name)

    def _after_retiring(self, name: str) -> None:
        self._cache.forget_table(name)
        with suppress(OSError):  # `forget_retired` looks at this time in other processes.
            os.utime(self._root)
        self._garbage.after_write(name)

    def forget_retired(self) -> None:
        """Unmap what any process has retired. If none has, this costs one stat."""
        with suppress(OSError):
            seen, self._root_stamp = self._root_stamp, Stamp.of(self._root)
            if seen != self._root_stamp:
                self._forget_retired()

    def _forget_retired(self) -> None:
        self._cache.forget(cache(lambda name, id: not is_current(self._root / name / id)))

    def sweep(self, grace: float | None = None) -> None:
        """Delete every generation that was retired long enough ago."""
        self._forget_retired()
        self._garbage.sweep_all(grace)

    @property
    def index_bytes(self) -> int:
        return self._cache.indexes.nbytes

    def wait_for_indexes(self) -> None:
        self._cache.indexes.tasks.wait_until_idle()

    def wait_for_compactions(self) -> None:
        self._compactor.tasks.wait_until_idle()

    def close(self) -> None:
        """Stop the background tasks, and wait until they have removed their staged files."""
        self._compactor.tasks.stop()
        self._cache.indexes.tasks.stop()
        self.wait_for_compactions()
        self.wait_for_indexes()
        self._cache.forget(lambda *_: True)


def _replaced_meanwhile(name: str) -> TensorwireError:
    return error("overloaded", f"table {name} was replaced as it was being opened; retry")


class Snapshot:
    """One request's view, in which each table has one version from start to end."""

    def __init__(self, tables: TableStore, ctx: ExecContext) -> None:
        ctx.time_slice.require(SchedulingClass.LIGHT)
        self.is_superseded = False
        self._tables, self._ctx = tables, ctx
        self._versions: dict[str, Version] = {}

    def version(self, table: str) -> Version:
        if table not in self._versions:
            self._versions[table] = self._tables.open(table, self._ctx.time_slice)
        return self._versions[table]

    def column(self, column: ColumnName) -> StoredColumn:
        version = self.version(column.table)
        try:
            return self._tables._cache.column(version, column.name, self._ctx)
        except Superseded:
            self.is_superseded = True
            raise _replaced_meanwhile(column.table) from None
