"""Copies between layouts, a cache-sized tile at a time, in a parallel region."""

from collections.abc import Sequence
from math import prod

from tensorwire._core.dtypes import Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..jit import Counts, kernel
from ..parallel.regions import parallel_for
from ..simd.addresses import address_of, word_array
from ..simd.loops import call_loop
from .moves import address_of_move, merged_axes

# An item costs this much more if it is not moved as part of a run.
_ITEM_COST = 8
_AXES = 3


def copy_in_tiles(ctx: ExecContext, out: Tensor, source: Tensor) -> bool:
    """Copies between arrays of one shape and dtype. Declines with False for too many axes."""
    size = out.itemsize
    axes = merged_axes(zip(out.shape, out.strides, source.strides, strict=True))
    axes = axes or [(1, size, size)]
    if len(axes) > _AXES or not all(stride for _, _, stride in axes):
        return False
    *outer, along = [(1, 0, 0)] * (_AXES - len(axes)) + axes
    length = min(along[0], max(TUNING.copy_tile_bytes // size, 1))
    lines, is_run = max(TUNING.copy_tile_bytes // (length * size), 1), along[1:] == (size, size)
    if not is_run and any(stride == size for _, _, stride in outer):
        outer.sort(key=lambda axis: axis[2] == size)
        lines = min(TUNING.transposed_lines, outer[1][0])
        length = max(TUNING.transposed_line_bytes * TUNING.transposed_lines // (size * lines), 1)
    down, across = -(-outer[1][0] // lines), -(-along[0] // length)
    start = address_of(out), address_of(source)
    arguments = *start, *outer[0][1:], *outer[1], *along, lines, length, down, across
    cost = 2 * out.nbytes + (0 if is_run else _ITEM_COST * out.size)
    given, tiles = (
        (address_of_move(ctx, size), word_array(arguments)),
        outer[0][0] * down * across,
    )
    parallel_for(ctx, _copy_tiles, given, tiles, cost)
    return True


@kernel(warm=["int64"])
def _copy_tiles(move: int, given: Counts, start: int, stop: int) -> None:
    rows, to_line, from_line = given[4], given[5], given[6]
    columns, to_item, from_item = given[7], given[8], given[9]
    lines, length, down, across = given[10], given[11], given[12], given[13]
    for tile in range(start, stop):
        plane, top, left = tile // (down * across), tile // across % down, tile % across
        top, left = top * lines, left * length
        to = given[0] + plane * given[2] + top * to_line + left * to_item
        origin = given[1] + plane * given[3] + top * from_line + left * from_item
        height, width = min(lines, rows - top), min(length, columns - left)
        call_loop(move, (to, to_line, to_item, origin, from_line, from_item, height, width))


def join_rows(ctx: ExecContext, out: Tensor, xs: Sequence[Tensor], axis: int) -> bool:
    """Concatenates into a contiguous `out`, and visits each of its cache lines once.

    Declines with False unless the parts are contiguous, in its dtype, and its rows short.
    """
    rows, size = prod(out.shape[:axis]), out.itemsize
    if out.nbytes > rows * TUNING.copy_tile_bytes:
        return False
    if not all(x.flags.c_contiguous and x.dtype == out.dtype for x in xs):
        return False
    parts = [each for x in xs if x.size for each in (address_of(x), x.size // rows)]
    row_bytes = out.nbytes // rows
    arguments = address_of(out), row_bytes, size, TUNING.copy_tile_bytes // row_bytes, *parts
    given = address_of_move(ctx, size), word_array(arguments)
    cost = 2 * out.nbytes + _ITEM_COST * rows * len(xs)
    parallel_for(ctx, _join_rows, given, rows, cost)
    return True


@kernel(warm=["int64"])
def _join_rows(move: int, given: Counts, start: int, stop: int) -> None:
    out, row_bytes, size, at_once, parts = given[0], given[1], given[2], given[3], given[4:]
    for top in range(start, stop, at_once):
        to, rows = out + top * row_bytes, min(at_once, stop - top)
        for at in range(0, len(parts), 2):
            length = parts[at + 1]
            origin = parts[at] + top * length * size
            if length == 1:  # One line down the rows is quicker than a line for each.
                call_loop(move, (to, 0, row_bytes, origin, 0, size, 1, rows))
            else:
                call_loop(move, (to, row_bytes, size, origin, length * size, size, rows, length))
            to += length * size
