"""Runs a recipe on fibers that are too short or too close to fill vectors, by transposing tiles.

Short fibers are laid side by side, to be swept across. Longer ones, of which only a few lie side
by side, are laid end to end, to be swept along.
"""

from math import inf

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..jit import Counts, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..pointwise.moves import address_of_move
from ..simd.addresses import address_of, start_of
from ..simd.loops import call_loop
from ..simd.vectors import VECTOR_BYTES
from .recipes import Recipe, takes_exponentials
from .sweeps import SWEEP_COST, addresses_of

# Short fibers are transposed so many at a time, which fills the widest vector.
_SIDE_BY_SIDE = 16


def is_worth_transposing(recipe: Recipe, length: int, inner: int) -> bool:
    if not takes_exponentials(recipe):  # Then transposing costs more than the sweeps.
        return 0 < length * inner < TUNING.min_swept_columns
    return length > 0 and (
        length < TUNING.min_swept_length if inner == 1 else inner < TUNING.min_swept_columns
    )


def run_transposed(ctx: ExecContext, name: str, x: Tensor, out: Tensor, totals: Tensor) -> None:
    """x is (segments, length, inner). Fills `totals` or, if that is empty, `out`."""
    count, length, inner = x.shape
    is_along = length >= TUNING.min_swept_length
    loops = np.array(addresses_of(ctx, name, x.dtype, is_along), INT64)
    moves = address_of_move(ctx, x.itemsize), address_of_move(ctx, FLOAT64.itemsize)
    at_once = TUNING.transposed_sweep_items // (length * inner) + 1
    at_once = min(at_once if is_along else at_once + -at_once % _SIDE_BY_SIDE, count)
    offsets = np.arange(at_once * inner + 1, dtype=INT64) * length
    words = at_once * inner * (length + 2) + 2 * VECTOR_BYTES
    memory = address_of(x), address_of(out), x.itemsize, address_of(totals) if totals.size else 0
    parallel_for(
        ctx,
        _sweep_transposed,
        (loops, *moves, *memory, offsets, inner, is_along, at_once),
        count,
        x.size * SWEEP_COST * (len(loops) + 1),
        height=at_once,
        scratch=(words, FLOAT64),
    )


@inline
def _transpose(move: int, target: int, source: int, rows: int, columns: int, size: int) -> None:
    """Lines run along the longer side."""
    if rows >= columns:
        call_loop(move, (target, rows * size, size, source, size, columns * size, columns, rows))
    else:
        call_loop(move, (target, size, rows * size, source, columns * size, size, rows, columns))


@kernel(warm=["float64"])
def _sweep_transposed(
    loops: Counts,
    move: int,
    move_totals: int,
    x: int,
    out: int,
    itemsize: int,
    kept_totals: int,
    offsets: Counts,
    inner: int,
    is_along: bool,
    at_once: int,
    scratch: ItemsOut,
    start: int,
    stop: int,
) -> None:
    length, room = offsets[1], at_once * inner + VECTOR_BYTES
    peaks, totals, entries = scratch, scratch[room:], start_of(scratch[2 * room :])
    in_place, statistics = (entries, entries), (start_of(peaks), start_of(totals))
    for first in range(start, stop, at_once):
        count, shift = min(at_once, stop - first), first * length * inner * itemsize
        fibers = count * inner
        rows, columns = (count * length, inner) if is_along else (count, length * inner)
        _transpose(move, entries, x + shift, rows, columns, itemsize)
        for fiber in range(fibers):
            peaks[fiber], totals[fiber] = -inf, 0
        segments, width = (fibers, 1) if is_along else (1, fibers)
        extent = start_of(offsets), segments, width, width
        tile = in_place + extent + statistics
        for stage in range(len(loops)):
            call_loop(loops[stage], tile)
        if kept_totals:
            kept = kept_totals + first * inner * totals.itemsize
            _transpose(move_totals, kept, start_of(totals), inner, count, totals.itemsize)
        else:
            _transpose(move, out + shift, entries, columns, rows, itemsize)
