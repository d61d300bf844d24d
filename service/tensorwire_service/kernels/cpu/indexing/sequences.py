"""Pads, masks and reverses sequences. Kernels fill a tile of the result, as in `gather`."""

from math import prod

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor

from ....resources.context import ExecContext
from ...ordering import bits_of
from ..jit import Counts, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import SEGMENT_COST, segment_at
from ..pointwise.drivers import flat_bits
from ..simd.intrinsics import copy_items, fill_items, prefetch_items
from .gather import PREFETCH_AHEAD, copy_rows, fill_tile


def pad(
    ctx: ExecContext,
    rows: Tensor,
    starts: Tensor,
    lengths: Tensor,
    steps: int,
    fill: Tensor,
    left: bool,
) -> Tensor:
    out = ctx.budget.empty((len(starts), steps, *rows.shape[1:]), rows.dtype)
    if out.size:
        source, target, inner = flat_bits(ctx, rows), flat_bits(ctx, out), prod(rows.shape[1:])
        arguments = source, inner, starts, lengths, steps, bits_of(fill), left, target
        cost = 2 * out.nbytes + SEGMENT_COST * len(starts)
        parallel_for(ctx, _pad, arguments, len(starts) * steps, cost, columns=inner)
    return out


@inline
def _clipped(number: int, least: int, most: int) -> int:
    return min(max(number, least), most)


@kernel()
def _pad(
    source: Items,
    inner: int,
    starts: Counts,
    lengths: Counts,
    steps: int,
    fill: int,
    pads_first: bool,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    for sequence in range(start // steps, (stop - 1) // steps + 1):
        base, length = sequence * steps, lengths[np.uint64(sequence)]
        real = base + steps - length if pads_first else base
        # As a rule, the tile holds the whole sequence.
        if start <= base and base + steps <= stop and right - left == inner:
            copy_items(
                out, real * inner, source, starts[np.uint64(sequence)] * inner, length * inner
            )
            padding = base if pads_first else base + length
            fill_items(out, padding * inner, (steps - length) * inner, fill)
            continue
        top, bottom = max(base, start), min(base + steps, stop)
        first, end = _clipped(real, top, bottom), _clipped(real + length, top, bottom)
        origin = starts[sequence] + first - real
        copy_rows(out, first, source, origin, end - first, inner, left, right)
        if pads_first:
            fill_tile(out, top, first - top, fill, inner, left, right)
        else:
            fill_tile(out, end, bottom - end, fill, inner, left, right)


def real_steps(ctx: ExecContext, lengths: Tensor, steps: int, left: bool) -> Tensor:
    out = ctx.budget.empty((len(lengths), steps), BOOL)
    arguments = lengths, steps, left, flat_bits(ctx, out)
    parallel_for(ctx, _real_steps, arguments, out.size, out.nbytes + SEGMENT_COST * len(lengths))
    return out


@kernel(warm=["int8"])
def _real_steps(
    lengths: Counts, steps: int, pads_first: bool, out: ItemsOut, start: int, stop: int
) -> None:
    for sequence in range(start // steps, (stop - 1) // steps + 1):
        base, length = sequence * steps, lengths[np.uint64(sequence)]
        first, end = max(base, start), min(base + steps, stop)
        edge = _clipped(base + (steps - length if pads_first else length), first, end)
        fill_items(out, first, edge - first, not pads_first)
        fill_items(out, edge, end - edge, pads_first)


def reverse(ctx: ExecContext, rows: Tensor, offsets: Tensor, lengths: Tensor) -> Tensor:
    out = ctx.budget.empty(rows.shape, rows.dtype)
    if out.size:
        source, target, inner = flat_bits(ctx, rows), flat_bits(ctx, out), prod(rows.shape[1:])
        arguments = source, inner, offsets, lengths, target
        cost = 2 * out.nbytes + SEGMENT_COST * len(lengths)
        parallel_for(ctx, _reverse, arguments, len(rows), cost, columns=inner)
    return out


@kernel()
def _reverse(
    source: Items,
    inner: int,
    offsets: Counts,
    lengths: Counts,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    for sequence in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        base, length = offsets[np.uint64(sequence)], lengths[np.uint64(sequence)]
        first, bottom = max(base, start), min(offsets[np.uint64(sequence + 1)], stop)
        end = _clipped(base + length, first, bottom)
        # Row `first` comes from this row, and the next ones from the rows before it.
        origin = 2 * base + length - 1 - first
        if inner == 1:
            for step in range(end - first):
                out[np.uint64(first + step)] = source[np.uint64(origin - step)]
        else:
            for step in range(end - first):
                copy_rows(out, first + step, source, origin - step, 1, inner, left, right)
        copy_rows(out, end, source, end, bottom - end, inner, left, right)


def time_major(ctx: ExecContext, x: Tensor, lengths: Tensor, fill: Tensor | None) -> Tensor:
    out = ctx.budget.empty(x.shape, x.dtype)
    if out.size:
        source, target, inner = flat_bits(ctx, x), flat_bits(ctx, out), prod(x.shape[2:])
        how, rows = (fill is None, 0 if fill is None else bits_of(fill)), out.size // inner
        arguments, cost = (source, inner, lengths, *how, target), 2 * out.nbytes + 8 * rows
        parallel_for(ctx, _time_major, arguments, rows, cost, columns=inner)
    return out


@inline
def _origin(lengths: Counts, step: int, sequence: int) -> int:
    """Gives the row that reversing brings to this step of this sequence."""
    length: int = lengths[np.uint64(sequence)]
    return (length - 1 - step if step < length else step) * len(lengths) + sequence


@kernel()
def _time_major(
    source: Items,
    inner: int,
    lengths: Counts,
    reverse: bool,
    fill: int,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    batch = len(lengths)
    for step in range(start // batch, (stop - 1) // batch + 1):
        first, end = max(start - step * batch, 0), min(stop - step * batch, batch)
        base = (step * batch + first) * inner
        target, same, own_lengths = out[base:], source[base:], lengths[first:end]
        if reverse and inner == 1:
            for i in range(end - first):
                target[i] = source[np.uint64(_origin(lengths, step, first + i))]
        elif reverse:
            for i in range(end - first):
                if first + i + PREFETCH_AHEAD < end:
                    later = _origin(lengths, step, first + i + PREFETCH_AHEAD)
                    prefetch_items(source, later * inner, inner)
                origin = _origin(lengths, step, first + i)
                copy_rows(target, i, source, origin, 1, inner, left, right)
        elif inner == 1:
            for i in range(end - first):
                item = same[i]
                target[i] = item if step < own_lengths[i] else fill
        else:
            for i in range(end - first):
                if step < own_lengths[i]:
                    copy_rows(target, i, same, i, 1, inner, left, right)
                else:
                    fill_tile(target, i, 1, fill, inner, left, right)
