"""The generations and columns that a process keeps open. It keeps only those that it used last."""

import errno
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

from cachetools import LRUCache

from tensorwire._core.errors import ServerError, label

from ...resources.context import ExecContext
from ...resources.deadline import Deadline
from ...resources.machine import usable_memory
from ...resources.memory import MemoryPool
from ...resources.time_slice import TimeSlice
from ...resources.tuning import TUNING
from ..format.pointer import is_current
from ..format.reader import bytes_to_check, read_column
from ..format.rows import blank_mask
from ..format.schema import Field
from ..fs.errors import READ_FAILURES
from ..fs.folder import DataFolder
from ..fs.mapping import Stamp, is_short_of_mappings
from ..indexes.building import ColumnId, ColumnIndexes, IndexStore
from ..locks import STATE_LOCK
from ..memory.accounting import PrivateMemory
from ..tasks import Task
from .column import ColumnHistory, ColumnVersion
from .generation import Generation, Superseded, Version

# The manifests that are kept may have this share of the memory, by their size on disk.
_MANIFEST_SHARE = 1 / 128
# A request checks this many bytes itself, in under a millisecond. A background task checks more.
CHECKED_IN_PLACE = 1 << 20
# Opening a column's files costs the first, and each byte of a CRC the second.
_OPEN_COST, _CHECK_COST = 512 << 10, 4


class TableCache:
    def __init__(self, folder: DataFolder, memory_pool: MemoryPool | None) -> None:
        self._tables = folder.tables
        self.indexes = IndexStore(folder, memory_pool)
        self._memory = PrivateMemory(folder, memory_pool, self._drop_idle_buffers, self._compact)
        # The compactor sets this. It is told of a generation whose changes take too much memory.
        self.on_pressure: Callable[[Generation], None] = lambda _: None
        capacity = memory_pool.capacity if memory_pool else usable_memory()
        most = max(TUNING.min_manifest_cache_bytes, int(capacity * _MANIFEST_SHARE))
        self._generations: LRUCache[str, Generation] = LRUCache(
            most, lambda generation: min(generation.manifest_bytes, most)
        )
        # The first has the columns that are kept. The second also has those that requests hold.
        self._recent: OrderedDict[ColumnId, ColumnHistory] = OrderedDict()
        self._open: WeakValueDictionary[ColumnId, ColumnHistory] = WeakValueDictionary()
        # A version refers to its history, so the history cannot keep it without making a cycle.
        self._latest: dict[ColumnId, ColumnVersion] = {}

    def version(self, table: str, id: str, time_slice: TimeSlice) -> Version:
        """Return the latest version of the generation with this id."""
        try:
            return self.generation(table, id, time_slice).latest(time_slice)
        except ServerError:  # A backup may have been restored over the WAL that was read.
            self.forget_table(table)
        return self.generation(table, id, time_slice).latest(time_slice)

    def generation(self, table: str, id: str, time_slice: TimeSlice) -> Generation:
        with STATE_LOCK:
            found = self._generations.get(table)
        if found is None or found.id != id:
            if found and time_slice.scheduling_class is None:  # A server does this in its upkeep.
                self.forget(lambda name, other: name == table and other != id)
            opened = Generation(table, self._tables / table / id, time_slice, self._memory)
            with STATE_LOCK:
                if (found := self._generations.get(table)) is None or found.id != id:
                    found = self._generations[table] = opened
        return found

    @contextmanager
    def staged(
        self, table: str, path: Path, ctx: ExecContext
    ) -> Iterator[Callable[[str], ColumnVersion]]:
        """Yield a function that opens the columns of a generation that is not published yet."""
        generation = cache(partial(Generation, table, path, ctx.time_slice, self._memory))

        def open_column(name: str) -> ColumnVersion:
            with suppress(Superseded):
                return self.column(generation().latest(ctx.time_slice), name, ctx)
            raise OSError(errno.EIO, "what was written cannot be read back")

        try:
            yield open_column
        finally:
            self.forget(lambda _, id: id == path.name)

    def column(
        self, version: Version, name: str | None, ctx: ExecContext, is_download: bool = False
    ) -> ColumnVersion:
        """Open a column with its masks. If it is open already, this costs a stat for each file.

        A download would displace the columns that ops use, so its own are kept open only if they
        took long to check or have patches.
        """
        field = version.field(name)
        column = self.unmasked(version, field, ctx, is_download)
        if any(map(version.has, field.masks)):
            opened = partial(self.unmasked, version, ctx=ctx, is_download=is_download)
            column.attach(tuple(opened(m) if version.has(m) else None for m in field.masks))
        return column

    def unmasked(
        self,
        version: Version,
        field: Field,
        ctx: ExecContext,
        is_download: bool = False,
        max_patches: int | None = None,
    ) -> ColumnVersion:
        generation, patches = version.generation, version.state.patches.get(field.id, 0)
        id = ColumnId(generation.table, generation.id, field.name, field.id)
        patches = patches if max_patches is None else min(patches, max_patches)
        try:
            # Reading the mapping of a file that has since been cut short would end the process.
            stamps = [Stamp.of(f"{generation.path}/{array.file}") for array in field.arrays]
        except OSError as cause:
            raise generation.failure(f"column {label(id.name)}", cause) from None
        history, log = self._open.get(id), generation.wal.log_of(field.id)
        if history is None or not history.is_of(stamps) or not (stamps or history.log is log):
            history = self._read(generation, field, id, stamps, ctx, is_download)
        if history.log is not log:  # The WAL has been read anew.
            history = self._history(generation, field, history.base, stamps)
        if patches or not is_download:
            self._keep(history)
        try:
            return history.versions.get(patches) or self._replay(history, patches, ctx)
        except READ_FAILURES as cause:
            raise generation.failure(f"the changes to column {label(id.name)}", cause) from None

    def _read(
        self,
        generation: Generation,
        field: Field,
        id: ColumnId,
        stamps: list[Stamp],
        ctx: ExecContext,
        is_download: bool,
    ) -> ColumnHistory:
        path, column = generation.path, field.files
        is_wanted = partial(is_current, path)
        if column is None:  # A mask with no files starts blank, with the rows of its first patch.
            rows = generation.wal.log_of(field.id).locations[0].sizes.rows
            blank = ColumnIndexes(
                id, blank_mask(rows, field.is_ragged), path, "", is_wanted, self.indexes
            )
            return self._history(generation, field, blank, stamps)
        nbytes, file = bytes_to_check(column, stamps), path / column.values.file

        def read(deadline: Deadline) -> ColumnHistory:
            try:
                value = read_column(path, column, deadline)
            except READ_FAILURES as cause:
                raise generation.failure(f"column {label(id.name)}", cause) from None
            base = ColumnIndexes(id, value, file, column.origin, is_wanted, self.indexes)
            history = self._history(generation, field, base, stamps)
            if nbytes > CHECKED_IN_PLACE:
                self._keep(history)
            return history

        # A download that waited for each of its columns would start again as often.
        if nbytes <= CHECKED_IN_PLACE or is_download:
            ctx.time_slice.spend(_OPEN_COST + _CHECK_COST * nbytes)
            return read(ctx.deadline)
        title = f"checking column {label(id.name)} of table {id.table}"
        task = Task((id, *stamps), title, read, nbytes, is_wanted)
        return self.indexes.tasks.result(task, ctx.time_slice)

    def _history(
        self, generation: Generation, field: Field, base: ColumnIndexes, stamps: list[Stamp]
    ) -> ColumnHistory:
        """Threads that open a column at the same time all get the same history."""
        fresh = ColumnHistory(generation, field, base, stamps)
        with STATE_LOCK:
            found = self._open.get(base.id)
            if found is None or not found.is_of(stamps) or found.log is not fresh.log:
                found = self._open[base.id] = fresh
            return found

    def _replay(self, history: ColumnHistory, patches: int, ctx: ExecContext) -> ColumnVersion:
        if is_short_of_mappings():
            self._drop_idle_buffers(lambda: not is_short_of_mappings())
        id = history.base.id
        if patches >= history.most_patches:
            self._latest.pop(id, None)  # Its buffer can now be reused, unless a request pins it.
        column = history.after(patches, ctx)
        with STATE_LOCK:
            if self._recent.get(id) is history:
                self._latest.setdefault(id, column)
        return column

    def _keep(self, history: ColumnHistory) -> None:
        id = history.base.id
        with STATE_LOCK:
            replaced, self._recent[id] = self._recent.get(id), history
            self._recent.move_to_end(id)
            oldest = next(iter(self._recent)) if len(self._recent) > TUNING.open_columns else None
        del replaced  # Unmapping takes time, so it happens outside the lock.
        if oldest:
            self._drop(oldest)

    def _drop(self, id: ColumnId) -> None:
        with STATE_LOCK:
            history, latest = self._recent.pop(id, None), self._latest.pop(id, None)
        del latest
        if history:  # A request may still hold it.
            history.drop_idle_buffers()

    def _drop_idle_buffers(self, is_enough: Callable[[], bool]) -> None:
        """The buffers of the columns that were used longest ago go first."""
        with STATE_LOCK:
            histories = [each for each in self._recent.values() if each.is_mutable]
        for history in histories:
            if is_enough():
                return
            self._latest.pop(history.base.id, None)
            history.drop_idle_buffers()

    def _compact(self, table: str, id: str) -> None:
        with STATE_LOCK:
            generation = self._generations.get(table)
        if generation and generation.id == id and generation.manifest.keyed:
            self.on_pressure(generation)

    def evict(self, nbytes: int) -> None:
        """Free memory for a request. Buffers go first, since indexes take longer to make again."""
        self.indexes.unsaved.evict(nbytes - self._memory.evict(nbytes))

    def forget(self, is_unwanted: Callable[[str, str], bool]) -> None:
        """Close columns by their table and generation. A mapped file keeps its space on disk."""
        with STATE_LOCK:
            ids = list(self._recent)
        for id in ids:
            if is_unwanted(id.table, id.generation):
                self._drop(id)
        for id, name in self.indexes.unsaved.held():
            if is_unwanted(id.table, id.generation):
                self.indexes.unsaved.drop((id, name))

    def forget_table(self, table: str) -> None:
        with STATE_LOCK:
            self._generations.pop(table, None)
        self.forget(lambda name, _: name == table)
