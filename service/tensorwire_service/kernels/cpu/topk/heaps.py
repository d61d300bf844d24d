"""Keeps the best entries of each fiber in a heap, whose root is the worst of them.

A fiber is read once, for the highest key of each block. The best k entries all lie in the best
k blocks, so only those are opened, and the time hardly depends on the order of the data.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import (
    NO_ROWS,
    Segments,
    cut,
    lengths_of,
    longest_of,
    repeated,
    running_offsets,
    stretches,
)
from ...ordering import LOWEST, NOWHERE, Order, order_of
from ..indexing.gather import take
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import SEGMENT_COST
from ..pointwise.drivers import apply_into, flat_bits
from ..simd.blocks import BLOCK, scratch
from ..simd.intrinsics import (
    bit_length,
    item_bytes,
    prefetch_ahead,
    trailing_zeros,
    without_lowest_bit,
)
from ..simd.order import flags_at, highest_key, key_of, keys_reaching

# This is 2**32 over the golden ratio. Steps of that share spread most evenly around a circle.
_GOLDEN_SHARE = 0x9E3779B9
# A slot of a heap is filled a few times and then sorted. In a merge it is filled about once.
_SLOT_COST, _MERGE_COST = 1024, 256


class Mask(NamedTuple):
    """Fiber i has a flag for each of its entries, from flags[starts[i]] on."""

    # The flags are flat and contiguous.
    flags: Tensor
    starts: Tensor


class Heaps:
    """Heap i has the slots slots[i] to slots[i + 1]. An empty slot has the place NOWHERE."""

    def __init__(self, ctx: ExecContext, slots: Tensor, *room: Tensor) -> None:
        """`room` is the keys and the places, if they are allocated already."""
        self._ctx, self.slots = ctx, slots
        self.keys, self.places = room or (
            ctx.budget.empty((int(slots[-1]),), INT64) for _ in range(2)
        )

    def clear(self, start: int, stop: int) -> None:
        for used in stretches(self._ctx, self.slots.item(stop), self.slots.item(start)):
            self.keys[used], self.places[used] = LOWEST, NOWHERE

    def offer(
        self, fibers: Segments, order: Order, start: int, firsts: Tensor, mask: Mask | None
    ) -> None:
        """Offer fiber i to heap start + i, on this thread. Its places count from firsts[i]."""
        heaps = self.slots[start:], self.keys, self.places
        _offer_all(self._ctx.for_tile(), fibers, order, firsts, mask, heaps, is_only_offer=False)

    def offer_columns(self, bits: Tensor, order: Order, start: int, first: int) -> None:
        """Offers the columns of a contiguous matrix, as `offer` does rows.

        This second scan stays because it measured faster. With the tile transposed for `offer`, a
        fused top 10 took 1.06 times as long for 32 queries, and 1.5 times for 512.
        """
        floors = scratch(bits.shape[1], bits.dtype)
        heaps = (self.slots[start : start + bits.shape[1] + 1], self.keys, self.places)
        offer_columns(self._ctx, bits.ravel(), order, first, *heaps, floors)

    def merge(self, others: Sequence["Heaps"], offsets: Tensor) -> None:
        """Offer the slots offsets[i] to offsets[i + 1] of the others to heap i, and sort it."""
        own, count = (self.slots, self.keys, self.places), len(offsets) - 1
        for other in others:
            arguments = other.keys, other.places, offsets, *own
            parallel_for(self._ctx, _merge, arguments, count, partial(_merge_cost, offsets))
        parallel_for(self._ctx, _finish, own, count, partial(_merge_cost, self.slots))


def _merge_cost(offsets: Tensor, heaps: int) -> int:
    return _MERGE_COST * int(offsets[heaps])


def best_by_heaps(
    ctx: ExecContext, fibers: Segments, slots: Tensor, largest: bool, mask: Mask | None = None
) -> Tensor:
    """Gives each fiber's best places, best first. Threads share a long fiber in pieces."""
    longest = TUNING.topk_piece
    if len(fibers.matrix) > longest:
        longest = max(longest, longest_of(ctx, slots) * TUNING.heap_share**2)
    if (pieces := cut(ctx, fibers.offsets, longest)) is None:
        return _scan(ctx, fibers, slots, largest, NO_ROWS, mask).places
    offsets, groups, shifts = pieces
    if mask is not None:
        starts = repeated(ctx, mask.starts, groups)
        apply_into(ctx, np.add, (starts, shifts), starts)
        mask = Mask(mask.flags, starts)
    piece_slots = slots_within(ctx, repeated(ctx, lengths_of(ctx, slots), groups), offsets)
    of_pieces = _scan(ctx, Segments(fibers.matrix, offsets), piece_slots, largest, shifts, mask)
    heaps = Heaps(ctx, slots)
    heaps.clear(0, fibers.batch)
    heaps.merge([of_pieces], take(ctx, piece_slots, groups))
    return heaps.places


def slots_within(ctx: ExecContext, wanted: Tensor, offsets: Tensor) -> Tensor:
    """Gives each segment as many slots as are wanted, or as it has rows."""
    room = lengths_of(ctx, offsets)
    apply_into(ctx, np.minimum, (room, wanted), room)
    return running_offsets(ctx, room)


def _scan(
    ctx: ExecContext,
    fibers: Segments,
    slots: Tensor,
    largest: bool,
    firsts: Tensor,
    mask: Mask | None,
) -> Heaps:
    heaps, order = Heaps(ctx, slots), order_of(fibers.matrix.dtype, reverse=not largest)
    _offer_all(ctx, fibers, order, firsts, mask, (slots, heaps.keys, heaps.places))
    return heaps


def best_of_small(
    ctx: ExecContext, fibers: Segments, slots: Tensor, largest: bool
) -> tuple[Tensor, Tensor]:
    """Gives the values and the places, as columns, by one call of a kernel."""
    dtype, count = fibers.matrix.dtype, slots.item(-1)
    values, places = ctx.budget.empty((count, 1), dtype), ctx.budget.empty((count,), INT64)
    heaps = slots, ctx.budget.empty((count,), INT64), places
    _offer_all(ctx, fibers, order_of(dtype, not largest), NO_ROWS, None, heaps, values=values)
    return values, places[:, None]


def _offer_all(
    ctx: ExecContext,
    fibers: Segments,
    order: Order,
    firsts: Tensor,
    mask: Mask | None,
    heaps: tuple[Tensor, Tensor, Tensor],
    *,
    is_only_offer: bool = True,
    values: Tensor | None = None,
) -> None:
    bits, offsets, slots = flat_bits(ctx, fibers.matrix), fibers.offsets, heaps[0]
    flags = (NO_ROWS, offsets) if mask is None else (mask.flags.view(np.int8), mask.starts)
    out = np.empty(0, bits.dtype) if values is None else values.ravel().view(bits.dtype)
    longest = len(bits) if len(bits) <= TUNING.topk_piece else longest_of(ctx, offsets)

    def cost_before(fiber: int) -> float:
        read = offsets.item(fiber) * (bits.itemsize + bool(mask)) + fiber * SEGMENT_COST
        return float(read + slots.item(fiber) * _SLOT_COST * is_only_offer)

    arguments = bits, offsets, order, firsts, *flags, *heaps, is_only_offer, out
    scratch = 2 * (longest // BLOCK + 1), INT64
    parallel_for(ctx, _offer, arguments, len(offsets) - 1, cost_before, scratch=scratch)


@inline
def _beats(key: int, place: int, other_key: int, other_place: int) -> bool:
    return (key > other_key) | ((key == other_key) & (place < other_place))


@inline
def _replace_root(keys: CountsOut, places: CountsOut, size: int, key: int, place: int) -> None:
    at, child = 0, 1
    while child < size:
        left, right = np.uint64(child), np.uint64(min(child + 1, size - 1))
        child += _beats(keys[left], places[left], keys[right], places[right])
        worse = np.uint64(child)
        if not _beats(key, place, keys[worse], places[worse]):
            break
        keys[np.uint64(at)], places[np.uint64(at)] = keys[worse], places[worse]
        at, child = child, 2 * child + 1
    keys[at], places[at] = key, place


@inline
def _sort_heap(keys: CountsOut, places: CountsOut) -> None:
    for size in range(len(keys) - 1, 0, -1):
        key, place = keys[size], places[size]
        keys[size], places[size] = keys[0], places[0]
        _replace_root(keys, places, size, key, place)


@inline
def _scattered(step: int, count: int) -> int:
    """Steps 0 to `_scatter_steps(count)` give each number below `count` once, and some above.

    In this order any data is like random data; in its own, rising data would fill a heap anew
    with every entry.
    """
    # The stride is odd and the number of steps is a power of two, so no number comes twice.
    stride = _scatter_steps(count) * _GOLDEN_SHARE >> 32 | 1
    return step * stride & (_scatter_steps(count) - 1)


@inline
def _scatter_steps(count: int) -> int:
    power_of_two: int = 1 << bit_length(max(count - 1, 0))
    return power_of_two


@inline
def _floor_of_best(keys: Counts, count: int, low: int, high: int) -> int:
    """Finds a key from `low` to `high` that `count` keys reach, and few more, or gives `low`."""
    while low < high:
        middle, reaching = (low >> 1) + (high >> 1) + ((low | high) & 1), 0
        for i in range(len(keys)):
            reaching += keys[i] >= middle
        if count <= reaching <= count + count // 8:
            return middle
        low, high = (middle, high) if reaching >= count else (low, middle - 1)
    return low


@kernel(warm=["int32 int64 int32", "int64", "int32 int8 int32", "int64 int8 int64"])
def _offer(
    bits: Items,
    offsets: Counts,
    order: Order,
    firsts: Counts,
    all_flags: Items,
    flag_starts: Counts,
    slots: Counts,
    all_keys: CountsOut,
    all_places: CountsOut,
    is_only_offer: bool,
    values: ItemsOut,
    room: CountsOut,
    start: int,
    stop: int,
) -> None:
    """The only offer also clears the heaps and sorts them, and fills `values` if there are any."""
    highest, chosen = room, room[len(room) // 2 :]
    for i in range(start, stop):
        fiber, first = bits[offsets[i] : offsets[i + 1]], firsts[i] if len(firsts) else 0
        flags = all_flags[flag_starts[i] : flag_starts[i] + len(fiber)]
        keys, places = all_keys[slots[i] : slots[i + 1]], all_places[slots[i] : slots[i + 1]]
        if len(keys) == 0:
            continue
        for slot in range(len(keys) if is_only_offer else 0):
            keys[slot], places[slot] = LOWEST, NOWHERE
        blocks, blocks_read, low, high = (len(fiber) + BLOCK - 1) // BLOCK, 0, NOWHERE, LOWEST
        for block in range(blocks):
            key, wanted = LOWEST, flags_at(flags, block * BLOCK)
            if item_bytes(flags) == 1:
                prefetch_ahead(flags, block * BLOCK, BLOCK)
            if wanted:
                prefetch_ahead(fiber, block * BLOCK, BLOCK)
                key = highest_key(fiber, block * BLOCK, order, wanted)
                blocks_read, low, high = blocks_read + 1, min(low, key), max(high, key)
            highest[block] = key
        floor, count = keys[0], 0
        if blocks_read >= len(keys):
            floor = _floor_of_best(highest[:blocks], len(keys), max(low, floor), high)
        for block in range(blocks):
            chosen[count] = block
            count += highest[block] >= floor
        for step in range(_scatter_steps(count)):
            if _scattered(step, count) >= count:
                continue
            block = chosen[_scattered(step, count)]
            if not _beats(highest[block], first + block * BLOCK, keys[0], places[0]):
                continue
            candidates = flags_at(flags, block * BLOCK)
            if candidates:
                candidates &= keys_reaching(fiber, block * BLOCK, order, max(floor, keys[0]))
            while candidates:
                at = block * BLOCK + trailing_zeros(candidates)
                candidates = without_lowest_bit(candidates)
                key = key_of(fiber[at], order)
                if _beats(key, first + at, keys[0], places[0]):
                    _replace_root(keys, places, len(keys), key, first + at)
        if is_only_offer:
            _sort_heap(keys, places)
        for slot in range(len(keys) if len(values) else 0):
            values[slots[i] + slot] = fiber[places[slot]]


@kernel()
def offer_columns(
    bits: Items,
    order: Order,
    first: int,
    slots: Counts,
    all_keys: CountsOut,
    all_places: CountsOut,
    floors: ItemsOut,
) -> None:
    """No heap is empty. `floors` mirrors their roots, so a row is tested against all at once."""
    fibers = len(slots) - 1
    rows = len(bits) // fibers
    lowest = -1 << (8 * item_bytes(bits) - 1)
    for i in range(fibers):
        floors[i] = max(all_keys[slots[i]], lowest)
    for step in range(_scatter_steps(rows)):
        row = _scattered(step, rows)
        if row >= rows:
            continue
        line = bits[row * fibers : (row + 1) * fibers]
        for block in range(0, fibers, BLOCK):
            candidates = keys_reaching(line, block, order, floors)
            while candidates:
                i = block + trailing_zeros(candidates)
                candidates = without_lowest_bit(candidates)
                keys, places = all_keys[slots[i] :], all_places[slots[i] :]
                key = key_of(line[i], order)
                if _beats(key, first + row, keys[0], places[0]):
                    _replace_root(keys, places, slots[i + 1] - slots[i], key, first + row)
                    floors[i] = max(keys[0], lowest)


@kernel(warm=["int64"])
def _merge(
    keys: Counts,
    places: Counts,
    offsets: Counts,
    slots: Counts,
    all_keys: CountsOut,
    all_places: CountsOut,
    start: int,
    stop: int,
) -> None:
    for i in range(start, stop):
        own_keys, own_places = all_keys[slots[i] :], all_places[slots[i] :]
        for at in range(offsets[i], offsets[i + 1]):
            if _beats(keys[at], places[at], own_keys[0], own_places[0]):
                _replace_root(own_keys, own_places, slots[i + 1] - slots[i], keys[at], places[at])


@kernel(warm=["int64"])
def _finish(slots: Counts, keys: CountsOut, places: CountsOut, start: int, stop: int) -> None:
    for i in range(start, stop):
        _sort_heap(keys[slots[i] : slots[i + 1]], places[slots[i] : slots[i + 1]])
