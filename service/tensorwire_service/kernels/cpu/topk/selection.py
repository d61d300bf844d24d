"""Finds the best entries of each fiber."""

from functools import partial

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.tuning import TUNING
from ....resources.work import Work
from ...layout import (
    Exclusions,
    Segments,
    cut,
    lengths_of,
    longest_of,
    piece_groups,
    repeated,
    running_offsets,
    tabulated,
)
from ...ordering import Order, order_of
from ..indexing.gather import pick, take, take_runs
from ..indexing.segments import fiber_offsets, from_fibers, to_fibers
from ..jit import Counts, Items, ItemsOut, kernel
from ..parallel.split import SEGMENT_COST, segment_at, split_uneven
from ..pointwise.drivers import apply_into, apply_ufunc, flat_bits
from ..simd.blocks import BLOCK
from ..simd.intrinsics import prefetch_ahead
from ..simd.order import highest_key
from ..sort.sorting import lowest_places, sort
from .exclusions import kept
from .heaps import SLOT_COST, Heaps, best_of_small
from .threshold import best_by_threshold

# Sorting beats a threshold when more than one entry in this many is kept, or fibers are shorter.
THRESHOLD_SHARE, SHORTEST_THRESHOLDED = 2, 64


def best_entries(
    work: Work,
    segments: Segments,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Tensor, Tensor]:
    if (
        exclusions is None
        and segments.matrix.size <= TUNING.small_topk_items
        and segments.inner == 1
    ):
        return best_of_small(work, segments, slots, largest)
    if exclusions is None:
        places = _best_places(work, segments, slots, largest)
    else:
        found = exclusions.widened(work, slots)
        places = _best_places(work, segments, found, largest)
        places = take(work, places, kept(work, exclusions, places, found, slots))
    return pick(work, segments, places, slots), places


def _best_places(work: Work, segments: Segments, slots: Tensor, largest: bool) -> Tensor:
    fibers = to_fibers(work, segments)
    places = _best_in_fibers(work, fibers, fiber_offsets(work, slots, segments.inner), largest)
    return from_fibers(work, places, slots, segments.inner)


def _best_in_fibers(work: Work, fibers: Segments, slots: Tensor, largest: bool) -> Tensor:
    dtype = fibers.matrix.dtype
    if not slots[-1] or slots[-1] * TUNING.heap_share > len(fibers.matrix):
        keeps_few = 0 < slots[-1] * THRESHOLD_SHARE <= len(fibers.matrix)
        is_long = len(fibers.matrix) >= SHORTEST_THRESHOLDED * fibers.batch
        if keeps_few and is_long and longest_of(work, fibers.offsets) <= TUNING.topk_piece:
            return best_by_threshold(work, fibers, slots, largest)
        return lowest_places(work, fibers, order_of(dtype, reverse=largest), slots)
    if (most := longest_of(work, slots)) > TUNING.max_heap:
        return _by_blocks(work, fibers, slots, largest)
    pieces = cut(work, fibers.offsets, max(TUNING.topk_piece, most * TUNING.heap_share**2))
    if pieces is None:
        return _by_heaps(work, fibers, slots, largest).places
    wanted = repeated(work, lengths_of(work, slots), pieces.groups)
    piece_slots = _slots_within(work, wanted, pieces.offsets)
    heaps = _by_heaps(work, Segments(fibers.matrix, pieces.offsets), piece_slots, largest)
    _add_by_segment(work, heaps.places, pieces.shifts, piece_slots)
    candidates = take(work, piece_slots, pieces.groups)
    return take(work, heaps.places, merge(work, heaps.keys, candidates, slots))


def _slots_within(work: Work, wanted: Tensor, offsets: Tensor) -> Tensor:
    """Slots for as many as are wanted, or as a segment has."""
    room = lengths_of(work, offsets)
    apply_into(work, np.minimum, (room, wanted), room)
    return running_offsets(work, room)


def _add_by_segment(work: Work, numbers: Tensor, terms: Tensor, offsets: Tensor) -> None:
    apply_into(work, np.add, (numbers, repeated(work, terms, offsets)), numbers)


def _by_heaps(work: Work, fibers: Segments, slots: Tensor, largest: bool) -> Heaps:
    heaps, offsets = Heaps(work, slots), fibers.offsets
    bits, order = flat_bits(work, fibers.matrix), order_of(fibers.matrix.dtype, reverse=not largest)

    def task(start: int, stop: int) -> None:
        heaps.clear(start, stop)
        heaps.offer(bits, offsets[start : stop + 1], order, start)
        heaps.finish(start, stop)

    def cost_before(fiber: int) -> float:
        read = offsets.item(fiber) * bits.itemsize + fiber * SEGMENT_COST
        return float(read + slots.item(fiber) * SLOT_COST)

    split_uneven(work, task, fibers.batch, cost_before)
    return heaps


def _by_blocks(work: Work, fibers: Segments, slots: Tensor, largest: bool) -> Tensor:
    """The best k entries all lie in the best k blocks, so only those are copied and sorted."""
    matrix, offsets = fibers
    blocks, block_slots = _best_blocks(work, fibers, slots, largest)
    starts = apply_ufunc(work, np.multiply, (blocks, np.array(BLOCK)), blocks.shape, INT64)
    _add_by_segment(work, starts, offsets[:-1], block_slots)
    ends = repeated(work, offsets[1:], block_slots)
    sizes = tabulated(work, len(starts), lambda part: np.minimum(ends[part] - starts[part], BLOCK))
    runs = running_offsets(work, sizes)
    candidates = Segments(take_runs(work, matrix, starts, runs), take(work, runs, block_slots))
    chosen = lowest_places(work, candidates, order_of(matrix.dtype, reverse=largest), slots)
    first_blocks = repeated(work, block_slots[:-1], slots)

    def places_at(part: slice) -> Tensor:
        # Only a fiber's last block can be short.
        block, within = np.divmod(chosen[part], BLOCK)
        places: Tensor = blocks[first_blocks[part] + block] * BLOCK + within
        return places

    return tabulated(work, len(chosen), places_at)


def _best_blocks(
    work: Work, fibers: Segments, slots: Tensor, largest: bool
) -> tuple[Tensor, Tensor]:
    """The numbers of each fiber's best blocks, rising, and the offsets that cut them by fiber."""
    bits, order = flat_bits(work, fibers.matrix), order_of(fibers.matrix.dtype, reverse=not largest)
    groups = piece_groups(work, fibers.offsets, BLOCK)
    keys = work.budget.empty((groups.item(-1), 1), bits.dtype)
    task = partial(_block_keys, work, bits, fibers.offsets, groups, order, keys.ravel())
    work.split(task, len(keys), bits.nbytes + len(keys) * SEGMENT_COST)
    block_slots = _slots_within(work, lengths_of(work, slots), groups)
    best = lowest_places(work, Segments(keys, groups), order_of(keys.dtype, True), block_slots)
    return sort(work, Segments(best[:, None], block_slots), False).ravel(), block_slots


@kernel()
def _block_keys(
    bits: Items, offsets: Counts, groups: Counts, order: Order, out: ItemsOut, start: int, stop: int
) -> None:
    for i in range(segment_at(groups, start), segment_at(groups, stop - 1) + 1):
        fiber = bits[offsets[i] : offsets[i + 1]]
        for block in range(max(groups[i], start), min(groups[i + 1], stop)):
            at = (block - groups[i]) * BLOCK
            prefetch_ahead(fiber, at, BLOCK)
            out[block] = highest_key(fiber, at, order)


def merge(work: Work, keys: Tensor, offsets: Tensor, slots: Tensor) -> Tensor:
    """Choose among candidates listed in the order of their pieces; gives positions in `keys`."""
    chosen = lowest_places(work, Segments(keys[:, None], offsets), order_of(INT64, True), slots)
    _add_by_segment(work, chosen, offsets[:-1], slots)
    return chosen
