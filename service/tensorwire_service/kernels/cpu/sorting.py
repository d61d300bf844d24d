"""Sorts lanes: pack a cache-sized batch as integers, run NumPy's SIMD sort on it, unpack."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Tensor, is_float

from ...resources.work import Work
from ..layout import Segments, lengths_of
from .elementwise import flat_bits
from .intrinsics import bit_length, copy_items, fill_items, item_bytes
from .jit import Counts, CountsOut, Items, ItemsOut, Order, helper, kernel
from .order import key_of, order_of
from .segments import from_lanes, to_lanes

BATCH_ITEMS = 1 << 16
SHARED_LANE = 1 << 18
_UNCHECKED_LANE = 1 << 24
_ITEM_COST = 48
_MOVES_AN_ITEM = 4
_LONGEST_IN_32_BITS = {1: 1 << 24, 2: 1 << 16, 4: 1 << 11, 8: 1 << 9}
_LONG_RUN = 1 << 14
_STRETCH = 512
_DONE, _IN_RUNS, _DISORDERED = range(3)
_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)


def sort(work: Work, segments: Segments, descending: bool) -> Tensor:
    lanes = to_lanes(work, segments)
    dtype = lanes.matrix.dtype
    out = work.budget.empty(lanes.matrix.shape, dtype)
    bits, target = flat_bits(work, lanes.matrix), flat_bits(work, out)
    _, infinity, flip, _ = order = order_of(dtype, descending)
    magnitude = 2 ** (8 * dtype.itemsize - 1) - 1
    twist = (magnitude, magnitude - infinity, flip) if is_float(dtype) else (0, 0, flip)
    # NumPy's sort of 8 and 16 bits is not vectorised on most CPUs.
    packed_as = np.promote_types(bits.dtype, np.int32)

    def sort_batch(batch: Tensor, width: int) -> None:
        if _copy_if_sorted(work, bits, lanes.offsets, batch, order, target):
            return
        packed = np.empty(len(batch) * width, packed_as)
        _pack_values(work, bits, lanes.offsets, batch, *twist, packed)
        _sort_rows(work, packed.reshape(-1, width))
        _unpack_values(work, packed, lanes.offsets, batch, *twist, target)

    _in_batches(work, lanes.offsets, sort_batch, packed_as.itemsize)
    return from_lanes(work, out, segments.offsets, segments.inner)


def argsort(work: Work, segments: Segments, descending: bool) -> Tensor:
    lanes = to_lanes(work, segments)
    order = order_of(lanes.matrix.dtype, descending)
    places = lowest_places(work, lanes, order, lanes.offsets)
    return from_lanes(work, places, segments.offsets, segments.inner)


def lowest_places(work: Work, lanes: Segments, order: Order, slots: Tensor) -> Tensor:
    """Each lane's positions by rising key, stably, as many as `slots` has room for.

    The key and the position share one integer. Where the key does not fit, its low bits are
    dropped, and the few entries that then tie are put right afterwards.
    """
    out = work.budget.empty((int(slots[-1]),), INT64)
    bits, offsets = flat_bits(work, lanes.matrix), lanes.offsets

    def unfinished(batch: Tensor, width: int, packed_as: DType) -> Tensor:
        packed, inexact = np.empty(len(batch) * width, packed_as), np.empty(len(batch), INT64)
        _pack_places(work, bits, offsets, batch, order, packed, inexact)
        _sort_rows(work, packed.reshape(-1, width))
        _unpack_places(work, bits, offsets, batch, order, packed, inexact, slots, out)
        return batch.compress(inexact)

    def sort_batch(batch: Tensor, width: int) -> None:
        state = np.empty(len(batch), INT64)
        in_runs = batch[:0]
        if _survey(work, bits, offsets, batch, order, slots, out, state):
            batch, in_runs = batch[state == _DISORDERED], batch[state == _IN_RUNS]
        # 32 bits sort twice as fast, which pays while they leave enough room for the key.
        if len(batch) and width <= _LONGEST_IN_32_BITS[bits.itemsize]:
            batch = unfinished(batch, width, _UINT32)
        if len(batch):
            batch = unfinished(batch, width, _UINT64)
        for lane in (*batch.tolist(), *in_runs.tolist()):
            keys = np.empty(offsets[lane + 1] - offsets[lane], INT64)
            _keys(work, bits[offsets[lane] :], order, keys)
            target = out[slots[lane] : slots[lane + 1]]
            target[:] = keys.argsort(kind="stable")[: len(target)]

    _in_batches(work, offsets, sort_batch, 8)
    return out


def _in_batches(
    work: Work, offsets: Tensor, task: Callable[[Tensor, int], None], packed_bytes: int
) -> None:
    """Call task(lanes, width) on groups of lanes of nearly one length, the longest `width`."""
    total = int(offsets[-1])
    if not total:
        return
    lengths = lengths_of(work, offsets)
    longest = int(lengths.max())
    work.budget.reserve(2 * lengths.nbytes)
    work.budget.reserve(
        packed_bytes * min(2 * total, work.pool.threads * max(longest, BATCH_ITEMS))
    )
    if longest * len(lengths) == total:
        lanes = np.arange(len(lengths))
    else:
        lanes = lengths.astype(np.min_scalar_type(longest)).argsort(kind="stable")
        lengths = lengths[lanes]
    batches = []
    stop = len(lanes)
    while stop and (width := int(lengths[stop - 1])):
        similar = int(lengths.searchsorted(width - width // 4)) if lengths[0] < width else 0
        start = max(similar, stop - max(BATCH_ITEMS // width, 1))
        batches.append((lanes[start:stop], width))
        stop = start

    def run(start: int, stop: int) -> None:
        for batch, width in batches[start:stop]:
            task(batch, width)

    work.split(run, len(batches), total * _ITEM_COST)


def _sort_rows(work: Work, packed: Tensor) -> None:
    if len(packed) == 1:
        share = packed.size // work.pool.threads + 1
        _sort_shared(work, packed[0], min(max(share, SHARED_LANE), _UNCHECKED_LANE))
    else:
        packed.sort()


def _sort_shared(work: Work, lane: Tensor, longest: int) -> None:
    """Split a long lane at its median, so that threads can sort the halves."""
    if len(lane) <= longest:
        lane.sort()
        return
    middle = len(lane) // 2
    lane.partition(middle)
    halves = (lane[:middle], lane[middle:])

    def sort_halves(start: int, stop: int) -> None:
        for half in halves[start:stop]:
            _sort_shared(work, half, longest)

    work.split(sort_halves, 2, len(lane) * _ITEM_COST)


@kernel()
def _copy_if_sorted(
    bits: Items, offsets: Counts, batch: Counts, order: Order, out: ItemsOut
) -> bool:
    """Whether every lane was in order. It stops at the first stretch that is not."""
    for lane in batch:
        for start in range(offsets[lane], offsets[lane + 1], _STRETCH):
            run, is_sorted = bits[start : min(start + _STRETCH + 1, offsets[lane + 1])], True
            following = run[1:]
            for j in range(len(following)):
                is_sorted &= key_of(run[j], order) <= key_of(following[j], order)
            if not is_sorted:
                return False
            copy_items(out, start, run, 0, len(run))
    return True


@kernel()
def _pack_values(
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
        lane, row = bits[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        for j in range(len(lane)):
            row[j] = bits.dtype.type(((lane[j] ^ (magnitude if lane[j] < 0 else 0)) - nans) ^ flip)
        fill_items(row, len(lane), width - len(lane), last)


@kernel()
def _unpack_values(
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
        lane, row = out[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        for j in range(len(lane)):
            key = out.dtype.type((row[j] ^ flip) + nans)
            lane[j] = key ^ (magnitude if key < 0 else 0)


@kernel()
def _survey(
    bits: Items,
    offsets: Counts,
    batch: Counts,
    order: Order,
    slots: Counts,
    out: CountsOut,
    state: CountsOut,
) -> int:
    """Finish the lanes that only rise or only fall, and mark those that a merge sort suits.

    Gives the number of both. On other lanes it stops within a few entries.
    """
    found = 0
    for i in range(len(batch)):
        lane = bits[offsets[batch[i]] : offsets[batch[i] + 1]]
        following, last = lane[1:], len(lane) - 1
        falls = seen = 0
        while seen < last and min(falls, seen - falls) <= last // _LONG_RUN:
            left, right = lane[seen:], following[seen : seen + max(seen, 8)]
            for j in range(len(right)):
                falls += key_of(right[j], order) < key_of(left[j], order)
            seen += len(right)
        turns = min(falls, seen - falls)
        state[i] = _DONE if turns == 0 else _IN_RUNS if turns <= last // _LONG_RUN else _DISORDERED
        found += state[i] != _DISORDERED
        if turns == 0:
            target = out[slots[batch[i]] : slots[batch[i] + 1]]
            for j in range(len(target)):
                target[j] = last - j if falls else j
    return found


_PACKINGS = ("int32 uint32", "int32 uint64", "int64 uint32", "int64 uint64")


@kernel(warm=_PACKINGS)
def _pack_places(
    bits: Items, offsets: Counts, batch: Counts, order: Order, packed: ItemsOut, inexact: CountsOut
) -> None:
    width = len(packed) // len(batch)
    place_bits = bit_length(width - 1)
    for i in range(len(batch)):
        lane, row = bits[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        low = high = key_of(lane[0], order)
        for j in range(len(lane)):
            low, high = min(low, key_of(lane[j], order)), max(high, key_of(lane[j], order))
        room = 8 * item_bytes(packed) - place_bits
        dropped = max(bit_length(np.uint64(high) - np.uint64(low)) - room, 0)
        for j in range(len(lane)):
            rank = np.uint64(key_of(lane[j], order)) - np.uint64(low)
            row[j] = (rank >> np.uint64(dropped) << np.uint64(place_bits)) | np.uint64(j)
        fill_items(row, len(lane), width - len(lane), -1)
        inexact[i] = dropped


@kernel(warm=_PACKINGS)
def _unpack_places(
    bits: Items,
    offsets: Counts,
    batch: Counts,
    order: Order,
    packed: ItemsOut,
    inexact: CountsOut,
    slots: Counts,
    out: CountsOut,
) -> None:
    """Clears `inexact` for each lane that it could finish."""
    width = len(packed) // len(batch)
    place_mask = np.uint64((1 << bit_length(width - 1)) - 1)
    for i in range(len(batch)):
        lane, row = bits[offsets[batch[i]] : offsets[batch[i] + 1]], packed[i * width :]
        if inexact[i] and _settle_ties(lane, order, row, place_mask):
            inexact[i] = 0
        target = out[slots[batch[i]] : slots[batch[i] + 1]]
        for j in range(len(target)):
            target[j] = row[j] & place_mask


@helper
def _settle_ties(lane: Items, order: Order, row: ItemsOut, place_mask: np.uint64) -> bool:
    """Insertion-sort entries whose shortened keys tie. Gives up if that is not cheap."""
    moves_left = _MOVES_AN_ITEM * len(lane)
    following = row[1:]
    for j in range(len(lane) - 1):
        entry = following[j]
        if entry ^ row[j] > place_mask:
            continue
        key, at = key_of(lane[entry & place_mask], order), j + 1
        while at and entry ^ row[at - 1] <= place_mask:
            if key_of(lane[row[at - 1] & place_mask], order) <= key:
                break
            row[at] = row[at - 1]
            at -= 1
        row[at] = entry
        moves_left -= j + 1 - at
        if moves_left < 0:
            return False
    return True


@kernel(warm=["int64"])
def _keys(bits: Items, order: Order, out: CountsOut) -> None:
    for i in range(len(out)):
        out[i] = key_of(bits[i], order)
