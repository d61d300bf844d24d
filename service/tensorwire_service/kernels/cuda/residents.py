"""Copies of mapped arrays on the device. That of a keyed table's column follows its changes."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorwire._core.dtypes import Tensor

from ..backend import Lineage
from .memory import MEMORY, Allocation, OverLimit
from .runtime import free_what_compiling_held, return_freed_memory

# For each part of some rows, this has each row's first item, and its items' offsets from there.
Places: TypeAlias = Callable[[Tensor], list[tuple[Tensor, Tensor]]]

# A copy that has to grow gets room for this fraction more.
_SPARE_SHARE = 8
_ITEMS_AT_ONCE = 1 << 20
# A smaller copy pins too little of the pool to be worth emptying the pool for.
_LARGE_BYTES = 1 << 20
_ENTRIES = "entries"

# This holds the request's stored columns, by the id of the array behind each.
_followed: dict[int, Callable[[], Allocation]] = {}


def owner_of(x: Tensor) -> Tensor:
    return x.base if isinstance(x.base, np.ndarray) else x


def follow(column: Tensor, lineage: Lineage) -> None:
    whole = owner_of(column)
    if (whole.size, whole.itemsize) == (column.size, column.itemsize):
        _followed[id(whole)] = partial(_entries, whole.reshape(-1), len(column), lineage)


def _entries(items: Tensor, rows: int, lineage: Lineage) -> Allocation:
    def places(changed: Tensor) -> list[tuple[Tensor, Tensor]]:
        inner = len(items) // (rows or 1)
        return [(changed * inner, np.arange(inner))]

    return up_to_date(_ENTRIES, items, rows, lineage, places)


def entries_if_room(column: Tensor, lineage: Lineage) -> Allocation | None:
    """Gives a copy of a contiguous column, unless that would evict another or fill the device."""
    fits = MEMORY.taken + column.nbytes <= MEMORY.limit * (1 - 1 / _SPARE_SHARE)
    if fits or MEMORY.holds((id(lineage.origin), _ENTRIES)):
        with suppress(OverLimit):
            return _entries(column.reshape(-1), len(column), lineage)
    return None


def resident(whole: Tensor) -> Allocation:
    """Gives a copy of an array that never changes."""
    if followed := _followed.get(id(whole)):
        return followed()
    kept = MEMORY.take(id(whole))
    allocation = kept.allocation if kept else MEMORY.upload(whole)
    MEMORY.keep(id(whole), whole, allocation)
    return allocation


def up_to_date(
    kind: Hashable, items: Tensor, rows: int, lineage: Lineage, places: Places
) -> Allocation:
    """Gives a copy of flat items that derive from a column's rows. It may have spare room."""
    key, allocation = (id(lineage.origin), kind), None
    if kept := MEMORY.take(key):
        changed = lineage.changed_since(kept.patches, kept.rows)
        allocation = _with_room(kept.allocation, len(items))
        del kept
    if allocation is None:
        if items.nbytes >= _LARGE_BYTES:  # Cut from a larger freed block, it would pin all of that.
            return_freed_memory()
        allocation = MEMORY.upload(items)
    elif len(changed):
        for starts, pattern in places(changed):
            _upload_rows(allocation, items, starts, pattern)
    MEMORY.keep(key, lineage.origin, allocation, lineage.patches, rows)
    return allocation


def _with_room(allocation: Allocation, count: int) -> Allocation | None:
    """Gives None if the old copy and a larger one do not fit side by side."""
    old = allocation.bits
    if count <= len(old):
        return allocation
    try:
        larger = MEMORY.allocate(count + count // _SPARE_SHARE, old.itemsize)
    except OverLimit:
        return None
    larger.bits[: len(old)] = old
    return larger


def _upload_rows(allocation: Allocation, items: Tensor, starts: Tensor, pattern: Tensor) -> None:
    shifts, at_once = MEMORY.upload(pattern), max(_ITEMS_AT_ONCE // (len(pattern) or 1), 1)
    for first in range(0, len(starts), at_once):
        some = starts[first : first + at_once]
        firsts, new = MEMORY.upload(some), MEMORY.upload(items[some[:, None] + pattern])
        allocation.bits[(firsts.bits[:, None] + shifts.bits).ravel()] = new.bits


def end_request() -> None:
    _followed.clear()
    MEMORY.end_request()
    free_what_compiling_held()
