"""Drops the excluded positions from each fiber's best entries."""

from functools import partial

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.work import Work
from ...layout import Exclusions, Segments, lengths_of, running_offsets, stretches, tabulated
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.split import segment_at
from ..sort.sorting import sort

# A binary search of a fiber's positions.
_SEARCH_COST = 64
_INT8 = np.dtype(np.int8)


def sorted_exclusions(work: Work, positions: Ragged) -> Exclusions:
    """From the int64 positions to skip in each fiber, in any order."""
    offsets = positions.offsets
    ordered = sort(work, Segments(positions.values[:, None], offsets), False).ravel()
    # The spare entry is where the empty fibers at the end start.
    is_new = work.budget.empty((len(ordered) + 1,), BOOL)
    for part in stretches(work, len(ordered), 1):
        is_new[part] = ordered[part] != ordered[part.start - 1 : part.stop - 1]
    for part in stretches(work, len(offsets)):
        is_new[offsets[part]] = True
    seen = running_offsets(work, is_new[:-1])
    distinct = tabulated(work, len(offsets), lambda part: seen[offsets[part]])
    return Exclusions(ordered, offsets, lengths_of(work, distinct))


def kept(
    work: Work, exclusions: Exclusions, places: Tensor, found: Tensor, slots: Tensor
) -> Tensor:
    """Which of `places`, cut by `found`, fill `slots` once the excluded ones are dropped."""
    is_allowed = work.budget.empty((places.size,), _INT8)
    excluded = (exclusions.positions, exclusions.offsets)
    mark = partial(_mark_allowed, work, places.ravel(), found, *excluded, is_allowed)
    work.split(mark, places.size, places.size * _SEARCH_COST)
    out, filled = work.budget.empty((int(slots[-1]),), INT64), 0
    for part in stretches(work, places.size):
        filled = _keep(work, is_allowed, found, slots, out, filled, part.start, part.stop)
    return out


@inline
def _contains(ordered: Counts, item: int) -> bool:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < item else (low, middle)
    return low < len(ordered) and ordered[low] == item


@kernel(warm=["int8"])
def _mark_allowed(
    places: Counts,
    found: Counts,
    excluded: Counts,
    bounds: Counts,
    is_allowed: ItemsOut,
    start: int,
    stop: int,
) -> None:
    fiber = segment_at(found, start)
    for at in range(start, stop):
        while at >= found[fiber + 1]:
            fiber += 1
        is_allowed[at] = not _contains(excluded[bounds[fiber] : bounds[fiber + 1]], places[at])


@kernel(warm=["int8"])
def _keep(
    is_allowed: Items,
    found: Counts,
    slots: Counts,
    out: CountsOut,
    filled: int,
    start: int,
    stop: int,
) -> int:
    """Goes on from `filled` slots, and gives their new number. No fiber leaves a slot empty."""
    fiber = segment_at(found, start)
    for at in range(start, stop):
        while at >= found[fiber + 1]:
            fiber += 1
        if is_allowed[at] and filled < slots[fiber + 1]:
            out[filled] = at
            filled += 1
    return filled
