"""Packs a batch of fibers as rows of plain integers, for NumPy to sort, and unpacks them."""

import numpy as np

from ...ordering import Order
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..simd.intrinsics import bit_length, copy_items, fill_items, item_bytes
from ..simd.order import key_of

# `survey` gives each fiber one of these states.
DONE, IN_RUNS, DISORDERED = range(3)
# With runs of this usual length, merging them beats sorting anew.
_LONG_RUN = 1 << 14
# The order of so many entries is checked without a branch.
_STRETCH = 512
# Past this, an insertion sort of ties is slower than sorting again.
_MOVES_AN_ITEM = 4


@kernel()
def copy_if_sorted(
    bits: Items, offsets: Counts, batch: Counts, order: Order, out: ItemsOut
) -> bool:
    """Gives whether every fiber was in order. It stops at the first stretch that is not."""
    for fiber in batch:
        for start in range(offsets[fiber], offsets[fiber + 1], _STRETCH):
            run, is_sorted = bits[start : min(start + _STRETCH + 1, offsets[fiber + 1])], True
            following = run[1:]
            for j in range(len(following)):
                is_sorted &= key_of(run[j], order) <= key_of(following[j], order)
            if not is_sorted:
                return False
            copy_items(out, start, run, 0, len(run))
    return True


@kernel()
def pack_values(
    bits: Items,
    offsets: Counts,
    batch: Counts,
    magnitude: int,
    nans: int,
    flip: int,
    packed: ItemsOut,
) -> None:
    """Unlike `key_of`, this can be undone. Subtracting `nans` wraps negative NaNs to the top."""
    width = len(packed) // len(batch)
    last = ~(-1 << (8 * item_bytes(packed) - 1))
    for i in range(len(batch)):
        fiber, row = bits[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        for j in range(len(fiber)):
            row[j] = bits.dtype.type(
                ((fiber[j] ^ (magnitude if fiber[j] < 0 else 0)) - nans) ^ flip
            )
        fill_items(row, len(fiber), width - len(fiber), last)


@kernel()
def unpack_values(
    packed: Items,
    offsets: Counts,
    batch: Counts,
    magnitude: int,
    nans: int,
    flip: int,
    out: ItemsOut,
) -> None:
    width = len(packed) // len(batch)
    for i in range(len(batch)):
        fiber, row = out[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        for j in range(len(fiber)):
            key = out.dtype.type((row[j] ^ flip) + nans)
            fiber[j] = key ^ (magnitude if key < 0 else 0)


@kernel()
def survey(
    bits: Items,
    offsets: Counts,
    batch: Counts,
    order: Order,
    slots: Counts,
    out: CountsOut,
    state: CountsOut,
) -> int:
    """Finish the fibers that only rise or only fall, and mark those that a merge sort suits.

    Gives the number of both. On other fibers it stops within a few entries.
    """
    found = 0
    for i in range(len(batch)):
        fiber = bits[offsets[batch[i]] : offsets[batch[i] + 1]]
        following, last = fiber[1:], len(fiber) - 1
        falls = seen = 0
        while seen < last and min(falls, seen - falls) <= last // _LONG_RUN:
            left, right = fiber[seen:], following[seen : seen + max(seen, 8)]
            for j in range(len(right)):
                falls += key_of(right[j], order) < key_of(left[j], order)
            seen += len(right)
        breaks = min(falls, seen - falls)
        state[i] = DONE if breaks == 0 else IN_RUNS if breaks <= last // _LONG_RUN else DISORDERED
        found += state[i] != DISORDERED
        if breaks == 0:
            target = out[slots[batch[i]] : slots[batch[i] + 1]]
            for j in range(len(target)):
                target[j] = last - j if falls else j
    return found


_PACKINGS = ("int32 uint32", "int32 uint64", "int64 uint32", "int64 uint64")


@kernel(warm=_PACKINGS)
def pack_places(
    bits: Items, offsets: Counts, batch: Counts, order: Order, packed: ItemsOut, inexact: CountsOut
) -> None:
    width = len(packed) // len(batch)
    place_bits = bit_length(width - 1)
    for i in range(len(batch)):
        fiber, row = bits[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        low = high = key_of(fiber[0], order)
        for j in range(len(fiber)):
            low, high = min(low, key_of(fiber[j], order)), max(high, key_of(fiber[j], order))
        room = 8 * item_bytes(packed) - place_bits
        dropped = max(bit_length(np.uint64(high) - np.uint64(low)) - room, 0)
        for j in range(len(fiber)):
            rank = np.uint64(key_of(fiber[j], order)) - np.uint64(low)
            row[j] = (rank >> np.uint64(dropped) << np.uint64(place_bits)) | np.uint64(j)
        fill_items(row, len(fiber), width - len(fiber), -1)
        inexact[i] = dropped


@kernel(warm=_PACKINGS)
def unpack_places(
    bits: Items,
    offsets: Counts,
    batch: Counts,
    order: Order,
    packed: ItemsOut,
    inexact: CountsOut,
    slots: Counts,
    out: CountsOut,
) -> None:
    """Clears `inexact` for each fiber that it could finish."""
    width = len(packed) // len(batch)
    place_mask = np.uint64((1 << bit_length(width - 1)) - 1)
    for i in range(len(batch)):
        fiber, row = bits[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        if inexact[i] and _settle_ties(fiber, order, row, place_mask):
            inexact[i] = 0
        target = out[slots[batch[i]] : slots[batch[i] + 1]]
        for j in range(len(target)):
            target[j] = row[j] & place_mask


@inline
def _settle_ties(fiber: Items, order: Order, row: ItemsOut, place_mask: np.uint64) -> bool:
    """Insertion-sort entries whose shortened keys tie. Gives up if that is not cheap."""
    moves_left = _MOVES_AN_ITEM * len(fiber)
    following = row[1:]
    for j in range(len(fiber) - 1):
        entry = following[j]
        if entry ^ row[j] > place_mask:
            continue
        key, at = key_of(fiber[entry & place_mask], order), j + 1
        while at and entry ^ row[at - 1] <= place_mask:
            if key_of(fiber[row[at - 1] & place_mask], order) <= key:
                break
            row[at] = row[at - 1]
            at -= 1
        row[at] = entry
        moves_left -= j + 1 - at
        if moves_left < 0:
            return False
    return True


@kernel(warm=["int64"])
def put_keys(bits: Items, order: Order, out: CountsOut) -> None:
    for i in range(len(out)):
        out[i] = key_of(bits[i], order)
