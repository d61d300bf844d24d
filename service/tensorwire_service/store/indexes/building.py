"""A column's indexes: found, checked or built once, however many threads and processes ask."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error, label
from tensorwire._core.values import Value

from ...kernels.backend import Lineage
from ...kernels.layout import NO_ROWS
from ...ops.framework.stored import Index, IndexKind
from ...resources.context import ExecContext
from ...resources.limits import Limits
from ...resources.machine import usable_memory
from ...resources.memory import MemoryPool, Reservation
from ...resources.pool import Pool
from ...resources.tuning import TUNING
from ...search.params import Locator
from ..format.manifest import INDEX_SUFFIX
from ..fs.errors import SHORT_OF_RESOURCES, read_errors
from ..fs.folder import DataFolder, StagingBusy
from ..fs.mapping import SourceFile, Stamp
from ..tasks import Task, TaskRun, TaskRunner
from . import index_file
from .index_file import IndexLayout, MappedIndex
from .unsaved import IndexMemory

_LONGEST_PAUSE_SECONDS = 60
_POLL_SECONDS = 0.02
# A build keeps to its own thread, and so leaves the others to the requests.
ONE_THREAD = Pool(1)


class ColumnId(NamedTuple):
    table: str
    # The name of its folder.
    version: str
    name: str
    # How often it has been changed since, in a keyed table.
    patches: int = 0


class Indexes:
    """What the open columns of one store share."""

    def __init__(
        self, folder: DataFolder, jobs: TaskRunner, memory_pool: MemoryPool | None
    ) -> None:
        self.folder = folder
        self.jobs = jobs
        self.memory_pool = memory_pool
        self.memory = IndexMemory[tuple[ColumnId, str]](memory_pool or MemoryPool(usable_memory()))
        self._mapped_bytes: dict[int, int] = {}

    @property
    def nbytes(self) -> int:
        """Of the indexes that this process has mapped, or holds in memory."""
        return sum(self._mapped_bytes.copy().values()) + self.memory.nbytes

    def count(self, index: MappedIndex) -> None:
        self._mapped_bytes[id(index.data)] = index.data.nbytes
        weakref.finalize(index.data, self._mapped_bytes.pop, id(index.data), 0)


class StoredIndex(NamedTuple):
    arrays: Index
    data: Tensor
    layout: IndexLayout
    # None if it is held in memory, or its file could not be given its name.
    source: SourceFile | None


def _stored(data: Tensor, layout: IndexLayout, source: SourceFile | None = None) -> StoredIndex:
    return StoredIndex(layout.view(data), data, layout, source)


@dataclass(slots=True)
class _State:
    """Of one kind of index on one column."""

    path: Path
    layout: IndexLayout
    mapped: StoredIndex | None = None
    pause: float = 0
    next_try: float = 0


class OpenColumn:
    """A `StoredColumn`."""

    def __init__(
        self,
        id: ColumnId,
        value: Value,
        file: Path,
        stamps: list[Stamp],
        is_current: Callable[[], bool],
        indexes: Indexes,
    ) -> None:
        self.id = id
        self.value = value
        self.subject = id.table, id.name
        self.stamps = stamps
        self._file = file
        self._is_current = is_current
        self._shared = indexes
        self._states: dict[str, _State] = {}

    @cached_property
    def locator(self) -> Locator:
        return Locator(*self.id[:3], len(self.value) if self.value.ndim else 0)

    @property
    def lineage(self) -> Lineage:
        return Lineage(self, 0, lambda *_: NO_ROWS)

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        return self.stored_index(ctx, kind).arrays

    def index_if_ready(self, ctx: ExecContext, kind: IndexKind) -> Index | None:
        ready = self.stored_index_if_ready(ctx, kind)
        return ready.arrays if ready else None

    def stored_index(self, ctx: ExecContext, kind: IndexKind) -> StoredIndex:
        ready = self._ready(kind)
        return (
            self._shared.jobs.result(self._task(kind), ctx.time_slice) if ready is None else ready
        )

    def stored_index_if_ready(self, ctx: ExecContext, kind: IndexKind) -> StoredIndex | None:
        ready, jobs = self._ready(kind), self._shared.jobs
        is_due = ready is None and monotonic() >= self._state(kind).next_try
        if is_due and (self.id, kind.name) not in jobs:
            jobs.start(self._task(kind))
        return ready

    def changed(self, value: Value, patches: int) -> "OpenColumn":
        """A later version of it, whose indexes are not worth saving."""
        id = self.id._replace(patches=patches)
        return OpenColumn(id, value, self._file, self.stamps, self._is_current, self._shared)

    def _state(self, kind: IndexKind) -> _State:
        if kind.name not in self._states:
            path = self._file.with_suffix(f".{kind.name}{INDEX_SUFFIX}")
            layout = IndexLayout(kind.layout(self.value), f"{self.id.version}/{path.name}")
            self._states.setdefault(kind.name, _State(path, layout))
        return self._states[kind.name]

    def _ready(self, kind: IndexKind) -> StoredIndex | None:
        state = self._state(kind)
        if mapped := state.mapped:
            if mapped.source is None or self._is_intact(*mapped.source):
                return mapped
            state.mapped = None
        data = self._shared.memory.get((self.id, kind.name))
        return None if data is None else _stored(data, state.layout)

    def _is_intact(self, path: Path, stamp: Stamp) -> bool:
        try:
            return Stamp.of(path) == stamp
        except OSError:  # If it went with its version, the mapping serves the last requests.
            return not self._is_current()

    def _task(self, kind: IndexKind) -> Task[StoredIndex]:
        title = f"indexing column {label(self.id.name)} of table {self.id.table}"
        run = partial(self._obtain, kind)
        return Task((self.id, kind.name), title, self.value.nbytes, run, self._is_current)

    def _obtain(self, kind: IndexKind, job: TaskRun) -> StoredIndex:
        state = self._state(kind)
        if (ready := self._ready(kind)) is not None:  # Another job ended as this one was made.
            return ready
        try:
            with read_errors():
                saved = None if self.id.patches else self._load_or_save(kind, job)
            if saved is None:
                return self._hold_in_memory(kind, job)
        except MemoryError:
            raise error("limit_exceeded", "its index does not fit in memory") from None
        finally:  # If it failed, or gives way to requests, it must not be built in a loop.
            state.pause = min(2 * state.pause or TUNING.index_retry_seconds, _LONGEST_PAUSE_SECONDS)
            state.next_try = monotonic() + state.pause
        self._shared.count(saved)
        source = SourceFile(state.path, saved.stamp) if saved.stamp else None
        mapped = state.mapped = _stored(saved.data, state.layout, source)
        state.pause = state.next_try = 0
        return mapped

    def _load_or_save(self, kind: IndexKind, job: TaskRun) -> MappedIndex | None:
        """None if the data folder is read-only or full."""
        state, folder = self._state(kind), self._shared.folder
        path, layout, fill = state.path, state.layout, partial(self._fill, kind, job)
        if found := index_file.load(path, layout, job):
            return found
        while True:
            try:
                with folder.staging(f"{self.id.version}.{path.name}") as staging:
                    found = index_file.load(path, layout, job)
                    return found or index_file.save(
                        folder, staging / "index", path, layout, fill, job
                    )
            except StagingBusy:  # Another process is building it.
                sleep(_POLL_SECONDS)
                job.check()
            except OSError as cause:
                if cause.errno in SHORT_OF_RESOURCES:
                    raise
                return None

    def _hold_in_memory(self, kind: IndexKind, job: TaskRun) -> StoredIndex:
        layout = self._state(kind).layout
        data = self._shared.memory.build(
            (self.id, kind.name),
            layout.nbytes,
            job.is_awaited,
            lambda data: self._fill(kind, job, layout.view(data)),
        )
        return _stored(data, layout)

    def _fill(self, kind: IndexKind, job: TaskRun, arrays: Index) -> None:
        memory_pool = self._shared.memory_pool
        scratch = Reservation(memory_pool) if memory_pool else None
        try:
            kind.fill(ExecContext(ONE_THREAD, Limits(), scratch, deadline=job), self.value, arrays)
        finally:
            if scratch:
                scratch.close()
