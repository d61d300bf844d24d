"""Keeps the best entries of each fiber in a heap, whose root is the worst of them.

A fiber is read once, for the highest key of each block. The best k entries all lie in the best
k blocks, so only those are opened, and the time hardly depends on the order of the data.
"""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.work import Work
from ...layout import Segments, stretches
from ...ordering import LOWEST, NOWHERE, Order, order_of
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..pointwise.drivers import flat_bits
from ..simd.blocks import BLOCK, scratch
from ..simd.intrinsics import (
    bit_length,
    item_bytes,
    prefetch_ahead,
    trailing_zeros,
    without_lowest_bit,
)
from ..simd.order import highest_key, key_of, keys_reaching

# 2**32 over the golden ratio. Steps of this share of a circle spread most evenly around it.
_GOLDEN_SHARE = 0x9E3779B9
# Filling a slot of a heap a few times, and sorting it.
SLOT_COST = 1024
_NO_VALUES = {size: np.empty(0, f"i{size}") for size in (1, 2, 4, 8)}


class Heaps:
    """Heap i has the slots slots[i] to slots[i + 1]. The caller keeps each call short."""

    def __init__(self, work: Work, slots: Tensor) -> None:
        self._work = work
        self.slots = slots
        self.keys = work.budget.empty((int(slots[-1]),), INT64)
        self.places = work.budget.empty(self.keys.shape, INT64)

    def clear(self, start: int, stop: int) -> None:
        for used in stretches(self._work, self.slots.item(stop), self.slots.item(start)):
            self.keys[used], self.places[used] = LOWEST, NOWHERE

    def offer(
        self, bits: Tensor, offsets: Tensor, order: Order, start: int, first: int = 0
    ) -> None:
        """Offer the fibers of `offsets` to the heaps from `start` on; places count from `first`."""
        blocks = np.empty((2, (offsets[1:] - offsets[:-1]).max() // BLOCK + 1), INT64)
        heaps = (self.slots[start:], self.keys, self.places)
        _offer(self._work, bits, offsets, order, first, *heaps, *blocks, _NO_VALUES[bits.itemsize])

    def offer_columns(self, bits: Tensor, order: Order, start: int, first: int) -> None:
        """As `offer`, where the fibers are the columns of a contiguous matrix."""
        floors = scratch(bits.shape[1], bits.dtype)
        heaps = (self.slots[start : start + bits.shape[1] + 1], self.keys, self.places)
        _offer_columns(self._work, bits.ravel(), order, first, *heaps, floors)

    def finish(self, start: int, stop: int) -> None:
        """Put the entries of these heaps in order, best first."""
        _finish(self._work, self.slots, self.keys, self.places, start, stop)


def best_of_small(
    work: Work, fibers: Segments, slots: Tensor, largest: bool
) -> tuple[Tensor, Tensor]:
    """The values and the places, as columns, by one call of a kernel."""
    matrix, count = fibers.matrix, slots.item(-1)
    bits, empty = flat_bits(work, matrix), work.budget.empty
    work.lane.spend(matrix.nbytes + count * SLOT_COST)
    values, places = empty((count,), bits.dtype), empty((count,), INT64)
    room = np.empty((3, count + len(bits) // BLOCK + 1), INT64)
    order, heaps = order_of(matrix.dtype, not largest), (slots, room[0], places)
    if count:
        _offer(work, bits, fibers.offsets, order, 0, *heaps, room[1], room[2], values)
    return values.view(matrix.dtype)[:, None], places[:, None]


@inline
def beats(key: int, place: int, other_key: int, other_place: int) -> bool:
    return (key > other_key) | ((key == other_key) & (place < other_place))


@inline
def replace_root(keys: CountsOut, places: CountsOut, size: int, key: int, place: int) -> None:
    at, child = 0, 1
    while child < size:
        left, right = np.uint64(child), np.uint64(min(child + 1, size - 1))
        child += beats(keys[left], places[left], keys[right], places[right])
        worse = np.uint64(child)
        if not beats(key, place, keys[worse], places[worse]):
            break
        keys[np.uint64(at)], places[np.uint64(at)] = keys[worse], places[worse]
        at, child = child, 2 * child + 1
    keys[at], places[at] = key, place


@inline
def _sort_heap(keys: CountsOut, places: CountsOut) -> None:
    for size in range(len(keys) - 1, 0, -1):
        key, place = keys[size], places[size]
        keys[size], places[size] = keys[0], places[0]
        replace_root(keys, places, size, key, place)


@inline
def scattered(step: int, count: int) -> int:
    """Turns 0 to `scatter_steps(count)` give each number below `count` once, and some above it.

    In this order any data is like random data; in its own, rising data would fill a heap anew
    with every entry.
    """
    # The step is odd and the scatter_steps are a power of two, so no number comes twice.
    stride = scatter_steps(count) * _GOLDEN_SHARE >> 32 | 1
    return step * stride & (scatter_steps(count) - 1)


@inline
def scatter_steps(count: int) -> int:
    power_of_two: int = 1 << bit_length(max(count - 1, 0))
    return power_of_two


@inline
def _floor_of_best(keys: Counts, count: int, low: int, high: int) -> int:
    """A key from `low` to `high` that `count` keys reach, and few more; else `low`."""
    while low < high:
        middle, reaching = (low >> 1) + (high >> 1) + ((low | high) & 1), 0
        for i in range(len(keys)):
            reaching += keys[i] >= middle
        if count <= reaching <= count + count // 8:
            return middle
        low, high = (middle, high) if reaching >= count else (low, middle - 1)
    return low


@kernel()
def _offer(
    bits: Items,
    offsets: Counts,
    order: Order,
    first: int,
    slots: Counts,
    all_keys: CountsOut,
    all_places: CountsOut,
    highest: CountsOut,
    chosen: CountsOut,
    values: ItemsOut,
) -> None:
    """If there are `values`, this is the only offer: it starts the heaps, and finishes them."""
    for i in range(len(offsets) - 1):
        fiber = bits[offsets[i] : offsets[i + 1]]
        keys, places = all_keys[slots[i] : slots[i + 1]], all_places[slots[i] : slots[i + 1]]
        if len(keys) == 0:
            continue
        for slot in range(len(keys) if len(values) else 0):
            keys[slot], places[slot] = LOWEST, NOWHERE
        blocks, low, high = (len(fiber) + BLOCK - 1) // BLOCK, NOWHERE, LOWEST
        for block in range(blocks):
            prefetch_ahead(fiber, block * BLOCK, BLOCK)
            key = highest[block] = highest_key(fiber, block * BLOCK, order)
            low, high = min(low, key), max(high, key)
        floor, count = keys[0], 0
        if blocks >= len(keys):
            floor = _floor_of_best(highest[:blocks], len(keys), max(low, floor), high)
        for block in range(blocks):
            chosen[count] = block
            count += highest[block] >= floor
        for step in range(scatter_steps(count)):
            if scattered(step, count) >= count:
                continue
            block = chosen[scattered(step, count)]
            if not beats(highest[block], first + block * BLOCK, keys[0], places[0]):
                continue
            candidates = keys_reaching(fiber, block * BLOCK, order, max(floor, keys[0]))
            while candidates:
                at = block * BLOCK + trailing_zeros(candidates)
                candidates = without_lowest_bit(candidates)
                key = key_of(fiber[at], order)
                if beats(key, first + at, keys[0], places[0]):
                    replace_root(keys, places, len(keys), key, first + at)
        if len(values):
            _sort_heap(keys, places)
            for slot in range(len(keys)):
                values[slots[i] + slot] = fiber[places[slot]]


@kernel()
def _offer_columns(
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
    for step in range(scatter_steps(rows)):
        row = scattered(step, rows)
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
                if beats(key, first + row, keys[0], places[0]):
                    replace_root(keys, places, slots[i + 1] - slots[i], key, first + row)
                    floors[i] = max(keys[0], lowest)


@kernel(warm=["int64"])
def _finish(slots: Counts, keys: CountsOut, places: CountsOut, start: int, stop: int) -> None:
    for i in range(start, stop):
        _sort_heap(keys[slots[i] : slots[i + 1]], places[slots[i] : slots[i + 1]])
