"""The versions and columns that a process has open, which are only so many."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

from cachetools import LRUCache

from tensorwire._core.errors import ServerError, label

from ...ops.framework.stored import StoredColumn
from ...resources.context import ExecContext
from ...resources.deadline import Deadline
from ...resources.machine import usable_memory
from ...resources.time_slice import TimeSlice
from ...resources.tuning import TUNING
from ..fs.errors import READ_FAILURES
from ..fs.mapping import SourceFile, Stamp, is_short_of_mappings
from ..indexes.building import ColumnId, Indexes, OpenColumn
from ..locks import STATE_LOCK
from ..memory.accounting import PrivateMemory
from ..tasks import Task
from .column import History
from .generation import Superseded, Version, is_current

_MANIFEST_SHARE = 1 / 128
# A request checks this much itself, in under a millisecond. More is a job's work.
CHECKED_IN_PLACE = 1 << 20
# Opening and mapping a column's files takes as long as moving this many bytes.
_OPEN_COST = 512 << 10
# And a byte's share of a CRC, this many.
_CHECK_COST = 4


class TableCache:
    def __init__(self, tables: Path, indexes: Indexes) -> None:
        self._tables = tables
        self._indexes = indexes
        self.memory = PrivateMemory(indexes.folder, indexes.memory_pool, self._compact)
        # Starts a compaction, when a table's changes press on the memory.
        self.compact: Callable[[Version], object] = lambda _: None
        capacity = indexes.memory_pool.capacity if indexes.memory_pool else usable_memory()
        most = max(TUNING.min_manifest_cache_bytes, int(capacity * _MANIFEST_SHARE))
        self._versions: LRUCache[str, Version] = LRUCache(
            most, lambda version: min(version.manifest_bytes, most)
        )
        self._recent: LRUCache[ColumnId, OpenColumn] = LRUCache(TUNING.open_columns)
        self._histories: LRUCache[ColumnId, History] = LRUCache(TUNING.open_columns)
        # Also those that only requests still hold, since a column must be one object.
        self._columns: WeakValueDictionary[ColumnId, OpenColumn] = WeakValueDictionary()

    def _compact(self, table: str, id: str) -> None:
        with STATE_LOCK:
            version = self._versions.get(table)
        if version and version.id == id:
            self.compact(version)

    def evict(self, nbytes: int) -> None:
        """Free memory for a request. Copies go first, since indexes take longer to make again."""
        self._indexes.memory.evict(nbytes - self.memory.evict(nbytes))

    def version(self, table: str, id: str, time_slice: TimeSlice) -> Version:
        """The latest of the folder with this id."""
        with suppress(ServerError):
            return self.as_written(table, id, time_slice).latest(time_slice)
        self.forget_table(table)  # A backup may have been restored over the log that was read.
        return self.as_written(table, id, time_slice).latest(time_slice)

    def as_written(self, table: str, id: str, time_slice: TimeSlice) -> Version:
        """Its log is not read."""
        with STATE_LOCK:
            version = self._versions.get(table)
        if version is None or version.id != id:
            if version and time_slice.scheduling_class is None:  # A server unmaps it in its upkeep.
                self.forget(lambda name, other: name == table and other != id)
            opened = Version(table, self._tables / table / id, time_slice, self.memory)
            with STATE_LOCK:
                if (version := self._versions.get(table)) is None or version.id != id:
                    version = self._versions[table] = opened
        return version

    @contextmanager
    def staged(
        self, table: str, folder: Path, ctx: ExecContext
    ) -> Iterator[Callable[[str], StoredColumn]]:
        """Opens the columns of a folder that is not published yet, to build their indexes in it."""
        as_written = cache(partial(Version, table, folder, ctx.time_slice, self.memory))

        def open_column(name: str) -> StoredColumn:
            try:
                return self.column(as_written().latest(ctx.time_slice), name, ctx)
            except Superseded:
                raise OSError(errno.EIO, "what was written cannot be read back") from None

        try:
            yield open_column
        finally:
            self.forget(lambda _, id: id == folder.name)

    def column(
        self,
        version: Version,
        name: str | None,
        ctx: ExecContext,
        is_download: bool = False,
        patches: int | None = None,
    ) -> StoredColumn:
        """If it is open already, this costs a stat for each of its files.

        A download's columns are kept open only if they took long to check, since they would
        displace those that ops use. With `patches`, it is the column as it was after that many,
        or after all if there are fewer.
        """
        base = self._base(version, name, ctx, is_download)
        log, state, id = version.log, version.state, base.id
        if log is None or state is None:
            return base
        with STATE_LOCK:
            history = replaced = self._histories.get(id)
            if history is None or history.base is not base or history.log is not log:
                paths = (version.folder / a.file for a in version.manifest.columns[id.name].arrays)
                history = self._histories[id] = History(
                    base, [*map(SourceFile, paths, base.stamps)], log, version.account
                )
        del replaced  # Unmapping takes time, so it happens outside the lock.
        if is_short_of_mappings():
            self.memory.drop_idle_copies(lambda: not is_short_of_mappings())
        try:
            latest = state.patches[log.numbers[id.name]]
            return history.after(latest if patches is None else min(patches, latest), ctx)
        except READ_FAILURES as cause:
            raise version.failure(f"the changes to column {label(id.name)}", cause) from None

    def _base(
        self, version: Version, name: str | None, ctx: ExecContext, is_download: bool
    ) -> OpenColumn:
        id = ColumnId(version.table, version.folder.name, version.column_name(name))
        stamps = version.stamps(id.name)
        with STATE_LOCK:
            column = self._columns.get(id)
        if column is None or column.stamps != stamps:
            column = self._open_anew(version, id, stamps, ctx, is_download)
        if not is_download:
            self._keep(column)
        return column

    def _keep(self, column: OpenColumn) -> None:
        with STATE_LOCK:
            is_full = len(self._recent) >= TUNING.open_columns and column.id not in self._recent
            oldest = self._recent.popitem() if is_full else None
            self._recent[column.id] = column
        del oldest  # Unmapping takes time, so it happens outside the lock.

    def _open_anew(
        self,
        version: Version,
        id: ColumnId,
        stamps: list[Stamp],
        ctx: ExecContext,
        is_download: bool,
    ) -> OpenColumn:
        def read(deadline: Deadline) -> OpenColumn:
            value = version.read(id.name, deadline)
            file = version.folder / version.manifest.columns[id.name].values.file
            is_wanted = partial(is_current, version.folder)
            fresh = OpenColumn(id, value, file, stamps, is_wanted, self._indexes)
            with STATE_LOCK:
                column = self._columns.get(id)
                if column is None or column.stamps != stamps:
                    column = self._columns[id] = fresh
            return column

        def read_and_keep(deadline: Deadline) -> OpenColumn:
            self._keep(column := read(deadline))
            return column

        size = version.bytes_to_check(id.name, stamps)
        is_quick = size <= CHECKED_IN_PLACE
        # A download that waited for each of its columns would start again as often.
        if is_quick or is_download:
            ctx.time_slice.spend(_OPEN_COST + _CHECK_COST * size)
            return (read if is_quick else read_and_keep)(ctx.deadline)
        title = f"checking column {label(id.name)} of table {id.table}"
        task = Task((id, *stamps), title, size, read_and_keep, version.is_current)
        return self._indexes.jobs.result(task, ctx.time_slice)

    def forget(self, is_unwanted: Callable[[str, str], bool]) -> None:
        """By table and version. A file that is mapped keeps its space on the disk."""
        with STATE_LOCK:
            kept = [*self._recent, *self._histories]
        for id in kept:
            if is_unwanted(id.table, id.version):
                with STATE_LOCK:
                    column = self._recent.pop(id, None), self._histories.pop(id, None)
                del column
        for id, kind in self._indexes.memory:
            if is_unwanted(id.table, id.version):
                self._indexes.memory.drop((id, kind))

    def forget_table(self, table: str) -> None:
        with STATE_LOCK:
            self._versions.pop(table, None)
        self.forget(lambda name, _: name == table)
