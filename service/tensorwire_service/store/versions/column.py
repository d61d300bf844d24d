"""A stored column at each of its versions: its files, with some of its patches replayed."""

from contextlib import suppress
from functools import cached_property, partial
from weakref import WeakValueDictionary

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import InvalidRequestError
from tensorwire._core.nulls import Datum
from tensorwire._core.ragged import Ragged
from tensorwire._core.rows import NULL_TYPE, is_null_type
from tensorwire._core.values import Value, map_entries

from ...kernels.backend import Lineage
from ...ops.framework.stored import Index, IndexKind
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ...search.params import Locator
from ..format.rows import Parts, has_values
from ..format.schema import Field
from ..fs.mapping import SourceFile, Stamp
from ..indexes.building import ColumnIndexes
from ..indexes.index_file import BuiltIndex
from ..indexes.updating import ROW_COST, IndexUpdater, capacity_for
from ..locks import ProcessLock
from ..memory.buffers import Buffer, BufferSet
from .generation import Generation
from .replay import ColumnCopy

# Each run of patches may move all of a ragged column, so its runs take up to this share of memory.
_RAGGED_RUN_SHARE = 1 / 64
# Merging a ragged column's patches takes this many times their bytes.
_MERGING_GROWTH = 8


class ColumnHistory:
    """One column of a generation. Versions that do not differ in it share a `ColumnVersion`."""

    def __init__(
        self, generation: Generation, field: Field, base: ColumnIndexes, stamps: list[Stamp]
    ) -> None:
        self.field, self.base = field, base
        self.log = generation.wal.log_of(field.id)
        self.is_mutable = generation.manifest.keyed is not None
        self.updater = IndexUpdater(base.value, generation.account)
        # The versions that are in use are kept by their number of patches.
        self.versions: WeakValueDictionary[int, ColumnVersion] = WeakValueDictionary()
        self.most_patches = 0
        paths = (generation.path / array.file for array in field.arrays)
        self._sources = [*map(SourceFile, paths, stamps)]
        self._account = generation.account
        self._buffers = BufferSet[ColumnCopy]()
        self._lock = ProcessLock()

    def is_of(self, stamps: list[Stamp]) -> bool:
        sources = self._sources
        return len(stamps) == len(sources) and all(map(SourceFile.is_unchanged, sources, stamps))

    def drop_idle_buffers(self) -> None:
        self._buffers.drop_idle()
        self.updater.drop_idle_buffers()

    def new_copy(self) -> ColumnCopy:
        return ColumnCopy(self.base.value, self._sources, self._account)

    def after(self, patches: int, ctx: ExecContext) -> "ColumnVersion":
        nearest = self._buffers.nearest_idle(patches, may_be_later=False)
        start = nearest.patches if nearest else min(self.most_patches, patches)
        # The request pays even if it only waits for another thread's replay.
        ctx.time_slice.spend(self._cost(start, patches))
        with self._lock:
            if (version := self.versions.get(patches)) is None:
                value = self._replay(patches, start, ctx) if patches else self.base.value
                version = self.versions[patches] = ColumnVersion(self, value, patches)
                self.most_patches = max(self.most_patches, patches)
            return version

    def _cost(self, start: int, stop: int) -> int:
        moved = self.base.value.nbytes if isinstance(self.base.value, Ragged) else 0
        return self.log.cost(start, stop, ROW_COST) + moved * (start < stop)

    def _replay(self, patches: int, paid_from: int, ctx: ExecContext) -> Value:
        base, buffer = self.base.value, self._buffers.nearest_idle(patches, may_be_later=False)
        start = buffer.patches if buffer else 0
        ctx.time_slice.spend(self._cost(start, paid_from))
        max_bytes: float = TUNING.replay_bytes
        if isinstance(base, Ragged):
            max_bytes = max(max_bytes, self._account.memory.capacity * _RAGGED_RUN_SHARE)
            if (
                run_bytes := min(max_bytes, self.log.cost(start, patches, 0))
            ) > TUNING.replay_bytes:
                ctx.budget.borrow(int(_MERGING_GROWTH * run_bytes))
        buffer = buffer or Buffer(self.new_copy(), 0, len(base))
        self._buffers.remove(buffer)
        for stop, patch, touched in self.log.merged(self.field, start, patches, max_bytes):
            buffer.contents.apply(patch)
            self.updater.note_replayed(stop, touched)
            buffer.patches, buffer.rows = stop, patch.rows
        return buffer.contents.value(self._buffers.add_pinned(buffer))


class ColumnVersion:
    """The store's `StoredColumn`. Its value and indexes never change while anything views them."""

    def __init__(self, history: ColumnHistory, value: Value, patches: int) -> None:
        self.history, self.value, self.patches = history, value, patches
        (table, generation, name, id, _), base = history.base.id, history.base.value
        checksum = history.log.locations[patches - 1].crc if patches else 0
        self.subject = table, name
        first_rows = len(base) if base.ndim else 0
        self.locator = Locator(table, generation, name, first_rows, patches, checksum, id)
        self._masks: tuple[ColumnVersion | None, ...] = ()

    def attach(self, masks: "tuple[ColumnVersion | None, ...]") -> None:
        """A mask changes only along with its column, so these too belong to this version."""
        if masks != self._masks:
            self._masks = masks
            vars(self).pop("datum", None)

    @property
    def null_mask(self) -> "ColumnVersion | None":
        return self._masks[0] if self._masks else None

    @property
    def parts(self) -> Parts:
        parts = Parts(self.value, *(mask.value if mask else None for mask in self._masks))
        # In format 2, a column that has been given its first values may still have the mark.
        if self.history.field.is_untyped and not has_values(parts.datum):
            return parts._replace(value=map_entries(self.value, _as_null_type))
        return parts

    @property
    def is_untyped(self) -> bool:
        return self.history.field.is_untyped and is_null_type(self.datum.dtype)

    @cached_property
    def datum(self) -> Datum:
        return self.parts.datum

    @property
    def lineage(self) -> Lineage:
        changed_since = partial(self.history.updater.changed_rows, self.value, self.patches)
        return Lineage(self.history, self.patches, changed_since)

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        base = self.history.base
        if self.history.is_mutable and (capacity := capacity_for(kind, base.value, self.value)):
            # The build may refuse an entry that only the column's files have, and not this version.
            with suppress(InvalidRequestError):
                return self._updated(ctx, kind, base.get(ctx, kind, capacity))
        return self._own_indexes.get(ctx, kind, None).arrays

    def index_if_ready(self, ctx: ExecContext, kind: IndexKind) -> Index | None:
        base, capacity = self.history.base, None
        if self.history.is_mutable and not (capacity := capacity_for(kind, base.value, self.value)):
            return None  # An index of one version alone is not worth building in the background.
        built = base.get_if_ready(kind, capacity)
        return self._updated(ctx, kind, built) if built else None

    def _updated(self, ctx: ExecContext, kind: IndexKind, built: BuiltIndex) -> Index:
        if not self.patches:
            return built.arrays
        return self.history.updater.updated(ctx, kind, built, self.value, self.patches)

    @cached_property
    def _own_indexes(self) -> ColumnIndexes:
        base = self.history.base
        return base.of_version(self.value, self.patches) if self.patches else base


def _as_null_type(nulls: Tensor) -> Tensor:
    return nulls.view(NULL_TYPE) if nulls.size else np.empty(nulls.shape, NULL_TYPE)
