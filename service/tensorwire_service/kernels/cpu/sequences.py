"""Pads, masks and reverses sequences."""

from functools import partial
from math import prod

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor

from ...resources.work import Work
from .elementwise import flat_bits
from .gather import PREFETCH_AHEAD
from .intrinsics import copy_items, fill_items, prefetch_items
from .jit import Counts, Items, ItemsOut, helper, kernel
from .order import bits_of


def pad(
    work: Work, rows: Tensor, starts: Tensor, lengths: Tensor, steps: int, fill: Tensor, left: bool
) -> Tensor:
    """(B, steps, *E), where sequence b is lengths[b] rows from starts[b] and the rest is `fill`."""
    out = work.budget.empty((len(starts), steps, *rows.shape[1:]), rows.dtype)
    if out.size:
        arguments = (flat_bits(work, rows), prod(rows.shape[1:]), starts, lengths, steps)
        task = partial(_pad, work, *arguments, bits_of(fill), left, flat_bits(work, out))
        work.split(task, len(starts), 2 * out.nbytes)
    return out


@kernel()
def _pad(
    source: Items,
    inner: int,
    starts: Counts,
    lengths: Counts,
    steps: int,
    fill: int,
    left: bool,
    out: ItemsOut,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        base, real = row * steps * inner, lengths[row] * inner
        padding = steps * inner - real
        copy_items(out, base + padding if left else base, source, starts[row] * inner, real)
        fill_items(out, base if left else base + real, padding, fill)


def real_steps(work: Work, lengths: Tensor, steps: int, left: bool) -> Tensor:
    """The mask that goes with `pad`."""
    out = work.budget.empty((len(lengths), steps), BOOL)
    task = partial(_real_steps, work, lengths, steps, left, flat_bits(work, out))
    work.split(task, len(lengths), out.nbytes)
    return out


@kernel(warm=["int8"])
def _real_steps(
    lengths: Counts, steps: int, left: bool, out: ItemsOut, start: int, stop: int
) -> None:
    for row in range(start, stop):
        leading = steps - lengths[row] if left else lengths[row]
        fill_items(out, row * steps, leading, not left)
        fill_items(out, row * steps + leading, steps - leading, left)


def reverse(work: Work, rows: Tensor, offsets: Tensor, lengths: Tensor) -> Tensor:
    """Reverse the first lengths[s] rows of each segment."""
    out = work.budget.empty(rows.shape, rows.dtype)
    if out.size:
        source, target, inner = flat_bits(work, rows), flat_bits(work, out), prod(rows.shape[1:])
        task = partial(_reverse, work, source, inner, offsets, lengths, target)
        work.split_segments(task, offsets, 2 * inner * rows.itemsize)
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
) -> None:
    for row in range(start, stop):
        base, length = offsets[row] * inner, lengths[row]
        end = base + length * inner
        if inner == 1:
            steps, target = source[base:end], out[base:end]
            for step in range(length):
                target[step] = steps[np.uint64(length - 1 - step)]
        else:
            for step in range(length):
                copy_items(out, base + step * inner, source, end - (step + 1) * inner, inner)
        copy_items(out, end, source, end, offsets[row + 1] * inner - end)


def time_major(work: Work, x: Tensor, lengths: Tensor, fill: Tensor | None) -> Tensor:
    """For (T, B, *E): mask the steps past each length with `fill`, or else reverse the others."""
    out = work.budget.empty(x.shape, x.dtype)
    if out.size:
        source, target, inner = flat_bits(work, x), flat_bits(work, out), prod(x.shape[2:])
        how = (fill is None, 0 if fill is None else bits_of(fill))
        task = partial(_time_major, work, source, inner, lengths, *how, target)
        work.split(task, len(x), 2 * out.nbytes + 8 * (out.size // inner))
    return out


@helper
def _origin(lengths: Counts, step: int, row: int) -> int:
    """The element that reversing brings to this step and row."""
    length: int = lengths[row]
    return (length - 1 - step if step < length else step) * len(lengths) + row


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
) -> None:
    batch = len(lengths)
    for step in range(start, stop):
        target, same = out[step * batch * inner :], source[step * batch * inner :]
        if reverse:
            for row in range(batch):
                if inner > 1 and row + PREFETCH_AHEAD < batch:
                    prefetch_items(
                        source, _origin(lengths, step, row + PREFETCH_AHEAD) * inner, inner
                    )
                copy_items(target, row * inner, source, _origin(lengths, step, row) * inner, inner)
        elif inner == 1:
            for row in range(batch):
                item = same[row]
                target[row] = item if step < lengths[row] else fill
        else:
            for row in range(batch):
                if step < lengths[row]:
                    copy_items(target, row * inner, same, row * inner, inner)
                else:
                    fill_items(target, row * inner, inner, fill)
