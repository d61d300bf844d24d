"""Selects a large k: finds a key that just enough entries reach, and sorts only those."""

from typing import Any

import numpy as np
from numba import types

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ...layout import Segments, lengths_of, longest_of, running_offsets, stretches
from ...ordering import Order, order_of
from ..indexing.gather import pick
from ..jit import Counts, CountsOut, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import SEGMENT_COST
from ..pointwise.drivers import flat_bits
from ..simd.blocks import BLOCK, for_block
from ..simd.emitting import I64, for_steps, like
from ..simd.intrinsics import intrinsic, trailing_zeros, without_lowest_bit
from ..simd.memory import Memory
from ..simd.order import key_of
from ..simd.vectors import Variable, Vector, signed, zeros
from ..sort.sorting import lowest_places

# With room for this fraction more candidates than are wanted, and a few, the search ends sooner.
_SPARE_SHARE, _LEAST_SPARE = 4, 4
# Each byte of an entry is read about a dozen times from the cache.
_BYTE_COST = 4
_COUNTED_AT_ONCE = 32


def best_by_threshold(ctx: ExecContext, fibers: Segments, slots: Tensor, largest: bool) -> Tensor:
    """Gives each fiber's best positions, best first."""
    offsets, bits = fibers.offsets, flat_bits(ctx, fibers.matrix)
    room, lengths = lengths_of(ctx, slots), lengths_of(ctx, offsets)
    for part in stretches(ctx, len(room)):
        room[part] = np.minimum(
            room[part] + room[part] // _SPARE_SHARE + _LEAST_SPARE, lengths[part]
        )
    bounds, longest = running_offsets(ctx, room), longest_of(ctx, offsets)
    keys, places = (ctx.budget.empty((bounds.item(-1), 1), each) for each in (bits.dtype, INT64))
    ctx.budget.reserve(ctx.pool.threads * (longest + 2 * BLOCK) * bits.itemsize)
    order = order_of(fibers.matrix.dtype, reverse=not largest)

    def cost_before(fiber: int) -> float:
        return float(offsets.item(fiber) * bits.itemsize * _BYTE_COST + fiber * SEGMENT_COST)

    arguments = bits, offsets, order, slots, bounds, keys.ravel(), places.ravel()
    scratch = longest + -longest % BLOCK, bits.dtype
    parallel_for(ctx, _candidates, arguments, fibers.batch, cost_before, scratch=scratch)
    chosen = lowest_places(ctx, Segments(keys, bounds), order_of(keys.dtype, reverse=True), slots)
    return pick(ctx, Segments(places, bounds), chosen[:, None], slots).ravel()


@intrinsic
def _reaching(_: Any, keys: Any, _start: Any, _floor: Any) -> Any:
    """Gives a mask whose bit i tells whether keys[start + i] is at or above the floor."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def body(block: Any, present: Any) -> Any:
            reaches = builder.icmp_signed(">=", block, like(builder, arguments[2], block.type))
            return builder.bitcast(builder.and_(reaches, present), I64)

        return for_block(context, builder, keys, arguments[0], arguments[1], body)

    return types.int64(keys, types.int64, types.int64), emit


@intrinsic
def _count_reaching(_: Any, keys: Any, _floor: Any) -> Any:
    """Counts over whole blocks. Adding up in vectors is quicker than counting the bits of masks."""
    dtype = signed(keys.dtype.bitwidth // 8)
    counted_as = signed(max(dtype.itemsize, 4))

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(keys)(context, builder, arguments[0])
        x = Memory(context, builder, builder.ptrtoint(array.data, I64), dtype, _COUNTED_AT_ONCE)
        floor = zeros(builder, dtype, x.lanes)
        floor = floor.holding(like(builder, arguments[1], floor.value.type))
        counts = Variable(zeros(builder, counted_as, x.lanes))

        def count(at: Any) -> None:
            counts.set(counts.get() + (x.load(at) >= floor).astype(counted_as))

        for_steps(builder, I64(0), array.nitems, x.lanes, count)
        return counts.get().folded(Vector.__add__).astype(INT64).item()

    return types.int64(keys, types.int64), emit


@kernel()
def _candidates(
    bits: Items,
    offsets: Counts,
    order: Order,
    slots: Counts,
    bounds: Counts,
    all_keys: ItemsOut,
    all_places: CountsOut,
    room: ItemsOut,
    start: int,
    stop: int,
) -> None:
    """Lists candidates in the order of their places. Spare room gets a key that loses every tie."""
    for i in range(start, stop):
        fiber, at, end = bits[offsets[i] : offsets[i + 1]], bounds[i], bounds[i + 1]
        if at == end:
            continue
        keys, wanted = room[: len(fiber)], slots[i + 1] - slots[i]
        least = most = key_of(fiber[0], order)
        for j in range(len(fiber)):
            keys[j] = key = key_of(fiber[j], order)
            least, most = min(least, key), max(most, key)
        # No floor that is tried is as low as this padding.
        padded = room[: -(-len(fiber) // BLOCK) * BLOCK]
        for j in range(len(fiber), len(padded)):
            padded[j] = least
        # `reaching` keys are at or above `low`, and `above`, too few, are above `high`.
        low, high, reaching, above = least + 0, most + 0, len(fiber), 0
        while reaching > end - at and low < high:
            middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
            count = _count_reaching(padded, middle)
            if count >= wanted:
                low, reaching = middle, count
            else:
                high, above = middle - 1, count
        ties_left = reaching if reaching <= end - at else end - at - above
        for block in range(0, len(keys), BLOCK):
            candidates = _reaching(keys, block, low)
            while candidates:
                place = block + trailing_zeros(candidates)
                candidates, key = without_lowest_bit(candidates), keys[np.uint64(place)]
                if key > low or ties_left > 0:
                    all_keys[np.uint64(at)], all_places[np.uint64(at)] = key, place
                    at, ties_left = at + 1, ties_left - (key == low)
        for spare in range(at, end):
            all_keys[spare], all_places[spare] = low, 0
