"""A keyed table's column at each of its versions, with indexes that follow its changes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from mmap import PAGESIZE
from pathlib import Path
from time import monotonic
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import InvalidRequestError
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.backend import Lineage
from ...ops.framework.stored import Following, Index, IndexKind
from ...resources.context import ExecContext
from ...resources.limits import Limits
from ...resources.tuning import TUNING
from ...search.params import Locator
from ..format.manifest import INDEX_SUFFIX
from ..fs.errors import read_errors
from ..fs.mapping import SourceFile
from ..indexes.building import ONE_THREAD, OpenColumn, StoredIndex
from ..indexes.index_file import IndexLayout
from ..locks import ProcessLock
from ..memory.accounting import Account
from ..memory.buffers import Buffer, BufferSet, CowArray, Pin
from ..wal.reader import MergedPatch, Wal
from .replay import ColumnCopy

# An index has room for a quarter more. Compaction is due before that is used up.
_SPARE_SHARE = 4
# A changed row may be the first on its page, which then has to be copied.
_ROW_COST = 4 * PAGESIZE
# Each run may move all of a ragged column, so its runs take up to this share of the memory.
_RAGGED_RUN_SHARE = 1 / 64
# Merging a ragged column's patches takes this many times their bytes.
_MERGING_GROWTH = 8


def with_room(kind: IndexKind, following: Following, base: Value, now: Value) -> IndexKind:
    """The index of `base` that can be brought up to `now`. Every process picks the same."""
    size = following.size(base)
    room = size + size // _SPARE_SHARE + TUNING.min_spare_index_entries
    while room < following.size(now):
        room *= 2
    return IndexKind(f"{kind.name}-for-{room}", partial(following.layout, room), following.fill)


def saved_index_names(folder: Path) -> dict[str, set[str]]:
    """The names of the kinds that `with_room` was given, by the stem of their column's files."""
    names: dict[str, set[str]] = {}
    for path in folder.glob(f"*-for-*{INDEX_SUFFIX}"):
        stem, _, roomy = path.stem.partition(".")
        names.setdefault(stem, set()).add(roomy.rpartition("-for-")[0])
    return names


class History:
    """One column's versions. Those that do not differ in it share one `ColumnVersion`."""

    def __init__(
        self, base: OpenColumn, sources: list[SourceFile], log: Wal, account: Account
    ) -> None:
        self.base = base
        self.used_at = monotonic()
        self._account = account
        self.log = log
        self._number = log.numbers[base.id.name]
        self._sources = sources
        self._lock = ProcessLock()
        self._copies = BufferSet[ColumnCopy]()
        self._indexes = FollowingIndexes(base, account)
        self._versions: WeakValueDictionary[int, ColumnVersion] = WeakValueDictionary()
        self._latest: ColumnVersion | None = None
        account.memory.watch(self)

    def drop_idle_copies(self) -> None:
        self._latest = None
        self._copies.drop_idle()
        self._indexes.drop_idle_copies()

    def after(self, patches: int, ctx: ExecContext) -> "ColumnVersion":
        self.used_at = monotonic()
        if found := self._versions.get(patches):
            return found
        nearest = self._copies.nearest(patches, may_be_later=False)
        latest = getattr(self._latest, "patches", 0)
        start = nearest.patches if nearest else min(latest, patches)
        ctx.time_slice.spend(
            self._cost(start, patches)
        )  # Also if it only waits for another thread.
        with self._lock:
            if found := self._versions.get(patches):
                return found
            if patches >= latest:
                self._latest = None  # Its copy is free now, unless a request holds it.
            value = self._replayed(patches, start, ctx) if patches else self.base.value
            checksum = self.log.checksum(self._number, patches)
            locator = self.base.locator._replace(patches=patches, checksum=checksum)
            found = self._versions[patches] = ColumnVersion(value, locator, self._indexes)
            self._latest = self._latest or found
            return found

    def _cost(self, start: int, stop: int) -> int:
        moved = self.base.value.nbytes if isinstance(self.base.value, Ragged) else 0
        return self.log.cost(self._number, start, stop, _ROW_COST) + moved * (start < stop)

    def _replayed(self, patches: int, paid_from: int, ctx: ExecContext) -> Value:
        base, copy = self.base.value, self._copies.nearest(patches, may_be_later=False)
        ctx.time_slice.spend(self._cost(copy.patches if copy else 0, paid_from))
        most: float = TUNING.replay_bytes
        if isinstance(base, Ragged):
            most = max(most, self._account.memory.capacity * _RAGGED_RUN_SHARE)
            pending = self.log.cost(self._number, copy.patches if copy else 0, patches, 0)
            if most > TUNING.replay_bytes < pending:
                ctx.budget.borrow(int(_MERGING_GROWTH * min(most, pending)))
        copy = copy or Buffer(ColumnCopy(base, self._sources, self._account), 0, len(base))
        self._copies.take(copy)
        for run in self.log.runs(self._number, copy.patches, patches, most):
            copy.contents.apply(run.patch)
            self._indexes.note(run)
            copy.patches, copy.rows = run.stop, run.patch.rows
        return copy.contents.value(self._copies.lend(copy))


class _IndexCopy(NamedTuple):
    data: CowArray
    layout: IndexLayout

    @property
    def arrays(self) -> Index:
        return self.layout.view(self.data.array)


class FollowingIndexes:
    """The index of the column's files is built and saved as any other. These are its copies."""

    def __init__(self, base: OpenColumn, account: Account) -> None:
        self.base = base
        self._account = account
        self.lock = ProcessLock()
        # By kind, for as long as the file that they map stays the same.
        self._copies: dict[str, tuple[SourceFile | None, BufferSet[_IndexCopy]]] = {}
        # The rows that each run of patches changed, with the run's start and end. The ends rise.
        self._changes: list[tuple[int, int, Tensor]] = []

    def drop_idle_copies(self) -> None:
        for _, copies in list(self._copies.values()):
            copies.drop_idle()

    def note(self, run: MergedPatch) -> None:
        known = self._changes[-1][1] if self._changes else 0
        if run.stop > known:
            self._changes.append((known, run.stop, run.touched))

    def changed(self, wanted: "ColumnVersion", patches: int, rows: int) -> Tensor:
        """At least the rows in which `wanted` differs from the version after so many patches."""
        low, high = sorted((patches, wanted.patches))
        if low == high:
            return np.empty(0, INT64)
        parts = [np.arange(rows, len(wanted.value))]
        for start, stop, positions in reversed(self._changes):
            if stop <= low:
                break
            if start < high:
                parts.append(positions)
        changed = np.unique(np.concatenate(parts))
        return changed[changed < len(wanted.value)]

    def updated(
        self,
        ctx: ExecContext,
        kind: IndexKind,
        following: Following,
        wanted: "ColumnVersion",
        first: StoredIndex,
    ) -> Index:
        """`first` is the index of the column's files. The caller holds the lock."""
        source = first.source
        if kind.name not in self._copies or self._copies[kind.name][0] != source:
            self._copies[kind.name] = source, BufferSet()
        copies = self._copies[kind.name][1]
        if shared := copies.lent(wanted.patches):
            return _viewed(*shared)
        copy = copies.nearest(wanted.patches, may_be_later=True)
        since = (copy.patches, copy.rows) if copy else (0, len(self.base.value))
        changed = self.changed(wanted, *since)
        ctx.time_slice.spend(_ROW_COST * len(changed))
        with read_errors():
            copy = copy or Buffer(
                _IndexCopy(CowArray(first.data, source, self._account, spare=0), first.layout),
                *since,
            )
        copies.take(copy)
        if copy.patches != wanted.patches:
            if self._account.memory.memory_pool:
                nbytes = _bytes_to_update(first.arrays, following, wanted.value, changed)
                copy.contents.data.for_writing_anywhere(nbytes)
            # Others wait for it, so neither this request's lane nor its end may interrupt it.
            following.update(
                ExecContext(ONE_THREAD, Limits()), wanted.value, copy.contents.arrays, changed
            )
        copy.patches, copy.rows = wanted.patches, len(wanted.value)
        return _viewed(copy, copies.lend(copy))


def _bytes_to_update(index: Index, following: Following, value: Value, changed: Tensor) -> int:
    """About the most of an index's pages that an update of these rows writes to."""
    if isinstance(value, Ragged):  # All its entries may have moved.
        return sum(array.nbytes + PAGESIZE for array in index.values())
    nbytes, rows = 0, max(len(value), 1)
    for array in filter(len, index.values()):
        if array.ndim == 1:  # Each of a row's entries may go to a page of its own.
            places = len(changed) * -(-following.size(value) // rows)
        else:  # Its items are blocks of rows.
            places = len(np.unique(changed // -(-rows // len(array))))
        nbytes += min(array.nbytes + PAGESIZE, places * (array[:1].nbytes + PAGESIZE))
    return nbytes


def _viewed(copy: Buffer[_IndexCopy], lease: Pin) -> Index:
    return {name: lease.view(array) for name, array in copy.contents.arrays.items()}


class ColumnVersion:
    """A `StoredColumn`. Its value and its indexes never change while anything views them."""

    def __init__(self, value: Value, locator: Locator, shared: FollowingIndexes) -> None:
        self.value = value
        self.subject = shared.base.subject
        self.locator, self.patches = locator, locator.patches
        self._shared = shared
        self._unfollowed: OpenColumn | None = None

    @property
    def lineage(self) -> Lineage:
        return Lineage(self._shared, self.patches, partial(self._shared.changed, self))

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        # Building the index may refuse an entry that only another version has.
        with suppress(InvalidRequestError):
            if index := self._followed(ctx, kind, self._shared.base.stored_index):
                return index
        return self._alone().index(ctx, kind)

    def index_if_ready(self, ctx: ExecContext, kind: IndexKind) -> Index | None:
        if kind.following is None:
            return self._alone().index_if_ready(ctx, kind)
        return self._followed(ctx, kind, self._shared.base.stored_index_if_ready)

    def _followed(
        self,
        ctx: ExecContext,
        kind: IndexKind,
        obtain: Callable[[ExecContext, IndexKind], StoredIndex | None],
    ) -> Index | None:
        """It is not kept here, so its copy can move on to the next version the sooner."""
        if not (kind.following and kind.following.can_follow(self._shared.base.value, self.value)):
            return None
        roomy = with_room(kind, kind.following, self._shared.base.value, self.value)
        first = obtain(ctx, roomy)
        if first is None or not self.patches:
            return first.arrays if first else None
        with self._shared.lock:
            return self._shared.updated(ctx, roomy, kind.following, self, first)

    def _alone(self) -> OpenColumn:
        """For an index of this version only."""
        base = self._shared.base
        if self.patches and self._unfollowed is None:
            self._unfollowed = base.changed(self.value, self.patches)
        return self._unfollowed or base
