"""Copies rows by position."""

from functools import partial
from math import prod

import numpy as np

from tensorwire._core.dtypes import Tensor

from ...resources.work import Work
from ..layout import Segments
from .elementwise import flat_bits
from .intrinsics import copy_items, prefetch_items
from .jit import Counts, Items, ItemsOut, kernel

PREFETCH_AHEAD = 12
_ROW_COST = 32


def take(work: Work, x: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
    """np.take, for contiguous int64 positions that are known to be in range."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out = work.budget.empty((*before, *positions.shape, *after), x.dtype)
    if out.size:
        source, target, inner = flat_bits(work, x), flat_bits(work, out), prod(after)
        task = partial(_take, work, source, x.shape[axis], inner, positions.ravel(), target)
        rows = out.size // inner
        work.split(task, rows, 2 * out.nbytes + _ROW_COST * rows)
    return out


@kernel()
def _take(
    source: Items, size: int, inner: int, positions: Counts, out: ItemsOut, start: int, stop: int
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
            copy_items(target, i * inner, rows, wanted[i] * inner, inner)


def pick(work: Work, segments: Segments, places: Tensor, slots: Tensor) -> Tensor:
    """Rows slots[s] to slots[s + 1] of `places` are positions within segment s.

    `places` has one column, to pick whole rows, or one for each lane.
    """
    out = work.budget.empty((len(places), segments.inner), segments.matrix.dtype)
    if out.size:
        source, target = flat_bits(work, segments.matrix), flat_bits(work, out)
        by_lane = places.shape[1] > 1
        arguments = (source, segments.offsets, segments.inner, places.ravel(), slots, by_lane)
        cost = 2 * out.nbytes + _ROW_COST * places.size
        work.split(partial(_pick, work, *arguments, target), len(places), cost)
    return out


@kernel()
def _pick(
    source: Items,
    offsets: Counts,
    inner: int,
    places: Counts,
    slots: Counts,
    by_lane: bool,
    out: ItemsOut,
    start: int,
    stop: int,
) -> None:
    segment, above = 0, len(slots) - 1
    while above - segment > 1:
        middle = (segment + above) // 2
        segment, above = (middle, above) if slots[middle] <= start else (segment, middle)
    while start < stop:
        rows = source[offsets[segment] * inner : offsets[segment + 1] * inner]
        count = min(slots[segment + 1], stop) - start
        wanted, target = places[start * (inner if by_lane else 1) :], out[start * inner :]
        if inner == 1:
            for i in range(count):
                target[i] = rows[np.uint64(wanted[i])]
        elif by_lane:
            for i in range(count):
                for column in range(inner):
                    at = np.uint64(i * inner + column)
                    target[at] = rows[np.uint64(wanted[at] * inner + column)]
        else:
            for i in range(count):
                copy_items(target, i * inner, rows, wanted[i] * inner, inner)
        start, segment = start + count, segment + 1


def take_runs(work: Work, x: Tensor, starts: Tensor, offsets: Tensor, stride: int = 1) -> Tensor:
    """Segment s of the result is the rows of x from starts[s], `stride` apart."""
    out = work.budget.empty((int(offsets[-1]), *x.shape[1:]), x.dtype)
    if out.size:
        source, target, inner = flat_bits(work, x), flat_bits(work, out), prod(x.shape[1:])
        task = partial(_take_runs, work, source, inner, starts, stride, offsets, target)
        work.split_segments(task, offsets, 2 * inner * x.itemsize)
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
) -> None:
    for run in range(start, stop):
        at, length = offsets[run], offsets[run + 1] - offsets[run]
        if stride == 1 and length:
            copy_items(out, at * inner, source, starts[run] * inner, length * inner)
            continue
        for step in range(length):
            row = starts[run] + step * stride
            copy_items(out, (at + step) * inner, source, row * inner, inner)
