"""Loads or builds each of a column's indexes once, however many threads and processes ask."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error, label
from tensorwire._core.values import Value

from ...ops.framework.stored import Index, IndexKind
from ...resources.context import ExecContext
from ...resources.machine import usable_memory
from ...resources.memory import MemoryPool, Reservation
from ...resources.tuning import TUNING
from ..fs.errors import SHORT_OF_RESOURCES, read_errors
from ..fs.folder import DataFolder, StagingBusy
from ..fs.mapping import Stamp
from ..tasks import POLL_SECONDS, Task, TaskRun, TaskRunner, background_context
from . import index_file
from .index_file import BuiltIndex, IndexLayout, index_path
from .unsaved import UnsavedIndexes

_MAX_RETRY_SECONDS = 60


class ColumnId(NamedTuple):
    table: str
    generation: str
    name: str
    field: int
    patches: int = 0


class IndexStore:
    """What the indexes of all a store's columns share."""

    def __init__(self, folder: DataFolder, memory_pool: MemoryPool | None) -> None:
        self.folder = folder
        self.memory_pool = memory_pool
        self.tasks = TaskRunner()
        pool = memory_pool or MemoryPool(usable_memory())
        self.unsaved = UnsavedIndexes[tuple[ColumnId, str]](pool)
        self._mapped_bytes: dict[int, int] = {}

    @property
    def nbytes(self) -> int:
        """This counts the indexes that the process has mapped, or holds in memory."""
        return sum(self._mapped_bytes.copy().values()) + self.unsaved.nbytes

    def count_mapped(self, data: Tensor) -> None:
        self._mapped_bytes[id(data)] = data.nbytes
        weakref.finalize(data, self._mapped_bytes.pop, id(data), 0)


@dataclass(slots=True)
class _Slot:
    """One kind of index on one column, with one capacity."""

    kind: IndexKind
    name: str
    path: Path
    layout: IndexLayout
    mapped: BuiltIndex | None = None
    retry_seconds: float = 0
    retry_at: float = 0


@dataclass(eq=False)
class ColumnIndexes:
    """A column's value, and the indexes that are built from it and saved beside `file`."""

    id: ColumnId
    value: Value
    file: Path
    origin: str
    is_current: Callable[[], bool]
    store: IndexStore
    _slots: dict[tuple[str, int | None], _Slot] = field(default_factory=dict, init=False)

    def get(self, ctx: ExecContext, kind: IndexKind, capacity: int | None) -> BuiltIndex:
        slot = self._slot(kind, capacity)
        return self._ready(slot) or self.store.tasks.result(self._task(slot), ctx.time_slice)

    def get_if_ready(self, kind: IndexKind, capacity: int | None) -> BuiltIndex | None:
        """If the index is not ready, this starts its build in the background."""
        slot, tasks = self._slot(kind, capacity), self.store.tasks
        ready = self._ready(slot)
        if ready is None and monotonic() >= slot.retry_at and (self.id, slot.name) not in tasks:
            tasks.start(self._task(slot))
        return ready

    def of_version(self, value: Value, patches: int) -> "ColumnIndexes":
        """Return the indexes of a later version alone, which are not worth saving."""
        id = self.id._replace(patches=patches)
        return ColumnIndexes(id, value, self.file, self.origin, self.is_current, self.store)

    def _slot(self, kind: IndexKind, capacity: int | None) -> _Slot:
        if (key := (kind.name, capacity)) not in self._slots:
            path = index_path(self.file, *key)
            layout = IndexLayout(kind.layout(self.value, capacity), self.origin, path.name)
            self._slots.setdefault(key, _Slot(kind, path.name, path, layout))
        return self._slots[key]

    def _ready(self, slot: _Slot) -> BuiltIndex | None:
        if mapped := slot.mapped:
            try:
                if mapped.source is None or mapped.source.is_unchanged(Stamp.of(slot.path)):
                    return mapped
            except OSError:  # If the file went with its generation, the last requests still use it.
                if not self.is_current():
                    return mapped
            slot.mapped = None
        data = self.store.unsaved.get((self.id, slot.name))
        return None if data is None else slot.layout.over(data)

    def _task(self, slot: _Slot) -> Task[BuiltIndex]:
        title = f"indexing column {label(self.id.name)} of table {self.id.table}"
        run = partial(self._obtain, slot)
        return Task((self.id, slot.name), title, run, self.value.nbytes, self.is_current)

    def _obtain(self, slot: _Slot, run: TaskRun) -> BuiltIndex:
        if ready := self._ready(slot):  # Another task ended as this one was queued.
            return ready
        fill = partial(self._fill, slot, run)
        try:
            with read_errors():
                saved = None if self.id.patches else self._load_or_save(slot, fill, run)
            if saved is None:
                key = self.id, slot.name
                return self.store.unsaved.build(key, slot.layout, fill, run.is_awaited)
        except MemoryError:
            raise error("limit_exceeded", "its index does not fit in memory") from None
        finally:  # An index that fails, or that requests evict, must not be built in a loop.
            seconds = 2 * slot.retry_seconds or TUNING.index_retry_seconds
            slot.retry_seconds = min(seconds, _MAX_RETRY_SECONDS)
            slot.retry_at = monotonic() + slot.retry_seconds
        self.store.count_mapped(saved.data)
        slot.mapped, slot.retry_seconds, slot.retry_at = saved, 0, 0
        return saved

    def _load_or_save(
        self, slot: _Slot, fill: Callable[[Index], None], run: TaskRun
    ) -> BuiltIndex | None:
        """Return None if the data folder is read-only or full."""
        folder, load = self.store.folder, partial(index_file.load, slot.path, slot.layout, run)
        if found := load():
            return found
        while True:
            try:
                with folder.staging(f"{self.id.generation}.{slot.name}") as staging:
                    return load() or index_file.save(
                        folder, staging / "index", slot.path, slot.layout, fill, run
                    )
            except StagingBusy:  # Another process is building the index.
                sleep(POLL_SECONDS)
                run.check()
            except OSError as cause:
                if cause.errno in SHORT_OF_RESOURCES:
                    raise
                return None

    def _fill(self, slot: _Slot, run: TaskRun, arrays: Index) -> None:
        pool = self.store.memory_pool
        with ExitStack() as stack:
            scratch = stack.enter_context(closing(Reservation(pool))) if pool else None
            slot.kind.fill(background_context(run, scratch), self.value, arrays)
