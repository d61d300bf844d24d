"""Keeps a column's indexes up to date with its patches, so that they need not be built again.

The index of the column's files is built with spare capacity, and saved like any other. A version
gets a copy-on-write buffer of it, in which the rows that differ are updated.
"""

from mmap import PAGESIZE
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...ops.framework.stored import Index, IndexKind
from ...resources.context import ExecContext
from ...resources.limits import Limits
from ...resources.tuning import TUNING
from ..fs.errors import read_errors
from ..fs.mapping import SourceFile
from ..locks import ProcessLock
from ..memory.accounting import Account
from ..memory.buffers import Buffer, BufferSet, CowArray, Pin
from .index_file import BuiltIndex, IndexLayout

# A changed row may be the first on its page, which then has to be copied.
ROW_COST = 4 * PAGESIZE
# An index has room for a quarter more. Compaction is due before that is used up.
_SPARE_SHARE = 4


def capacity_for(kind: IndexKind, base: Value, value: Value) -> int | None:
    """Return the capacity of an index of `base` that can become one of `value`, if any can.

    Every process picks the same capacity, and so shares the index's file.
    """
    if not kind.can_update(base, value):
        return None
    size = kind.size(base)
    capacity = size + size // _SPARE_SHARE + TUNING.min_spare_index_entries
    while capacity < kind.size(value):
        capacity *= 2
    return capacity


class _IndexCopy(NamedTuple):
    data: CowArray
    layout: IndexLayout

    def view(self, pin: Pin) -> Index:
        return {key: pin.view(each) for key, each in self.layout.view(self.data.array).items()}


class IndexUpdater:
    def __init__(self, base: Value, account: Account) -> None:
        self._base = base
        self._account = account
        self._lock = ProcessLock()
        # An index keeps its buffers for as long as the file that they map stays the same.
        self._buffers: dict[str, tuple[SourceFile | None, BufferSet[_IndexCopy]]] = {}
        # Each run of patches has its start, its end and the rows that it touched. The ends rise.
        self._runs: list[tuple[int, int, Tensor]] = []

    def drop_idle_buffers(self) -> None:
        for _, buffers in list(self._buffers.values()):
            buffers.drop_idle()

    def note_replayed(self, stop: int, touched: Tensor) -> None:
        start = self._runs[-1][1] if self._runs else 0
        if stop > start:
            self._runs.append((start, stop, touched))

    def changed_rows(self, value: Value, patches: int, other: int, other_rows: int) -> Tensor:
        """Return at least the rows in which `value` differs from the version at `other` patches."""
        low, high = sorted((patches, other))
        if low == high:
            return np.empty(0, INT64)
        parts = [np.arange(other_rows, len(value))]
        for start, stop, touched in reversed(self._runs):
            if stop <= low:
                break
            if start < high:
                parts.append(touched)
        changed = np.unique(np.concatenate(parts))
        return changed[changed < len(value)]

    def updated(
        self, ctx: ExecContext, kind: IndexKind, base: BuiltIndex, value: Value, patches: int
    ) -> Index:
        """Return the index of `value`. The caller must not keep it, or its buffer stays pinned."""
        name, source = base.layout.name, base.source
        with self._lock:
            if name not in self._buffers or self._buffers[name][0] != source:
                self._buffers[name] = source, BufferSet()
            buffers = self._buffers[name][1]
            if shared := buffers.pinned(patches):
                return shared[0].contents.view(shared[1])
            buffer = buffers.nearest_idle(patches, may_be_later=True)
            since = (buffer.patches, buffer.rows) if buffer else (0, len(self._base))
            changed = self.changed_rows(value, patches, *since)
            ctx.time_slice.spend(ROW_COST * len(changed))
            if buffer is None:
                with read_errors():
                    data = CowArray(base.data, source, self._account, spare=0)
                buffer = Buffer(_IndexCopy(data, base.layout), *since)
            buffers.remove(buffer)
            if buffer.patches != patches:
                data = buffer.contents.data
                if self._account.memory.is_counted:
                    data.allow_writes(_bytes_to_update(base.arrays, kind, value, changed))
                # Other requests wait for the update, so this one's limits must not interrupt it.
                unlimited = ExecContext(ctx.pool, Limits())
                kind.update(unlimited, value, base.layout.view(data.array), changed)
            buffer.patches, buffer.rows = patches, len(value)
            return buffer.contents.view(buffers.add_pinned(buffer))


def _bytes_to_update(index: Index, kind: IndexKind, value: Value, changed: Tensor) -> int:
    """Estimate, on the high side, the bytes of pages that an update of these rows writes to."""
    if isinstance(value, Ragged):  # All its entries may have moved.
        return sum(array.nbytes + PAGESIZE for array in index.values())
    nbytes, rows = 0, max(len(value), 1)
    for array in filter(len, index.values()):
        if array.ndim == 1:  # Each of a row's entries may go to a page of its own.
            places = len(changed) * -(-kind.size(value) // rows)
        else:  # The array's items are blocks of rows.
            places = len(np.unique(changed // -(-rows // len(array))))
        nbytes += min(array.nbytes + PAGESIZE, places * (array[:1].nbytes + PAGESIZE))
    return nbytes
