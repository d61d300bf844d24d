"""Copies rows by position.

Each kernel fills rows `start` to `stop` of its result, in columns `left` to `right`. Those are
all the columns, unless there is only one row.
"""

from math import prod

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import offsets_of

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments
from ..jit import Counts, CountsOut, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import ROW_COST, SEGMENT_COST, segment_at
from ..pointwise.drivers import flat_bits
from ..simd.blocks import BLOCK
from ..simd.intrinsics import bit_count, copy_items, fill_items, prefetch_items, trailing_zeros
from ..simd.order import flags_at

PREFETCH_AHEAD = 12


@inline
def copy_rows(
    out: ItemsOut, at: int, source: Items, row: int, count: int, inner: int, left: int, right: int
) -> None:
    """Copies whole rows, or part of one."""
    if count > 0:
        items = (count - 1) * inner + right - left
        copy_items(out, at * inner + left, source, row * inner + left, items)


@inline
def fill_tile(
    out: ItemsOut, at: int, count: int, value: int, inner: int, left: int, right: int
) -> None:
    if count > 0:
        fill_items(out, at * inner + left, (count - 1) * inner + right - left, value)


def take(ctx: ExecContext, x: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out = ctx.budget.empty((*before, *positions.shape, *after), x.dtype)
    if out.size:
        source, target, inner = flat_bits(ctx, x), flat_bits(ctx, out), prod(after)
        arguments, rows = (
            (source, x.shape[axis], inner, positions.ravel(), target),
            out.size // inner,
        )
        parallel_for(ctx, _take, arguments, rows, 2 * out.nbytes + ROW_COST * rows, columns=inner)
    return out


@kernel()
def _take(
    source: Items,
    size: int,
    inner: int,
    positions: Counts,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    count = len(positions)
    for block in range(start // count, (stop - 1) // count + 1):
        first = max(start - block * count, 0)
        wanted = positions[first : min(stop - block * count, count)]
        rows = source[block * size * inner : (block + 1) * size * inner]
        target = out[(block * count + first) * inner :]
        if inner == 1:
            for i in range(len(wanted)):
                target[i] = rows[np.uint64(wanted[i])]
            continue
        for i in range(len(wanted)):
            if i + PREFETCH_AHEAD < len(wanted):
                prefetch_items(rows, wanted[i + PREFETCH_AHEAD] * inner, inner)
            copy_rows(target, i, rows, wanted[i], 1, inner, left, right)


def pick(ctx: ExecContext, segments: Segments, places: Tensor, slots: Tensor) -> Tensor:
    out = ctx.budget.empty((len(places), segments.inner), segments.matrix.dtype)
    if out.size:
        source, target = flat_bits(ctx, segments.matrix), flat_bits(ctx, out)
        inner, by_fiber = segments.inner, places.shape[1] > 1
        arguments = source, segments.offsets, inner, places.ravel(), slots, by_fiber, target
        cost = 2 * out.nbytes + ROW_COST * places.size
        parallel_for(ctx, _pick, arguments, len(places), cost, columns=inner)
    return out


@kernel()
def _pick(
    source: Items,
    offsets: Counts,
    inner: int,
    places: Counts,
    slots: Counts,
    by_fiber: bool,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    segment = segment_at(slots, start)
    while start < stop:
        rows = source[offsets[segment] * inner : offsets[segment + 1] * inner]
        count = min(slots[segment + 1], stop) - start
        wanted, target = places[start * (inner if by_fiber else 1) :], out[start * inner :]
        if inner == 1:
            for i in range(count):
                target[i] = rows[np.uint64(wanted[i])]
        elif by_fiber:
            for i in range(count):
                for column in range(left, right):
                    at = np.uint64(i * inner + column)
                    target[at] = rows[np.uint64(wanted[at] * inner + column)]
        else:
            for i in range(count):
                copy_rows(target, i, rows, wanted[i], 1, inner, left, right)
        start, segment = start + count, segment + 1


def take_runs(
    ctx: ExecContext, x: Tensor, starts: Tensor, offsets: Tensor, stride: int = 1
) -> Tensor:
    out = ctx.budget.empty((int(offsets[-1]), *x.shape[1:]), x.dtype)
    if out.size:
        source, target, inner = flat_bits(ctx, x), flat_bits(ctx, out), prod(x.shape[1:])
        arguments = source, inner, starts, stride, offsets, target
        jumps = len(starts) * SEGMENT_COST if stride == 1 else len(out) * ROW_COST
        parallel_for(ctx, _take_runs, arguments, len(out), 2 * out.nbytes + jumps, columns=inner)
    return out


@kernel()
def _take_runs(
    source: Items,
    inner: int,
    starts: Counts,
    stride: int,
    offsets: Counts,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    for run in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        # The index is unsigned, so that Numba does not test for one from the end.
        top, bottom = offsets[np.uint64(run)], offsets[np.uint64(run + 1)]
        at, end = max(top, start), min(bottom, stop)
        first = starts[np.uint64(run)] + (at - top) * stride
        if stride == 1:
            copy_rows(out, at, source, first, end - at, inner, left, right)
            continue
        for step in range(end - at):
            copy_rows(out, at + step, source, first + step * stride, 1, inner, left, right)


def true_places(ctx: ExecContext, mask: Tensor) -> Tensor:
    """Does `np.flatnonzero`, but counts first, so that the result's size is known."""
    flags, stretch = flat_bits(ctx, mask), TUNING.stretch
    counts = np.empty(-(-len(mask) // stretch), INT64)
    parallel_for(ctx, _count_true, (flags, stretch, counts), len(counts), len(mask))
    offsets = offsets_of(counts)
    out = ctx.budget.empty((offsets.item(-1),), INT64)
    cost = len(mask) + 2 * out.nbytes
    parallel_for(ctx, _put_places, (flags, stretch, offsets, out), len(counts), cost)
    return out


@kernel(warm=["int8"])
def _count_true(flags: Items, stretch: int, counts: CountsOut, start: int, stop: int) -> None:
    for piece in range(start, stop):
        own, count = flags[piece * stretch : (piece + 1) * stretch], 0
        for block in range(0, len(own), BLOCK):
            count += bit_count(flags_at(own, block))
        counts[piece] = count


@kernel(warm=["int8"])
def _put_places(
    flags: Items, stretch: int, offsets: Counts, out: CountsOut, start: int, stop: int
) -> None:
    first, found, end = start * stretch, offsets[start], offsets[stop]
    own = flags[first : stop * stretch]
    for block in range(0, len(own), BLOCK):
        mask = np.uint64(flags_at(own, block))
        # An embedded caller's other thread may have changed the flags since they were counted.
        while mask and found < end:
            out[np.uint64(found)] = first + block + trailing_zeros(mask)
            mask, found = mask & (mask - np.uint64(1)), found + 1
    fill_items(out, found, end - found, first)
