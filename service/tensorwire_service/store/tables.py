"""Tables by name: version folders, and a pointer to the current one that is swapped atomically."""

import os
import random
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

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
from tensorwire._core.ragged import Ragged
from tensorwire._core.upload.choosing import Choices
from tensorwire._core.values import ColumnName, Value

from ..formats.contents import Contents
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from ..resources.memory import MemoryPool
from ..resources.time_slice import SchedulingClass, TimeSlice
from ..search.params import Locator
from .conditions import ALWAYS, Condition
from .format.manifest import KeyMeta
from .format.pointer import DAMAGED, POINTER, pointed_to, read_pointer
from .fs.errors import read_errors, retry_stale, storage_errors
from .fs.files import entries_in
from .fs.folder import DataFolder
from .fs.mapping import Stamp
from .indexes.building import Indexes
from .maintenance import garbage
from .maintenance.compactor import Compactor
from .maintenance.garbage import GRACE_SECONDS
from .mutation.commit import commit, current_version
from .mutation.planner import Mutation, MutationPlanner, refuse_repeats
from .mutation.upload import write_version
from .tasks import TaskRunner
from .versions import publishing
from .versions.cache import TableCache
from .versions.generation import Superseded, Version, is_current
from .versions.publishing import pointer_lock, stale_pointer, writer_lock

T = TypeVar("T")

# Each write sweeps its own table and this many others in turn. `Embedded` has no other sweep.
_OTHERS_SWEPT = 4
_ATTEMPTS = 8
# Comparing two names takes as long as moving this many bytes.
_SUGGESTION_COST = 256 << 10


class Download(NamedTuple):
    version: str
    values: dict[str, Value]


class TableStore:
    """Changed pages, indexes that cannot be saved and scratch are reserved in `memory_pool`."""

    def __init__(
        self,
        folder: DataFolder,
        memory_pool: MemoryPool | None = None,
        grace: float = GRACE_SECONDS,
    ) -> None:
        self.grace = grace
        self._folder = folder
        self._root = folder.tables
        self._jobs = TaskRunner()
        self._indexes = Indexes(folder, self._jobs, memory_pool)
        self._open = TableCache(self._root, self._indexes)
        retired = partial(self._after_write, has_retired=True)
        self._compactor = Compactor(folder, self._open, retired)
        self._unswept: list[str] = []
        self._seen: Stamp | None = None
        folder.free_space = partial(self.sweep, grace=0)
        if memory_pool:
            memory_pool.evict = self._open.evict

    def open(self, name: str, time_slice: TimeSlice | None = None) -> Version:
        """The current version. The pointer is read every time, so no worker lags behind."""
        return self._version(name, time_slice or TimeSlice(), self._open.version)

    def _version(
        self, name: str, time_slice: TimeSlice, open: Callable[[str, str, TimeSlice], Version]
    ) -> Version:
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

    def read(self, ctx: ExecContext, reader: Callable[["Snapshot"], T]) -> T:
        """Starts again if a version is deleted before the reader has all its columns."""
        for _ in range(_ATTEMPTS - 1):
            snapshot = Snapshot(self, ctx)
            try:
                return reader(snapshot)
            except TensorwireError:
                if not snapshot.is_superseded:
                    raise
        return reader(Snapshot(self, ctx))

    def located(self, locator: Locator, ctx: ExecContext) -> StoredColumn:
        """The very version that another process holds, whether or not it is still current."""
        with suppress(Superseded):
            version = self._open.version(locator.table, locator.folder, ctx.time_slice)
            column = self._open.column(version, locator.column, ctx, patches=locator.patches)
            if column.locator == locator:
                return column
        detail = f"the request's version of table {locator.table} cannot be opened for its scan"
        raise error("not_ready", f"{detail}; retry")

    def download(
        self, name: str, columns: Sequence[str] | None, ctx: ExecContext, limit: int | None = None
    ) -> Download:
        """With a limit, only that many of the first rows."""

        def reader(snapshot: Snapshot) -> Download:
            version = snapshot.version(name)
            names = columns or version.manifest.columns
            opened = {each: snapshot._column(version, each, is_download=True) for each in names}
            values = {each: _first_rows(column.value, limit) for each, column in opened.items()}
            return Download(version.id, values)

        return self.read(ctx, reader)

    def _names(self, time_slice: TimeSlice) -> Iterator[str]:
        for entry in entries_in(self._root):
            time_slice.spend(_SUGGESTION_COST)
            if is_name(entry.name) and (self._root / entry.name / POINTER).exists():
                yield entry.name

    def described(self) -> list[dict[str, Any]]:
        with read_errors():
            names = retry_stale(lambda: sorted(self._names(TimeSlice())))()
        tables = []
        for name in names:
            try:
                tables.append(self.open(name).described())
            except ServerError as damage:
                tables.append({"name": name, "columns": {}, "error": damage.detail})
            except NotFoundError:  # It has just been deleted.
                continue
        return tables

    def check(self, name: str, condition: Condition) -> None:
        """Refuses a write that the condition does not allow."""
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
        folder, kept = self._folder, self._key_of(name) if choices.key is None else None
        with about(f"table {name}"), storage_errors(), folder.staging() as staging:
            path = staging / secrets.token_hex(8)
            manifest = write_version(folder, path, contents, choices, kept, ctx, progress)
            if manifest.keyed:
                with self._open.staged(name, path, ctx) as open_column:
                    refuse_repeats(ctx, open_column(manifest.keyed.key))
            publishing.prepare(folder, path)
            ctx.deadline.check()
            folder.retry_if_full(partial((self._root / name).mkdir, parents=True, exist_ok=True))
            with pointer_lock(folder, name, path.name) as replaced:
                ctx.deadline.check()
                self.check(name, condition)
                publishing.publish(folder, path, self._root / name, replaced)
        self._after_write(name, has_retired=replaced is not None)
        return manifest.described(name, path.name)

    def _key_of(self, name: str) -> KeyMeta | None:
        try:
            return self._version(name, TimeSlice(), self._open.as_written).manifest.keyed
        except (NotFoundError, ServerError):
            return None

    def upsert(
        self, name: str, contents: Contents, condition: Condition, ctx: ExecContext
    ) -> dict[str, Any]:
        return self._change(name, lambda table: table.upsert(contents), condition, ctx)

    def delete_rows(
        self, name: str, contents: Contents, condition: Condition, ctx: ExecContext
    ) -> dict[str, Any]:
        return self._change(name, lambda table: table.delete(contents), condition, ctx)

    def _change(
        self,
        name: str,
        plan: Callable[[MutationPlanner], Mutation],
        condition: Condition,
        ctx: ExecContext,
    ) -> dict[str, Any]:
        checked_name(name, "table")
        for _ in range(_ATTEMPTS):
            with suppress(Superseded), storage_errors(), writer_lock(self._folder, name) as current:
                if current == DAMAGED:
                    read_pointer(self._root, name)  # This raises if it is the pointer's own fault.
                    raise stale_pointer(name)
                self.check(name, condition)
                if current is None:
                    raise self._absent(name, TimeSlice())
                before = self._open.version(name, current, TimeSlice())
                open_column = partial(self._open.column, before, ctx=ctx)
                with about(f"table {name}"):
                    totals, counts, written = commit(self._folder, before, plan, open_column, ctx)
                break
        else:
            raise _replaced_meanwhile(name)
        with suppress(TensorwireError, Superseded):  # It is done, so nothing may ask for a retry.
            self._compactor.consider(before.latest(ctx.time_slice), written)
        return before.manifest.described(name, *totals) | counts

    def delete(self, name: str, condition: Condition) -> None:
        absent = error("not_found", f"there is no table {name}")
        self.check(name, condition)
        if pointed_to(self._root, name) is None:
            raise absent
        with storage_errors(), pointer_lock(self._folder, name, None) as current:
            self.check(name, condition)
            if current is None:
                raise absent
            publishing.unpublish(self._root / name, current)
        self._after_write(name, has_retired=True)

    def _after_write(self, name: str, has_retired: bool) -> None:
        if has_retired:
            self._open.forget_table(name)
            with suppress(OSError):  # This is what `forget_retired` looks at in other processes.
                os.utime(self._root)
        with suppress(OSError, IndexError):  # Another thread may take the last name.
            self._sweep(name, self.grace)
            if not self._unswept:
                names = os.listdir(self._root)  # noqa: PTH208
                # A short program makes one write, and must not always sweep the same few.
                first = random.SystemRandom().randrange(len(names) + 1)
                self._unswept = names[first:] + names[:first]
            for _ in range(_OTHERS_SWEPT):
                self._sweep(self._unswept.pop(), self.grace)

    def forget_retired(self) -> None:
        """Unmap what any process has retired. If none has, this costs one stat."""
        with suppress(OSError):
            seen, self._seen = self._seen, Stamp.of(self._root)
            if seen != self._seen:
                self._forget_retired()

    def _forget_retired(self) -> None:
        self._open.forget(cache(lambda name, id: not is_current(self._root / name / id)))

    def sweep(self, grace: float | None = None) -> None:
        """Delete the versions of all tables that were retired long enough ago."""
        self._forget_retired()
        with suppress(OSError):  # A read-only data folder still serves.
            for name in [entry.name for entry in entries_in(self._root)]:
                self._sweep(name, self.grace if grace is None else grace)

    def _sweep(self, name: str, grace: float) -> None:
        table = self._root / name
        with suppress(OSError, TensorwireError):
            if is_name(name) and garbage.find_garbage(table, grace):
                with self._folder.lock():
                    garbage.delete_garbage(table, grace)

    @property
    def index_bytes(self) -> int:
        """Of the indexes that this process has mapped, or holds in memory."""
        return self._indexes.nbytes

    def wait_for_indexes(self) -> None:
        """Block until each build that has been asked for has ended."""
        self._jobs.wait_until_idle()

    def wait_for_compactions(self) -> None:
        self._compactor.wait()

    def close(self) -> None:
        """Stop the builds and compactions, and wait until they have tidied up."""
        self._compactor.stop()
        self._jobs.close()
        self._compactor.wait()
        self._open.forget(lambda *_: True)


def _first_rows(value: Value, count: int | None) -> Value:
    if count is None or not value.ndim or count >= len(value):
        return value
    if isinstance(value, Ragged):
        return Ragged._trusted(value.values[: value.offsets[count]], value.offsets[: count + 1])
    return value[:count]


def _replaced_meanwhile(name: str) -> TensorwireError:
    return error("overloaded", f"table {name} was replaced as it was being opened; retry")


class Snapshot:
    """One request's view, in which each table has one version from start to end."""

    def __init__(self, tables: TableStore, ctx: ExecContext) -> None:
        ctx.time_slice.require(SchedulingClass.LIGHT)
        self.is_superseded = False
        self._tables = tables
        self._ctx = ctx
        self._versions: dict[str, Version] = {}

    def version(self, table: str) -> Version:
        if table not in self._versions:
            self._versions[table] = self._tables.open(table, self._ctx.time_slice)
        return self._versions[table]

    def column(self, column: ColumnName) -> StoredColumn:
        return self._column(self.version(column.table), column.name, is_download=False)

    def _column(self, version: Version, name: str | None, is_download: bool) -> StoredColumn:
        try:
            return self._tables._open.column(version, name, self._ctx, is_download)
        except Superseded:
            self.is_superseded = True
            raise _replaced_meanwhile(version.table) from None
