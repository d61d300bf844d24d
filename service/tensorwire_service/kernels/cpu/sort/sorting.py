"""Sorts fibers: pack a cache-sized batch as integers, run NumPy's SIMD sort on it, unpack."""

from collections.abc import Callable
from itertools import accumulate
from math import ceil
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Tensor, is_float

from ....resources.context import ExecContext, Task
from ....resources.tuning import TUNING
from ...layout import NO_ROWS, Segments, stretches
from ...ordering import Order, order_of
from ..indexing.segments import from_fibers, to_fibers
from ..parallel.split import split_uneven
from ..pointwise.drivers import copy_into, flat_bits
from . import packing
from .buckets import Entries, partition

# NumPy sorts 64 bits far more slowly than 32, so partitioning pays on fibers this much shorter.
_PARTITIONED_SOONER = 8
_ITEM_COST = 48
# The smallest batch is this fraction of the largest.
_LEAST_BATCH_SHARE = 4
# For each item size, positions in a longer fiber would leave too few of 32 bits for the keys.
_LONGEST_IN_32_BITS = {1: 1 << 24, 2: 1 << 16, 4: 1 << 11, 8: 1 << 9}
# Sorting a bucket holds up to three arrays of int64 at once.
_BUCKET_ITEM_BYTES = 24
_UINT32, _UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)


class _Batch(NamedTuple):
    """Fibers of nearly one length."""

    fibers: Tensor
    # The longest fiber has this length.
    width: int


def sort(
    ctx: ExecContext, segments: Segments, descending: bool, *, is_bucket: bool = False
) -> Tensor:
    fibers = to_fibers(ctx, segments)
    dtype = fibers.matrix.dtype
    out = ctx.budget.empty(fibers.matrix.shape, dtype)
    bits, target = flat_bits(ctx, fibers.matrix), flat_bits(ctx, out)
    order = order_of(dtype, descending)
    magnitude = 2 ** (8 * dtype.itemsize - 1) - 1
    twist = (magnitude, magnitude - order.infinity) if is_float(dtype) else (0, 0)
    # NumPy's sort of 8 and 16 bits is not vectorised on most CPUs.
    packed_as = np.promote_types(bits.dtype, np.int32)

    def sort_batch(batch: Tensor, width: int) -> None:
        if packing.copy_if_sorted(ctx, bits, fibers.offsets, batch, order, target):
            return
        packed = np.empty(len(batch) * width, packed_as)
        packing.pack_values(ctx, bits, fibers.offsets, batch, *twist, order.flip, packed)
        _sort_rows(ctx, packed.reshape(-1, width))
        packing.unpack_values(ctx, packed, fibers.offsets, batch, *twist, order.flip, target)

    def sort_long(fiber: int) -> None:
        used = slice(*fibers.offsets[fiber : fiber + 2])
        result = Entries(target[used], NO_ROWS)
        _, unsorted = partition(
            ctx, Entries(bits[used], NO_ROWS), order, len(out[used]), lambda _: result
        )

        def sort_bucket(alone: ExecContext, bucket: slice) -> None:
            values = out[used][bucket]
            values[...] = sort(alone, _one_fiber(values), descending, is_bucket=True)

        _in_buckets(ctx, unsorted, sort_bucket)

    partitions_sooner = packed_as.itemsize == 8 and not is_bucket
    longest = TUNING.max_bucket // (_PARTITIONED_SOONER if partitions_sooner else 1)
    _in_batches(ctx, fibers.offsets, sort_batch, sort_long, longest, packed_as.itemsize)
    return from_fibers(ctx, out, segments.offsets, segments.inner)


def argsort(ctx: ExecContext, segments: Segments, descending: bool) -> Tensor:
    fibers = to_fibers(ctx, segments)
    order = order_of(fibers.matrix.dtype, descending)
    places = lowest_places(ctx, fibers, order, fibers.offsets)
    return from_fibers(ctx, places, segments.offsets, segments.inner)


def lowest_places(
    ctx: ExecContext, fibers: Segments, order: Order, slots: Tensor, *, is_bucket: bool = False
) -> Tensor:
    """Gives each fiber's positions by rising key, stably, as many as `slots` has room for.

    The key and the position share one integer. Where the key does not fit, its low bits are
    dropped, and the few entries that then tie are put right afterwards.
    """
    out = ctx.budget.empty((int(slots[-1]),), INT64)
    bits, offsets = flat_bits(ctx, fibers.matrix), fibers.offsets

    def unfinished(batch: Tensor, width: int, packed_as: DType) -> Tensor:
        packed, inexact = np.empty(len(batch) * width, packed_as), np.empty(len(batch), INT64)
        packing.pack_places(ctx, bits, offsets, batch, order, packed, inexact)
        _sort_rows(ctx, packed.reshape(-1, width))
        packing.unpack_places(ctx, bits, offsets, batch, order, packed, inexact, slots, out)
        return batch.compress(inexact)

    def sort_batch(batch: Tensor, width: int) -> None:
        state = np.empty(len(batch), INT64)
        in_runs = batch[:0]
        if packing.survey(ctx, bits, offsets, batch, order, slots, out, state):
            batch, in_runs = batch[state == packing.DISORDERED], batch[state == packing.IN_RUNS]
        # 32 bits sort twice as fast, which pays while they leave enough room for the key.
        if len(batch) and width <= _LONGEST_IN_32_BITS[bits.itemsize]:
            batch = unfinished(batch, width, _UINT32)
        if len(batch):
            batch = unfinished(batch, width, _UINT64)
        for fiber in (*batch.tolist(), *in_runs.tolist()):
            ctx.deadline.check()
            keys = np.empty(offsets[fiber + 1] - offsets[fiber], INT64)
            packing.put_keys(ctx, bits[offsets[fiber] :], order, keys)
            target = out[slots[fiber] : slots[fiber + 1]]
            target[:] = keys.argsort(kind="stable")[: len(target)]

    def sort_long(fiber: int) -> None:
        source = bits[offsets[fiber] : offsets[fiber + 1]]
        _lowest_of_long_fiber(ctx, source, order, out[slots[fiber] : slots[fiber + 1]])

    longest = TUNING.max_bucket // (1 if is_bucket else _PARTITIONED_SOONER)
    _in_batches(ctx, offsets, sort_batch, sort_long, longest, _UINT64.itemsize)
    return out


def _lowest_of_long_fiber(ctx: ExecContext, bits: Tensor, order: Order, out: Tensor) -> None:
    def room(count: int) -> Entries:
        places = out if count == len(out) else ctx.budget.empty((count,), INT64)
        return Entries(ctx.budget.empty((count,), bits.dtype), places)

    partitioned, unsorted = partition(ctx, Entries(bits, NO_ROWS), order, len(out), room)

    def sort_bucket(alone: ExecContext, bucket: slice) -> None:
        own_bits, places = partitioned.sliced(bucket)
        fiber = _one_fiber(own_bits)
        places[...] = places[lowest_places(alone, fiber, order, fiber.offsets, is_bucket=True)]

    _in_buckets(ctx, unsorted, sort_bucket)
    if partitioned.places is not out:
        copy_into(ctx, out, partitioned.places[: len(out)])


def _one_fiber(entries: Tensor) -> Segments:
    return Segments(entries.reshape(-1, 1), np.array([0, len(entries)]))


def _in_buckets(
    ctx: ExecContext, unsorted: list[slice], task: Callable[[ExecContext, slice], None]
) -> None:
    def run(start: int, stop: int) -> None:
        for bucket in unsorted[start:stop]:
            task(ctx.for_tile(), bucket)

    _share_out(ctx, run, [bucket.stop - bucket.start for bucket in unsorted], _BUCKET_ITEM_BYTES)


def _share_out(ctx: ExecContext, task: Task, sizes: list[int], item_bytes: int) -> None:
    """Run sorts of these sizes, each with scratch of its own."""
    if len(sizes) == 1:
        ctx.budget.reserve(sizes[0] * item_bytes)
        ctx.split(task, 1, sizes[0] * _ITEM_COST)
        return
    ctx.budget.reserve(sum(sorted(sizes)[-ctx.pool.threads :]) * item_bytes)
    before = list(accumulate(sizes, initial=0))
    split_uneven(ctx, task, len(sizes), lambda count: before[count] * _ITEM_COST)


def _in_batches(
    ctx: ExecContext,
    offsets: Tensor,
    sort_batch: Callable[[Tensor, int], None],
    sort_long: Callable[[int], None],
    longest: int,
    packed_bytes: int,
) -> None:
    """Call sort_batch(fibers, width) in parallel, and sort_long(fiber) for each over `longest`."""
    if not offsets.item(-1):
        return
    # This holds each fiber's number and, while they are grouped, its length twice.
    ctx.budget.reserve(3 * offsets.nbytes)
    held = ctx.budget.held
    batches: list[_Batch] = []
    sizes: list[int] = []
    # Each batch holds the GIL for a while, so they are as large as equal shares allow.
    threads, most = ctx.pool.threads, TUNING.sort_batch_items
    count = threads * ceil(offsets.item(-1) / (threads * most))
    items = max(offsets.item(-1) // count, most // _LEAST_BATCH_SHARE, 1)
    for part in stretches(ctx, len(offsets) - 1):
        for batch in _batches(offsets[part.start : part.stop + 1], part.start, items):
            if batch.width <= longest:
                batches.append(batch)
                sizes.append(len(batch.fibers) * batch.width)
                continue
            for fiber in batch.fibers:
                sort_long(fiber)
                ctx.budget.release_to(held)

    def run(start: int, stop: int) -> None:
        for batch in batches[start:stop]:
            sort_batch(*batch)

    _share_out(ctx, run, sizes, packed_bytes)


def _batches(offsets: Tensor, first_fiber: int, items: int) -> list[_Batch]:
    lengths = offsets[1:] - offsets[:-1]
    longest = lengths.item(lengths.argmax())
    if longest * len(lengths) == offsets.item(-1) - offsets.item(0):
        fibers = np.arange(first_fiber, first_fiber + len(lengths))
    else:
        fibers = lengths.astype(np.min_scalar_type(longest)).argsort(kind="stable")
        fibers, lengths = fibers + first_fiber, lengths[fibers]
    batches = []
    stop = len(fibers)
    while stop and (width := lengths.item(stop - 1)):
        similar = int(lengths.searchsorted(width - width // 4)) if lengths.item(0) < width else 0
        start = max(similar, stop - ceil(items / width))
        batches.append(_Batch(fibers[start:stop], width))
        stop = start
    return batches


def _sort_rows(ctx: ExecContext, packed: Tensor) -> None:
    if len(packed) == 1:
        share = packed.size // ctx.pool.threads + 1
        _sort_shared(ctx, packed[0], max(share, TUNING.shared_sort_length))
    else:
        packed.sort()


def _sort_shared(ctx: ExecContext, fiber: Tensor, longest: int) -> None:
    """Split a long fiber at its median, so that threads can sort the halves."""
    if len(fiber) <= longest:
        fiber.sort()
        return
    middle = len(fiber) // 2
    fiber.partition(middle)
    halves = (fiber[:middle], fiber[middle:])

    def sort_halves(start: int, stop: int) -> None:
        for half in halves[start:stop]:
            _sort_shared(ctx, half, longest)

    ctx.split(sort_halves, 2, len(fiber) * _ITEM_COST)
