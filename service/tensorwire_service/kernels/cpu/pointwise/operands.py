"""Lays an operand's entries out a block at a time, in the result's order, whatever its strides.

A walk is a row of int64 that says how, and keeps its place from one block to the next: the fields
below, and then SIZE, STRIDE and INDEX for each axis, from the fastest to the slowest.
"""

from math import prod
from typing import NamedTuple

from tensorwire._core.dtypes import Shape, Tensor

from ...formula import PerSequence
from ..jit import Counts, CountsOut, inline
from ..parallel.split import segment_at
from ..simd.addresses import prefetch
from ..simd.emitting import CACHE_LINE
from ..simd.loops import call_loop
from .moves import merged_axes

# LENGTH is the walk's own. MOVE is the address of the loop that copies its items, and SOURCE that
# of the next entry. PERIOD is 0 unless the operand repeats within a block. RAGGED is 0, or where
# the axis starts whose size is the current sequence's length. LISTED is the same for an axis
# whose rows are listed, in the place of the offsets.
LENGTH, ITEMSIZE, MOVE, SOURCE, IS_CONTIGUOUS, PERIOD, RAGGED, LISTED, FIRST_AXIS = range(9)
SIZE, STRIDE, INDEX, AXIS_FIELDS = range(4)
_SECOND_AXIS = FIRST_AXIS + AXIS_FIELDS
_ENDLESS = 1 << 62
# The start of the listed row this far ahead is prefetched.
_ROWS_AHEAD, _PREFETCHED_BYTES = 12, 1024


class Listed(NamedTuple):
    """An operand that is rows[positions]. No other of its formula is listed or per sequence."""

    rows: Tensor
    positions: Tensor


class View(NamedTuple):
    shape: Shape
    strides: Shape
    itemsize: int
    # This is PerSequence, Listed or a plain tensor's type.
    kind: type


def walk_for(view: View, shape: Shape, block: int, move: int) -> list[int]:
    """Makes the walk of an operand that broadcasts to a result of this shape."""
    own = [0 if size == 1 else step for size, step in zip(*view[:2], strict=True)]
    strides = [0] * (len(shape) - len(own)) + own
    first = int(view.kind in (PerSequence, Listed))
    axes = merged_axes(zip(shape[first:], strides[first:], strict=True))[::-1]
    is_contiguous, period, ragged, listed = False, 0, 0, 0
    if view.kind is PerSequence:
        ragged = FIRST_AXIS + AXIS_FIELDS * len(axes)
        axes += [(0, 0), (_ENDLESS, strides[0])]
    elif view.kind is Listed:
        axes = [*(axes or [(1, 0)]), (_ENDLESS, strides[0])]
        listed = FIRST_AXIS + AXIS_FIELDS * (len(axes) - 1)
    else:
        is_contiguous = [stride for _, stride in axes] == [view.itemsize]
        if axes and axes[-1][1] == 0:
            axes.pop()
        if not is_contiguous and (repeats_after := prod(size for size, _ in axes)) <= block:
            period = repeats_after
        axes += [(_ENDLESS, 0)] * max(2 - len(axes), 1)
    fields = [field for size, stride in axes for field in (size, stride, 0)]
    length = FIRST_AXIS + len(fields)
    return [length, view.itemsize, move, 0, is_contiguous, period, ragged, listed, *fields]


@inline
def seek(walk: CountsOut, address: int, offsets: Counts, position: int) -> None:
    """Go to an entry of the result. `address` is that of the operand's first."""
    for axis in range(FIRST_AXIS, walk[LENGTH], AXIS_FIELDS):
        if axis == walk[RAGGED]:
            sequence = segment_at(offsets, position)
            walk[axis + SIZE] = offsets[sequence + 1] - offsets[sequence]
            index, position = position - offsets[sequence], sequence
        else:
            position, index = divmod(position, walk[axis + SIZE])
        walk[axis + INDEX] = index
        address += (offsets[index] if axis == walk[LISTED] else index) * walk[axis + STRIDE]
    walk[SOURCE] = address


@inline
def _carry(walk: CountsOut, offsets: Counts) -> None:
    """Carries from axes that have run out to the next, as an odometer does."""
    axis = FIRST_AXIS
    while walk[axis + INDEX] == walk[axis + SIZE]:
        outer = axis + AXIS_FIELDS
        index, stride = walk[outer + INDEX], walk[outer + STRIDE]
        start = walk[SOURCE] - walk[axis + SIZE] * walk[axis + STRIDE]
        walk[SOURCE] = start + stride
        if outer == walk[LISTED]:
            table = start - offsets[index] * stride
            walk[SOURCE] = table + offsets[index + 1] * stride
            later = table + offsets[min(index + _ROWS_AHEAD, len(offsets) - 1)] * stride
            for line in range(
                later & -CACHE_LINE, later + min(stride, _PREFETCHED_BYTES), CACHE_LINE
            ):
                prefetch(line)
        walk[axis + INDEX] = 0
        walk[outer + INDEX] += 1
        if axis == walk[RAGGED]:  # If this sequence is empty, the axis has run out again.
            walk[axis + SIZE] = offsets[walk[outer + INDEX] + 1] - offsets[walk[outer + INDEX]]
        else:
            axis = outer


@inline
def gather(walk: CountsOut, offsets: Counts, target: int, count: int) -> None:
    """Copy the next `count` entries. It may write a vector beyond them."""
    itemsize = walk[ITEMSIZE]
    while count > 0:
        _carry(walk, offsets)
        rows, length = 1, min(walk[FIRST_AXIS + SIZE] - walk[FIRST_AXIS + INDEX], count)
        is_even = walk[RAGGED] != FIRST_AXIS and walk[LISTED] != _SECOND_AXIS
        if length == walk[FIRST_AXIS + SIZE] and is_even:
            rows = min(walk[_SECOND_AXIS + SIZE] - walk[_SECOND_AXIS + INDEX], count)
            if rows * length > count:
                rows = count // length
        row_stride, stride = walk[_SECOND_AXIS + STRIDE], walk[FIRST_AXIS + STRIDE]
        move = target, length * itemsize, itemsize, walk[SOURCE], row_stride, stride, rows, length
        call_loop(walk[MOVE], move)
        walk[FIRST_AXIS + INDEX] += length
        walk[_SECOND_AXIS + INDEX] += rows - 1
        walk[SOURCE] += length * stride + (rows - 1) * row_stride
        target, count = target + rows * length * itemsize, count - rows * length
