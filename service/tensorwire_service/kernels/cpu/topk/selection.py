"""Finds the best entries of each fiber."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import (
    Exclusions,
    Segments,
    lengths_of,
    longest_of,
    piece_groups,
    repeated,
    running_offsets,
    tabulated,
)
from ...ordering import Order, order_of
from ..indexing.gather import pick, take, take_runs, true_places
from ..indexing.segments import fiber_offsets, from_fibers, to_fibers
from ..jit import Counts, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import SEGMENT_COST, segment_at
from ..pointwise.drivers import apply_into, apply_ufunc, flat_bits
from ..simd.blocks import BLOCK
from ..simd.intrinsics import prefetch_ahead
from ..simd.order import highest_key
from ..sort.sorting import lowest_places, sort
from .exclusions import kept, widened
from .heaps import Mask, best_by_heaps, best_of_small, slots_within
from .threshold import best_by_threshold

# Sorting beats a threshold when more than one entry in this many is kept, or fibers are shorter.
THRESHOLD_SHARE, SHORTEST_THRESHOLDED = 2, 64


def best_entries(
    ctx: ExecContext,
    segments: Segments,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Tensor, Tensor]:
    inner = segments.inner
    if exclusions is None and inner == 1 and segments.matrix.size <= TUNING.small_topk_items:
        return best_of_small(ctx, segments, slots, largest)
    fibers, found = to_fibers(ctx, segments), widened(ctx, slots, exclusions)
    places = _best_in_fibers(ctx, fibers, fiber_offsets(ctx, found, inner), largest)
    places = from_fibers(ctx, places, found, inner)
    if exclusions is not None:
        places = take(ctx, places, kept(ctx, exclusions, places, found, slots)[0])
    return pick(ctx, segments, places, slots), places


def best_wanted(
    ctx: ExecContext,
    fibers: Segments,
    mask: Mask,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Ragged, Ragged]:
    """Does `best_entries` for one column under a mask. A fiber may fill fewer than its slots."""
    found = widened(ctx, slots, exclusions)
    most = longest_of(ctx, found)
    keeps_few = most <= TUNING.max_heap and found[-1] * TUNING.heap_share <= len(fibers.matrix)
    if uses_heaps := keeps_few or most <= TUNING.small_masked_heap:
        places = best_by_heaps(ctx, fibers, found, largest, mask)
    else:
        places, found = _by_compressing(ctx, fibers, mask, found, largest)
    if uses_heaps or exclusions is not None:
        chosen, found = kept(ctx, exclusions, places, found, slots)
        places = take(ctx, places, chosen)
    values = pick(ctx, fibers, places[:, None], found).ravel()
    return Ragged._trusted(values, found), Ragged._trusted(places, found)


def _best_in_fibers(ctx: ExecContext, fibers: Segments, slots: Tensor, largest: bool) -> Tensor:
    dtype = fibers.matrix.dtype
    if not slots[-1] or slots[-1] * TUNING.heap_share > len(fibers.matrix):
        keeps_few = 0 < slots[-1] * THRESHOLD_SHARE <= len(fibers.matrix)
        is_long = len(fibers.matrix) >= SHORTEST_THRESHOLDED * fibers.batch
        if keeps_few and is_long and longest_of(ctx, fibers.offsets) <= TUNING.topk_piece:
            return best_by_threshold(ctx, fibers, slots, largest)
        return lowest_places(ctx, fibers, order_of(dtype, reverse=largest), slots)
    if slots.item(-1) > TUNING.max_heap and longest_of(ctx, slots) > TUNING.max_heap:
        return _by_blocks(ctx, fibers, slots, largest)
    return best_by_heaps(ctx, fibers, slots, largest)


def _by_compressing(
    ctx: ExecContext, fibers: Segments, mask: Mask, slots: Tensor, largest: bool
) -> tuple[Tensor, Tensor]:
    """Copies the wanted entries and selects among those. Gives the places, and their offsets."""
    bounds = fibers.offsets
    wanted = true_places(ctx, take_runs(ctx, mask.flags, mask.starts, bounds))
    offsets = tabulated(ctx, len(bounds), lambda part: wanted.searchsorted(bounds[part]))
    found = slots_within(ctx, lengths_of(ctx, slots), offsets)
    candidates = Segments(take(ctx, fibers.matrix, wanted), offsets)
    chosen = _best_in_fibers(ctx, candidates, found, largest)
    places = pick(ctx, Segments(wanted[:, None], offsets), chosen[:, None], found).ravel()
    apply_into(ctx, np.subtract, (places, repeated(ctx, bounds[:-1], found)), places)
    return places, found


def _by_blocks(ctx: ExecContext, fibers: Segments, slots: Tensor, largest: bool) -> Tensor:
    """The best k entries all lie in the best k blocks, so only those are copied and sorted.

    This stays because `lowest_places` alone measured 2.2 times as long for 40,000 of 16 million.
    """
    matrix, offsets = fibers
    blocks, block_slots = _best_blocks(ctx, fibers, slots, largest)
    starts = apply_ufunc(ctx, np.multiply, (blocks, np.array(BLOCK)), blocks.shape, INT64)
    apply_into(ctx, np.add, (starts, repeated(ctx, offsets[:-1], block_slots)), starts)
    ends = repeated(ctx, offsets[1:], block_slots)
    sizes = tabulated(ctx, len(starts), lambda part: np.minimum(ends[part] - starts[part], BLOCK))
    runs = running_offsets(ctx, sizes)
    candidates = Segments(take_runs(ctx, matrix, starts, runs), take(ctx, runs, block_slots))
    chosen = lowest_places(ctx, candidates, order_of(matrix.dtype, reverse=largest), slots)
    first_blocks = repeated(ctx, block_slots[:-1], slots)

    def places_at(part: slice) -> Tensor:
        # Only a fiber's last block can be short.
        block, within = np.divmod(chosen[part], BLOCK)
        places: Tensor = blocks[first_blocks[part] + block] * BLOCK + within
        return places

    return tabulated(ctx, len(chosen), places_at)


def _best_blocks(
    ctx: ExecContext, fibers: Segments, slots: Tensor, largest: bool
) -> tuple[Tensor, Tensor]:
    """Gives the numbers of each fiber's best blocks, rising, and the offsets that cut them."""
    bits, order = flat_bits(ctx, fibers.matrix), order_of(fibers.matrix.dtype, reverse=not largest)
    groups = piece_groups(ctx, fibers.offsets, BLOCK)
    keys = ctx.budget.empty((groups.item(-1), 1), bits.dtype)
    arguments = bits, fibers.offsets, groups, order, keys.ravel()
    parallel_for(ctx, _block_keys, arguments, len(keys), bits.nbytes + len(keys) * SEGMENT_COST)
    block_slots = slots_within(ctx, lengths_of(ctx, slots), groups)
    best = lowest_places(ctx, Segments(keys, groups), order_of(keys.dtype, True), block_slots)
    return sort(ctx, Segments(best[:, None], block_slots), False).ravel(), block_slots


@kernel()
def _block_keys(
    bits: Items, offsets: Counts, groups: Counts, order: Order, out: ItemsOut, start: int, stop: int
) -> None:
    for i in range(segment_at(groups, start), segment_at(groups, stop - 1) + 1):
        fiber = bits[offsets[i] : offsets[i + 1]]
        for block in range(max(groups[i], start), min(groups[i + 1], stop)):
            at = (block - groups[i]) * BLOCK
            prefetch_ahead(fiber, at, BLOCK)
            out[block] = highest_key(fiber, at, order, -1)
