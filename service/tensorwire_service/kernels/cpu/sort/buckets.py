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
from ..parallel.split import touch_pages
from ..pointwise.drivers import copied, copy_into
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


class _Survey(NamedTuple):
    lowest: int
    highest: int
    # So many keys are below the one before.
    falls: int


def partition(
    ctx: ExecContext, source: Entries, order: Order, wanted: int, room: Callable[[int], Entries]
) -> tuple[Entries, list[slice]]:
    """Move at least the `wanted` lowest into `room(count)`. Gives that, and the parts to sort."""
    survey = _survey(ctx, source.bits, order)
    if survey.falls in (0, len(source.bits) - 1):
        return _copied_in_order(ctx, source, room(wanted), survey.falls > 0), []
    target, bounds = _partition_once(ctx, source, order, survey, wanted, room)
    unsorted = []
    for start, stop in pairwise(bounds):
        bucket = target.sliced(slice(start, stop))
        if 1 < stop - start <= TUNING.max_bucket:
            unsorted.append(slice(start, stop))
        elif stop - start > 1 and _survey(ctx, bucket.bits, order).falls:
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


def _survey(ctx: ExecContext, bits: Tensor, order: Order) -> _Survey:
    found: list[tuple[int, int, int]] = []

    def task(start: int, stop: int) -> None:
        found.append(_survey_keys(ctx, bits[start : stop + 1], order))

    ctx.split(task, len(bits), bits.nbytes)
    lows, highs, falls = zip(*found, strict=True)
    return _Survey(min(lows), max(highs), sum(falls))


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
    survey: _Survey,
    wanted: int,
    room: Callable[[int], Entries],
) -> tuple[Entries, list[int]]:
    """Gives the entries, and the bounds of the buckets. Those past `wanted` are left out."""
    size, spread = len(source.bits), survey.highest - survey.lowest
    shift = max(spread.bit_length() - TUNING.bucket_bin_bits, 0)
    binning = (order, survey.lowest, shift)
    # Each share has counts of its own, which tell it where in each bucket to write.
    shares = max(ctx.pool.threads, -(-size // TUNING.max_bucket))
    ends = [size * share // shares for share in range(shares + 1)]
    counts = ctx.budget.empty((shares, (spread >> shift) + 1), INT64)

    def count(start: int, stop: int) -> None:
        for share in range(start, stop):
            counts[share] = 0
            _count_bins(ctx, source.bits[ends[share] : ends[share + 1]], *binning, counts[share])

    ctx.split(count, shares, size * _ITEM_COST)
    opens_bucket = _bucket_openings(counts.sum(0), size)
    bucket_of = opens_bucket.cumsum() - 1
    sizes = np.add.reduceat(counts, np.flatnonzero(opens_bucket), axis=1)
    cursors = np.ascontiguousarray(sizes.T.cumsum().reshape(-1, shares).T - sizes)
    starts = [*cursors[0].tolist(), size]
    buckets = int(cursors[0].searchsorted(wanted))
    target = room(starts[buckets])
    for array in target:
        touch_pages(ctx, array)

    def move(start: int, stop: int) -> None:
        for share in range(start, stop):
            to = (bucket_of, cursors[share, :buckets], *target)
            _move(ctx, *source, *binning, *to, ends[share], ends[share + 1])

    ctx.split(move, shares, size * _ITEM_COST)
    return target, starts[: buckets + 1]


def _bucket_openings(in_bin: Tensor, size: int) -> Tensor:
    """Marks the bins that start a bucket. A bucket is one bin, or at most twice the usual size."""
    usual = min(max(TUNING.usual_bucket, size // _MOST_BUCKETS), TUNING.max_bucket // 2)
    crossings = np.diff((in_bin.cumsum() - in_bin) // usual, prepend=-1)
    openings: Tensor = (crossings > 0) | (in_bin > usual)
    return openings


@kernel()
def _survey_keys(bits: Items, order: Order) -> tuple[int, int, int]:
    low = high = key_of(bits[0], order)
    following, falls = bits[1:], 0
    for i in range(len(following)):
        key = key_of(following[i], order)
        low, high = min(low, key), max(high, key)
        falls += key < key_of(bits[i], order)
    return low, high, falls


@inline
def _bin_of(item: int, order: Order, lowest: int, shift: int) -> np.uint64:
    return (np.uint64(key_of(item, order)) - np.uint64(lowest)) >> np.uint64(shift)


@kernel()
def _count_bins(bits: Items, order: Order, lowest: int, shift: int, counts: CountsOut) -> None:
    for i in range(len(bits)):
        counts[_bin_of(bits[i], order, lowest, shift)] += 1


@kernel()
def _move(
    bits: Items,
    places: Counts,
    order: Order,
    lowest: int,
    shift: int,
    bucket_of: Counts,
    cursors: CountsOut,
    out_bits: ItemsOut,
    out_places: CountsOut,
    start: int,
    stop: int,
) -> None:
    share = bits[start:stop]
    for i in range(len(share)):
        bucket = np.uint64(bucket_of[_bin_of(share[i], order, lowest, shift)])
        if bucket < np.uint64(len(cursors)):
            at = np.uint64(cursors[bucket])
            cursors[bucket] += 1
            out_bits[at] = share[i]
            if len(out_places):
                out_places[at] = places[start + i] if len(places) else start + i
