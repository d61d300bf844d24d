"""Finds each segment's distinct entries.

Integers that lie close together are counted, few distinct entries are hashed, and others sorted.
"""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, lengths_of, numbers_in, stretches, tabulated
from ...ordering import Order, order_of
from ..indexing.gather import pick, take, true_places
from ..jit import Counts, CountsOut, Items, ItemsOut, kernel
from ..keys.hashing import ABSENT, KeyIndex, home_slot, slot_of
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST, segment_at
from ..pointwise.drivers import apply_ufunc, contiguous, copied, flat_bits
from ..reduction.extent import extent
from ..simd.addresses import prefetch, start_of
from ..simd.order import key_of
from ..sort.sorting import argsort
from .reducing import reduce_groups

# The hash table is at most a quarter full, so that most probes end at their first slot.
_SLOTS_A_KEY = 4
_GROWTH = 4
# In a table with more slots, the slot of the key so far ahead is prefetched.
_CACHED_SLOTS, _KEYS_AHEAD = 1 << 15, 16


class Distinct(NamedTuple):
    # Those of segment s are values[offsets[s] : offsets[s + 1]], rising.
    values: Tensor
    offsets: Tensor
    # Each entry's position among its segment's values.
    inverse: Tensor
    counts: Tensor


def distinct_entries(ctx: ExecContext, x: Tensor, offsets: Tensor) -> Distinct:
    """For a flat, contiguous x. Entries that tie in the total order are one value: the first."""
    if len(offsets) == 2 and len(x) >= TUNING.min_hashed_entries:
        held = ctx.budget.held
        if found := _by_counting(ctx, x) or _by_hashing(ctx, x):
            return found
        ctx.budget.release_to(held)
    return _by_sorting(ctx, x, offsets)


def _by_counting(ctx: ExecContext, x: Tensor) -> Distinct | None:
    """Gives None unless x holds integers whose range is no longer than x."""
    if not np.can_cast(x.dtype, INT64):
        return None
    low, high = map(int, extent(ctx, x))
    if high - low >= len(x):
        return None
    least, zero = np.array(low, INT64), np.zeros((), INT64)
    inverse = apply_ufunc(ctx, np.subtract, (x, least), x.shape, INT64)
    ones = np.broadcast_to(np.ones((), INT64), x.shape)
    counts, _ = reduce_groups(ctx, ones, inverse, high - low + 1, "sum", zero)
    used = true_places(ctx, copied(ctx, counts, BOOL))
    if len(used) < len(counts):
        ranks, counts = counts, take(ctx, counts, used)
        _rank(ctx, used, ranks, inverse)
    values = contiguous(ctx, apply_ufunc(ctx, np.add, (used, least), used.shape, INT64), x.dtype)
    return Distinct(values, np.array([0, len(used)], INT64), inverse, counts)


def _rank(ctx: ExecContext, order: Tensor, scratch: Tensor, numbers: Tensor) -> None:
    """Replaces each number by its position in `order`. The numbers can index `scratch`."""
    for part in stretches(ctx, len(order)):
        scratch[order[part]] = numbers_in(part)
    parallel_for(ctx, _renumber, (scratch, numbers), len(numbers), 2 * numbers.nbytes)


def _by_hashing(ctx: ExecContext, x: Tensor) -> Distinct | None:
    """Gives up once so many entries differ that sorting them all is faster."""
    most = min(len(x) // TUNING.entries_per_hashed_key, TUNING.max_hashed_keys)
    ctx.time_slice.spend(ROW_COST * len(x))
    inverse = ctx.budget.empty(x.shape, INT64)
    keys, firsts, counts = ctx.budget.empty((3, most), INT64)
    bits, order, seed = flat_bits(ctx, x), order_of(x.dtype), np.empty(1, INT64)
    done = found = room = 0
    while done < len(x):
        ctx.deadline.check()
        if found == most:
            return None
        if found == room:
            room = max(room * _GROWTH, TUNING.min_hashed_keys)
            slots = ctx.budget.empty((room * _SLOTS_A_KEY,), INT64)
            KeyIndex(keys[:found], slots, seed).fill(ctx)
        table = (seed.item(), slots, keys[:room], firsts, counts, found)
        stop = min(done + TUNING.stretch, len(x))
        done, found = _number(ctx, bits, order, *table, inverse, done, stop)
    values = take(ctx, x, firsts[:found])
    places = argsort(ctx, Segments(values[:, None], np.array([0, found])), False).reshape(-1)
    _rank(ctx, places, keys, inverse)
    offsets = np.array([0, found], INT64)
    return Distinct(take(ctx, values, places), offsets, inverse, take(ctx, counts, places))


@kernel()
def _number(
    bits: Items,
    order: Order,
    seed: int,
    slots: CountsOut,
    keys: CountsOut,
    firsts: CountsOut,
    counts: CountsOut,
    found: int,
    numbers: CountsOut,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Numbers keys as they first come, until `keys` is full. Gives how far it got, and `found`."""
    for i in range(start, stop):
        if len(slots) > _CACHED_SLOTS and i + _KEYS_AHEAD < stop:
            later = key_of(bits[np.uint64(i + _KEYS_AHEAD)], order)
            prefetch(start_of(slots) + 8 * home_slot(seed, len(slots), later))
        key = key_of(bits[np.uint64(i)], order)
        slot = np.uint64(slot_of(keys, seed, slots, key))
        number = slots[slot]
        if number == ABSENT:
            if found == len(keys):
                stop = i
                break
            slots[slot] = number = found
            keys[found], firsts[found], counts[found] = key, i, 0
            found += 1
        numbers[np.uint64(i)] = number
    # In the loop above, a store whose address comes so late would hold up the next probes.
    for i in range(start, stop):
        counts[np.uint64(numbers[np.uint64(i)])] += 1
    return stop, found


@kernel(warm=["int64"])
def _renumber(ranks: Counts, numbers: CountsOut, start: int, stop: int) -> None:
    for i in range(start, stop):
        numbers[np.uint64(i)] = ranks[np.uint64(numbers[np.uint64(i)])]


def _by_sorting(ctx: ExecContext, x: Tensor, offsets: Tensor) -> Distinct:
    places, ordered, is_first = sorted_runs(ctx, x, offsets)
    starts = true_places(ctx, is_first)
    bounds = tabulated(ctx, len(offsets), lambda part: starts.searchsorted(offsets[part]))
    inverse = ctx.budget.empty(x.shape, INT64)
    arguments = places, offsets, starts, bounds, inverse
    parallel_for(ctx, _scatter_runs, arguments, len(x), ROW_COST * len(x))
    return Distinct(take(ctx, ordered, starts[:-1]), bounds, inverse, lengths_of(ctx, starts))


def sorted_runs(ctx: ExecContext, x: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts each segment of a flat x, stably, into runs of equal entries.

    Gives the positions within the segments, the sorted entries, and a mask of those that start a
    run. The mask ends with one more true entry.
    """
    segments, is_first = Segments(x[:, None], offsets), ctx.budget.empty((len(x) + 1,), BOOL)
    places = argsort(ctx, segments, False)
    ordered = pick(ctx, segments, places, offsets).reshape(-1)
    arguments = (flat_bits(ctx, ordered), order_of(x.dtype), is_first.view(np.int8))
    parallel_for(ctx, _mark_changes, arguments, len(x), 2 * x.nbytes)
    for part in stretches(ctx, len(offsets)):
        is_first[offsets[part]] = True
    return places.reshape(-1), ordered, is_first


@kernel(warm=["int32 int8", "int64 int8"])
def _mark_changes(bits: Items, order: Order, out: ItemsOut, start: int, stop: int) -> None:
    for i in range(max(start, 1), stop):
        key, before = key_of(bits[np.uint64(i)], order), key_of(bits[np.uint64(i - 1)], order)
        out[np.uint64(i)] = key != before


@kernel(warm=["int64"])
def _scatter_runs(
    places: Counts,
    offsets: Counts,
    starts: Counts,
    bounds: Counts,
    inverse: CountsOut,
    start: int,
    stop: int,
) -> None:
    """Writes each sorted entry's run number within its segment to where the entry came from."""
    run = segment_at(starts, start)
    for segment in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        base, first_run = offsets[segment], bounds[segment]
        for i in range(max(base, start), min(offsets[segment + 1], stop)):
            run += starts[np.uint64(run + 1)] == i
            inverse[np.uint64(base + places[np.uint64(i)])] = run - first_run
