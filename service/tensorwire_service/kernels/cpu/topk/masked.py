"""Finds the best entries of each fiber among those that a mask leaves."""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.tuning import TUNING
from ....resources.work import Work
from ...layout import (
    Exclusions,
    Segments,
    longest_of,
    repeated,
    running_offsets,
    stretches,
    tabulated,
)
from ...ordering import NOWHERE, Order, order_of
from ..indexing.flags import true_places
from ..indexing.gather import pick, take, take_runs
from ..jit import Counts, CountsOut, Items, kernel
from ..parallel.split import SEGMENT_COST, split_uneven
from ..pointwise.drivers import flat_bits
from ..simd.blocks import BLOCK
from ..simd.intrinsics import bit_length, prefetch_items, trailing_zeros
from ..simd.order import highest_key, key_of, keys_reaching
from . import selection
from .exclusions import kept
from .heaps import Heaps, beats, replace_root, scatter_steps, scattered

# A fiber is read in scattered runs of blocks: many, so that rising data soon raises the bar, but
# long enough to be read as a stream. Each prefetches the next.
_FEWEST_RUNS, _LONGEST_RUN = 32, 64
# Filling a slot of a heap a few times, and sorting it.
_SLOT_COST = 1024
# In the order of unsigned bytes, any but zero has at least this key.
_FLAG_ORDER, _LEAST_TRUE_KEY = order_of(np.dtype(np.uint8)), -127


class Mask(NamedTuple):
    """Fiber i has a flag for each of its entries, from flags[starts[i]] on."""

    # Flat and contiguous.
    flags: Tensor
    starts: Tensor


def best_wanted(
    work: Work,
    fibers: Segments,
    mask: Mask,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[Ragged, Ragged]:
    """As `best_entries` for one column, except that a fiber may fill fewer than its slots."""
    found = slots if exclusions is None else exclusions.widened(work, slots)
    most = longest_of(work, found)
    is_sparing = most <= TUNING.max_heap and found[-1] * TUNING.heap_share <= len(fibers.matrix)
    if most > TUNING.small_masked_heap and not is_sparing:
        places = _by_compressing(work, fibers, mask, slots, largest, exclusions)
    else:
        chosen = _by_heaps(work, fibers, mask, found, largest)
        if exclusions is not None:
            chosen = take(work, chosen, kept(work, exclusions, chosen, found, slots))
        filled, offsets = filled_slots(work, chosen, slots)
        places = Ragged._trusted(take(work, chosen, filled), offsets)
    values = pick(work, fibers, places.values[:, None], places.offsets)
    return Ragged._trusted(values.ravel(), places.offsets), places


def filled_slots(work: Work, places: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """Which slots hold an entry, and the offsets that cut those by fiber."""
    is_filled = tabulated(work, len(places), lambda part: places[part] != NOWHERE, BOOL)
    return _true_by_fiber(work, is_filled, slots)


def _true_by_fiber(work: Work, flags: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    places = true_places(work, flags)
    return places, tabulated(work, len(offsets), lambda part: places.searchsorted(offsets[part]))


def _by_heaps(work: Work, fibers: Segments, mask: Mask, slots: Tensor, largest: bool) -> Tensor:
    heaps, offsets = Heaps(work, slots), fibers.offsets
    bits, order = flat_bits(work, fibers.matrix), order_of(fibers.matrix.dtype, reverse=not largest)

    def task(start: int, stop: int) -> None:
        heaps.clear(start, stop)
        own = Mask(mask.flags, mask.starts[start:])
        offer_wanted(work, heaps, bits, offsets[start : stop + 1], own, order, start)
        heaps.finish(start, stop)

    def cost_before(fiber: int) -> float:
        read = offsets.item(fiber) * (bits.itemsize + 1) + fiber * SEGMENT_COST
        return float(read + slots.item(fiber) * _SLOT_COST)

    split_uneven(work, task, fibers.batch, cost_before)
    return heaps.places


def _by_compressing(
    work: Work,
    fibers: Segments,
    mask: Mask,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> Ragged:
    """Copies the wanted entries, and chooses among those."""
    flags, fiber_starts = (
        take_runs(work, mask.flags, mask.starts, fibers.offsets),
        fibers.offsets[:-1],
    )
    if exclusions is not None:
        firsts = repeated(work, fiber_starts, exclusions.offsets)
        for part in stretches(work, len(firsts)):
            flags[firsts[part] + exclusions.positions[part]] = False
    wanted, offsets = _true_by_fiber(work, flags, fibers.offsets)

    def counts_at(part: slice) -> Tensor:
        room, left = (each[1:][part] - each[part] for each in (slots, offsets))
        counts: Tensor = np.minimum(room, left)
        return counts

    used = running_offsets(work, tabulated(work, fibers.batch, counts_at))
    candidates = Segments(take(work, fibers.matrix, wanted), offsets)
    _, chosen = selection.best_entries(work, candidates, used, largest, None)
    places = pick(work, Segments(wanted[:, None], offsets), chosen, used).ravel()
    firsts = repeated(work, fiber_starts, used)
    for part in stretches(work, len(places)):
        places[part] -= firsts[part]
    return Ragged._trusted(places, used)


def offer_wanted(
    work: Work,
    heaps: Heaps,
    bits: Tensor,
    offsets: Tensor,
    mask: Mask,
    order: Order,
    start: int,
    first: int = 0,
) -> None:
    """As `Heaps.offer`, for the entries that the mask leaves."""
    flagging = mask.flags.view(np.int8), mask.starts, _FLAG_ORDER
    filling = heaps.slots[start:], heaps.keys, heaps.places
    _offer_wanted(work, bits, offsets, order, first, *flagging, *filling)


@kernel(warm=["int32 int8", "int64 int8"])
def _offer_wanted(
    bits: Items,
    offsets: Counts,
    order: Order,
    first: int,
    all_flags: Items,
    flag_starts: Counts,
    flag_order: Order,
    slots: Counts,
    all_keys: CountsOut,
    all_places: CountsOut,
) -> None:
    for i in range(len(offsets) - 1):
        fiber, size = bits[offsets[i] : offsets[i + 1]], slots[i + 1] - slots[i]
        flags = all_flags[flag_starts[i] : flag_starts[i] + len(fiber)]
        keys, places = all_keys[slots[i] :], all_places[slots[i] :]
        run = BLOCK * max(min(len(fiber) // (BLOCK * _FEWEST_RUNS), _LONGEST_RUN), 1)
        runs = (len(fiber) + run - 1) // run
        for step in range(scatter_steps(runs) if size else 0):
            start = scattered(step, runs) * run
            stop = min(start + run, len(fiber))
            if start >= stop:
                continue
            # From its better end, or a sorted run would pass through the heap entry by entry.
            is_rising = key_of(fiber[stop - 1], order) > key_of(fiber[start], order)
            following = step + 1
            while scattered(following, runs) >= runs:
                following += 1
            ahead = scattered(following, runs) * run
            blocks = (stop - start + BLOCK - 1) // BLOCK
            for number in range(blocks):
                block = start + BLOCK * (blocks - 1 - number if is_rising else number)
                prefetch_items(flags, ahead + number * BLOCK, BLOCK)
                candidates = keys_reaching(flags, block, flag_order, _LEAST_TRUE_KEY)
                if candidates:
                    prefetch_items(fiber, ahead + number * BLOCK, BLOCK)
                    candidates &= keys_reaching(fiber, block, order, keys[0])
                if not candidates:
                    continue
                # Most of a block may tie with the bar, and yet come too late to pass it.
                if not beats(highest_key(fiber, block, order), first + block, keys[0], places[0]):
                    continue
                while candidates:
                    bit = bit_length(candidates) - 1 if is_rising else trailing_zeros(candidates)
                    candidates ^= 1 << bit
                    key, place = key_of(fiber[block + bit], order), first + block + bit
                    if beats(key, place, keys[0], places[0]):
                        replace_root(keys, places, size, key, place)
