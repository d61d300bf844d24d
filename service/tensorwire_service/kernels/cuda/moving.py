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
from .counts import Counts, count_at, counts, segment_at
from .runtime import (
    Array,
    Kernel,
    address_of,
    device_function,
    kernel,
    power_of_two,
    sized,
    thread_number,
)
from .tensor import AnyTensor, DeviceTensor, empty, fetched

PADDING = -1
_WORDS_A_THREAD = 4
# This many neighbouring threads read neighbouring words, which the device joins in one access.
_SMALLEST_TEAM = sized(8, 2)
# Each variant of the kernel binds its own function here.
_origin_of: Any = None


def _move(
    source: Array, out: Array, rows: int, width: int, team_bits: int, fill: int, parameters: Any
) -> None:
    thread = thread_number()
    row = thread >> team_bits
    if row < rows:
        origin = _origin_of(row, *parameters)
        for word in range(thread - (row << team_bits), width, 1 << team_bits):
            out[row * width + word] = source[origin * width + word] if origin >= 0 else fill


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
    team = power_of_two(max(width // _WORDS_A_THREAD, min(width, _SMALLEST_TEAM)))
    padding = 0 if fill is None else int(fill.repeat(8).view(word)[0])
    arguments = tuple(each if isinstance(each, int) else counts(each) for each in parameters)
    sizes = (rows, width, team.bit_length() - 1, padding)
    move(ctx, rows * team, x.flat.view(word), out.flat.view(word), *sizes, arguments)
    return out


def take(ctx: ExecContext, x: AnyTensor, positions: AnyTensor, axis: int = 0) -> DeviceTensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*before, *positions.shape, *after)
    return _moved(ctx, _take, x, shape, prod(after), positions, positions.size, x.shape[axis])


@_mover
def _take(row: int, positions: Counts, count: int, size: int) -> Any:
    block = row // count if row >= count else 0
    return block * size + count_at(positions, row - block * count)


def pick(ctx: ExecContext, segments: Segments, places: AnyTensor, slots: Tensor) -> DeviceTensor:
    fibers, inner = places.shape[1], segments.inner
    parameters = (segments.offsets, places, slots, len(slots) - 1, fibers)
    shape = (len(places), inner)
    return _moved(ctx, _pick, segments.matrix, shape, 1 if fibers > 1 else inner, *parameters)


@_mover
def _pick(row: int, offsets: Counts, places: Counts, slots: Counts, batch: int, fibers: int) -> Any:
    slot = row // fibers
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


@device_function
def _real_step(row: int, lengths: Counts, steps: int, left: bool) -> Any:
    """Gives the sequence that a row of a padded batch belongs to, and its step or PADDING."""
    sequence = row // steps
    step = row - sequence * steps - (steps - count_at(lengths, sequence) if left else 0)
    return sequence, step if 0 <= step < count_at(lengths, sequence) else PADDING


@_mover
def _pad(row: int, starts: Counts, lengths: Counts, steps: int, left: bool) -> Any:
    sequence, step = _real_step(row, lengths, steps, left)
    return PADDING if step == PADDING else count_at(starts, sequence) + step


def real_steps(ctx: ExecContext, lengths: Tensor, steps: int, left: bool) -> DeviceTensor:
    out = empty(ctx, (len(lengths), steps), BOOL)
    _real_steps(ctx, out.size, counts(lengths), steps, left, out.size, out.flat)
    return out


@kernel()
def _real_steps(lengths: Counts, steps: int, left: bool, count: int, out: Array) -> None:
    at = thread_number()
    if at < count:
        out[at] = _real_step(at, lengths, steps, left)[1] != PADDING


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
    step = row // batch
    length = count_at(lengths, row - step * batch)
    if reverse:
        return row + (length - 1 - 2 * step) * batch if step < length else row
    return row if step < length else PADDING


def fill_rows(ctx: ExecContext, rows: DeviceTensor, chosen: Tensor | None, value: Tensor) -> None:
    if chosen is None:
        rows.bits.fill(bits_of(value))
    elif chosen.any():
        rows.bits[fetched(np.flatnonzero(chosen)).flat] = bits_of(value)
