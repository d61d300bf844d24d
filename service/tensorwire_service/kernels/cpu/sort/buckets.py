"""Partitions a very long fiber into buckets of rising keys, each short enough for one sort call.

One pass counts the keys in even bins, and neighbouring bins make a bucket. A second pass moves
the entries, and keeps their order within a bucket. A bin that is too full is partitioned again.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import numbers_in, stretches
from ...ordering import Order
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import touch_pages
from ..pointwise.drivers import copied, copy_into
from ..reduction.extent import Survey, survey
from ..simd.intrinsics import fill_items
from ..simd.order import key_of

# Writing to more places at once is slower than sorting longer buckets.
_MOST_BUCKETS = 512
_ITEM_COST = 32


class Entries(NamedTuple):
    bits: Tensor
    # Each entry stood here in the fiber. This is empty if none has moved, or places are not needed.
    places: Tensor

    def sliced(self, used: slice) -> "Entries":
        return Entries(self.bits[used], self.places[used])


def partition(
    ctx: ExecContext, source: Entries, order: Order, wanted: int, room: Callable[[int], Entries]
) -> tuple[Entries, list[slice]]:
    """Move at least the `wanted` lowest into `room(count)`. Gives that, and the parts to sort."""
    keys = survey(ctx, source.bits, order)
    if keys.falls in (0, len(source.bits) - 1):
        return _copied_in_order(ctx, source, room(wanted), keys.falls > 0), []
    target, bounds = _partition_once(ctx, source, order, keys, wanted, room)
    unsorted = []
    for start, stop in pairwise(bounds):
        bucket = target.sliced(slice(start, stop))
        if 1 < stop - start <= TUNING.max_bucket:
            unsorted.append(slice(start, stop))
        elif stop - start > 1 and survey(ctx, bucket.bits, order).falls:
            parts = _partition_in_place(ctx, bucket, order, min(wanted, stop) - start)
            unsorted += [slice(start + part.start, start + part.stop) for part in parts]
    return target, unsorted


def _partition_in_place(
    ctx: ExecContext, bucket: Entries, order: Order, wanted: int
) -> list[slice]:
    held = ctx.budget.held
    copy = Entries(copied(ctx, bucket.bits), copied(ctx, bucket.places))
    _, unsorted = partition(ctx, copy, order, wanted, lambda count: bucket.sliced(slice(count)))
    ctx.budget.release_to(held)
    return unsorted


def _copied_in_order(
    ctx: ExecContext, source: Entries, target: Entries, backwards: bool
) -> Entries:
    step, count = -1 if backwards else 1, len(target.bits)
    copy_into(ctx, target.bits, source.bits[::step][:count])
    if len(source.places):
        copy_into(ctx, target.places, source.places[::step][:count])
        return target
    for part in stretches(ctx, len(target.places)):
        at = numbers_in(part)
        target.places[part] = len(source.bits) - 1 - at if backwards else at
    return target


def _partition_once(
    ctx: ExecContext,
    source: Entries,
    order: Order,
    keys: Survey,
    wanted: int,
    room: Callable[[int], Entries],
) -> tuple[Entries, list[int]]:
    """Gives the entries, and the bounds of the buckets. Those past `wanted` are left out."""
    size, spread = len(source.bits), keys.highest - keys.lowest
    shift = max(spread.bit_length() - TUNING.bucket_bin_bits, 0)
    binning = (order, keys.lowest, shift)
    # Each share has counts of its own, which tell it where in each bucket to write.
    shares = max(ctx.pool.threads, -(-size // TUNING.max_bucket))
    counts = ctx.budget.empty((shares, (spread >> shift) + 1), INT64)
    arguments = source.bits, *binning, shares, counts.ravel()
    parallel_for(ctx, _count_bins, arguments, shares, size * _ITEM_COST)
    opens_bucket = _bucket_openings(counts.sum(0), size)
    bucket_of = opens_bucket.cumsum() - 1
    sizes = np.add.reduceat(counts, np.flatnonzero(opens_bucket), axis=1)
    cursors = np.ascontiguousarray(sizes.T.cumsum().reshape(-1, shares).T - sizes)
    starts = [*cursors[0].tolist(), size]
    buckets = int(cursors[0].searchsorted(wanted))
    target = room(starts[buckets])
    for array in target:
        touch_pages(ctx, array)
    places = bucket_of, buckets, shares, cursors.ravel()
    parallel_for(ctx, _move, (*source, *binning, *places, *target), shares, size * _ITEM_COST)
    return target, starts[: buckets + 1]


def _bucket_openings(in_bin: Tensor, size: int) -> Tensor:
    """Marks the bins that start a bucket. A bucket is one bin, or at most twice the usual size."""
    usual = min(max(TUNING.usual_bucket, size // _MOST_BUCKETS), TUNING.max_bucket // 2)
    crossings = np.diff((in_bin.cumsum() - in_bin) // usual, prepend=-1)
    openings: Tensor = (crossings > 0) | (in_bin > usual)
    return openings


@inline
def _bin_of(item: int, order: Order, lowest: int, shift: int) -> np.uint64:
    return (np.uint64(key_of(item, order)) - np.uint64(lowest)) >> np.uint64(shift)


@kernel()
def _count_bins(
    bits: Items,
    order: Order,
    lowest: int,
    shift: int,
    shares: int,
    all_counts: CountsOut,
    start: int,
    stop: int,
) -> None:
    bins = len(all_counts) // shares
    fill_items(all_counts, start * bins, (stop - start) * bins, 0)
    for share in range(start, stop):
        counts = all_counts[share * bins :]
        for item in bits[len(bits) * share // shares : len(bits) * (share + 1) // shares]:
            counts[_bin_of(item, order, lowest, shift)] += 1


@kernel()
def _move(
    bits: Items,
    places: Counts,
    order: Order,
    lowest: int,
    shift: int,
    bucket_of: Counts,
    buckets: int,
    shares: int,
    all_cursors: CountsOut,
    out_bits: ItemsOut,
    out_places: CountsOut,
    start: int,
    stop: int,
) -> None:
    """Entries of the first `buckets` buckets are moved."""
    for share in range(start, stop):
        first, cursors = (
            len(bits) * share // shares,
            all_cursors[len(all_cursors) // shares * share :],
        )
        own = bits[first : len(bits) * (share + 1) // shares]
        for i in range(len(own)):
            bucket = np.uint64(bucket_of[_bin_of(own[i], order, lowest, shift)])
            if bucket < np.uint64(buckets):
                at = np.uint64(cursors[bucket])
                cursors[bucket] += 1
                out_bits[at] = own[i]
                if len(out_places):
                    out_places[at] = places[first + i] if len(places) else first + i
