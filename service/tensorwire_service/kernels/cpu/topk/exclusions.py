"""Top k excludes positions in one way: it selects that many more, and then drops them."""

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.context import ExecContext
from ...layout import (
    NO_ROWS,
    Exclusions,
    Segments,
    lengths_of,
    running_offsets,
    stretches,
    tabulated,
)
from ...ordering import NOWHERE
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import segment_at
from ..sort.sorting import sort

# Each candidate costs a binary search of its fiber's excluded positions.
_SEARCH_COST = 64
_INT8 = np.dtype(np.int8)


def sorted_exclusions(ctx: ExecContext, positions: Ragged) -> Exclusions:
    """Sorts and counts the int64 positions to skip in each fiber."""
    offsets = positions.offsets
    ordered = sort(ctx, Segments(positions.values[:, None], offsets), False).ravel()
    # The spare entry is where the empty fibers at the end start.
    is_new = ctx.budget.empty((len(ordered) + 1,), BOOL)
    for part in stretches(ctx, len(ordered), 1):
        is_new[part] = ordered[part] != ordered[part.start - 1 : part.stop - 1]
    for part in stretches(ctx, len(offsets)):
        is_new[offsets[part]] = True
    seen = running_offsets(ctx, is_new[:-1])
    distinct = tabulated(ctx, len(offsets), lambda part: seen[offsets[part]])
    return Exclusions(ordered, offsets, lengths_of(ctx, distinct))


def widened(ctx: ExecContext, slots: Tensor, exclusions: Exclusions | None) -> Tensor:
    return slots if exclusions is None else exclusions.widened(ctx, slots)


def kept(
    ctx: ExecContext, exclusions: Exclusions | None, places: Tensor, found: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    """Chooses the first of `places`, cut by `found`, that are neither excluded nor NOWHERE.

    Gives their positions in `places`, as many as `slots` has room for, and their offsets.
    """
    is_allowed = ctx.budget.empty((places.size,), _INT8)
    excluded = (NO_ROWS, NO_ROWS) if exclusions is None else exclusions[:2]
    arguments = places.ravel(), found, *excluded, is_allowed
    parallel_for(ctx, _mark_allowed, arguments, places.size, places.size * _SEARCH_COST)
    out = ctx.budget.empty((min(slots.item(-1), places.size),), INT64)
    offsets, fiber = ctx.budget.empty(slots.shape, INT64), 0
    offsets[:2] = 0
    for part in stretches(ctx, places.size):
        fiber = _keep(ctx, is_allowed, found, slots, out, offsets, fiber, part.start, part.stop)
    offsets[fiber + 2 :] = offsets[fiber + 1 : fiber + 2]
    return out[: offsets.item(-1)], offsets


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
        own = excluded[bounds[fiber] : bounds[fiber + 1]] if len(bounds) else excluded
        is_allowed[at] = places[at] != NOWHERE and not _contains(own, places[at])


@kernel(warm=["int8"])
def _keep(
    is_allowed: Items,
    found: Counts,
    slots: Counts,
    out: CountsOut,
    offsets: CountsOut,
    fiber: int,
    start: int,
    stop: int,
) -> int:
    """Goes on from `fiber`, which is filled up to offsets[fiber + 1]. Gives the last fiber."""
    for at in range(start, stop):
        while at >= found[fiber + 1]:
            fiber += 1
            offsets[fiber + 1] = offsets[fiber]
        if is_allowed[at] and offsets[fiber + 1] - offsets[fiber] < slots[fiber + 1] - slots[fiber]:
            out[offsets[fiber + 1]] = at
            offsets[fiber + 1] += 1
    return fiber
