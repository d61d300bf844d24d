"""Moves rows. Each op says where a row of its result comes from, and one kernel copies it."""

from collections.abc import Callable
from math import gcd, prod
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, Shape, Tensor

from ...resources.context import ExecContext
from ..layout import Segments
from ..ordering import bits_of
from .casts import contiguous
from .counts import Counts, count_at, counts, quotient, segment_at
from .runtime import (
    Array,
    Kernel,
    address_of,
    device_function,
    power_of_two,
    sized,
    thread_number,
    xp,
)
from .tensor import AnyTensor, DeviceTensor, empty, fetched

PADDING = -1
_WORDS_A_THREAD = 4
# Neighbouring threads read neighbouring words, and the device moves this many bytes in one access.
_SECTOR_BYTES = sized(32, 2)
# Each variant of the kernel binds its own function here.
_origin_of: Any = None


def _move(
    source: Array, out: Array, rows: int, width: int, team_bits: int, fill: int, parameters: Any
) -> None:
    thread, team = thread_number(), 1 << team_bits
    row, word = thread >> team_bits, thread & (team - 1)
    if row >= rows or word >= width:
        return
    origin, left = _origin_of(row, *parameters), width - word
    start, to, readable = origin * width + word, row * width + word, left if origin >= 0 else 0
    # All the reads come before the writes, so that they wait together.
    a = source[start] if readable > 0 else fill
    b = source[start + team] if readable > team else fill
    c = source[start + 2 * team] if readable > 2 * team else fill
    d = source[start + 3 * team] if readable > 3 * team else fill
    out[to] = a
    if left > team:
        out[to + team] = b
    if left > 2 * team:
        out[to + 2 * team] = c
    if left > 3 * team:
        out[to + 3 * team] = d


def _mover(origin_of: Callable[..., Any]) -> Kernel:
    """Makes a kernel from `origin_of(row, *parameters)`, which gives a source row or PADDING."""
    return Kernel(_move, variant=origin_of.__name__, _origin_of=device_function(origin_of))


def _moved(
    ctx: ExecContext,
    move: Kernel,
    x: AnyTensor,
    shape: Shape,
    inner: int,
    *parameters: Any,
    fill: Tensor | None = None,
) -> DeviceTensor:
    """Rows have `inner` items, and are copied in the widest words that their addresses allow."""
    out = empty(ctx, shape, x.dtype)
    if not out.size:
        return out
    x = contiguous(ctx, x)
    word = np.dtype(f"i{gcd(8, inner * x.itemsize, address_of(x.bits))}")
    rows, width = out.size // inner, inner * x.itemsize // word.itemsize
    smallest = min(width, _SECTOR_BYTES // word.itemsize)
    team = power_of_two(max(-(-width // _WORDS_A_THREAD), smallest))
    padding = 0 if fill is None else int(fill.repeat(8).view(word)[0])
    arguments = tuple(each if isinstance(each, int) else counts(each) for each in parameters)
    sizes = (rows, width, team.bit_length() - 1, padding)
    move(ctx, rows * team, x.pointer(word), out.pointer(word), *sizes, arguments)
    return out


def take(ctx: ExecContext, x: AnyTensor, positions: AnyTensor, axis: int = 0) -> DeviceTensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*before, *positions.shape, *after)
    return _moved(ctx, _take, x, shape, prod(after), positions, positions.size, x.shape[axis])


@_mover
def _take(row: int, positions: Counts, count: int, size: int) -> Any:
    block = quotient(row, count) if row >= count else 0
    return block * size + count_at(positions, row - block * count)


def pick(ctx: ExecContext, segments: Segments, places: AnyTensor, slots: Tensor) -> DeviceTensor:
    fibers, inner = places.shape[1], segments.inner
    parameters = (segments.offsets, places, slots, len(slots) - 1, fibers)
    shape = (len(places), inner)
    return _moved(ctx, _pick, segments.matrix, shape, 1 if fibers > 1 else inner, *parameters)


@_mover
def _pick(row: int, offsets: Counts, places: Counts, slots: Counts, batch: int, fibers: int) -> Any:
    slot = quotient(row, fibers)
    return (
        count_at(offsets, segment_at(slots, batch, slot)) + count_at(places, row) - slot
    ) * fibers + row


def take_runs(
    ctx: ExecContext, x: AnyTensor, starts: Tensor, offsets: Tensor, stride: int = 1
) -> DeviceTensor:
    shape = (int(offsets[-1]), *x.shape[1:])
    return _moved(ctx, _take_runs, x, shape, prod(shape[1:]), starts, stride, offsets, len(starts))


@_mover
def _take_runs(row: int, starts: Counts, stride: int, offsets: Counts, batch: int) -> Any:
    run = segment_at(offsets, batch, row)
    return count_at(starts, run) + (row - count_at(offsets, run)) * stride


def pad(
    ctx: ExecContext,
    rows: AnyTensor,
    starts: Tensor,
    lengths: Tensor,
    steps: int,
    fill: Tensor,
    left: bool,
) -> DeviceTensor:
    shape = (len(starts), steps, *rows.shape[1:])
    return _moved(ctx, _pad, rows, shape, prod(shape[2:]), starts, lengths, steps, left, fill=fill)


@_mover
def _pad(row: int, starts: Counts, lengths: Counts, steps: int, left: bool) -> Any:
    sequence = quotient(row, steps)
    length = count_at(lengths, sequence)
    step = row - sequence * steps - (steps - length if left else 0)
    return count_at(starts, sequence) + step if 0 <= step < length else PADDING


def real_steps(ctx: ExecContext, lengths: Tensor, steps: int, left: bool) -> DeviceTensor:
    out = empty(ctx, (len(lengths), steps), BOOL)
    if out.size:
        numbers = xp.arange(steps)[:: -1 if left else 1]
        xp.less(numbers, fetched(lengths).bits[:, None], out=out.bits.view(BOOL))
    return out


def reverse(ctx: ExecContext, rows: AnyTensor, offsets: Tensor, lengths: Tensor) -> DeviceTensor:
    inner = prod(rows.shape[1:])
    return _moved(ctx, _reverse, rows, rows.shape, inner, offsets, lengths, len(lengths))


@_mover
def _reverse(row: int, offsets: Counts, lengths: Counts, batch: int) -> Any:
    sequence = segment_at(offsets, batch, row)
    step = row - count_at(offsets, sequence)
    return (
        row + count_at(lengths, sequence) - 1 - 2 * step
        if step < count_at(lengths, sequence)
        else row
    )


def time_major(
    ctx: ExecContext, x: AnyTensor, lengths: Tensor, fill: Tensor | None
) -> DeviceTensor:
    parameters = (lengths, len(lengths), fill is None)
    return _moved(ctx, _time_major, x, x.shape, prod(x.shape[2:]), *parameters, fill=fill)


@_mover
def _time_major(row: int, lengths: Counts, batch: int, reverse: bool) -> Any:
    step = quotient(row, batch)
    length = count_at(lengths, row - step * batch)
    if reverse:
        return row + (length - 1 - 2 * step) * batch if step < length else row
    return row if step < length else PADDING


def fill_rows(ctx: ExecContext, rows: DeviceTensor, chosen: Tensor | None, value: Tensor) -> None:
    if chosen is None:
        rows.bits.fill(bits_of(value))
    elif chosen.any():
        rows.bits[fetched(np.flatnonzero(chosen)).flat] = bits_of(value)
