"""Runs a recipe over every fiber: all its stages on one tile, while that is in the cache."""

from collections.abc import Iterator
from math import inf

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...formula import one_cast
from ...layout import even_offsets, stretches
from ..jit import Counts, Items, ItemsOut, inline, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import SEGMENT_COST
from ..pointwise.interpreter import evaluate, evaluate_into
from ..simd.addresses import address_of, start_of
from ..simd.loops import call_loop
from ..simd.vectors import VECTOR_BYTES
from . import transposed
from .recipes import Finish, Gives, recipes
from .sweeps import SWEEP_COST, addresses_of

_PIECES_IN_THE_LONGEST = 8
_NOT_KEPT = np.empty(0, FLOAT64)


def along_fibers(
    ctx: ExecContext, name: str, x: Tensor, offsets: Tensor | None, dtype: DType
) -> Tensor:
    """Gives a recipe's result, in this dtype and x's shape.

    x is contiguous, and (segments, length, inner). With offsets it is (1, total, inner), and they
    cut it into segments.
    """
    entries = _in_dtype(ctx, x, dtype)
    out = ctx.budget.empty(x.shape, dtype) if entries is x else entries
    if out.size:
        _run(ctx, name, entries, offsets, out, _NOT_KEPT)
    return out


def fiber_totals(
    ctx: ExecContext, name: str, x: Tensor, offsets: Tensor | None, dtype: DType
) -> Tensor:
    """Gives (segments, inner) for a recipe that reduces each fiber. x is as in `along_fibers`."""
    count = len(x) if offsets is None else len(offsets) - 1
    totals = ctx.budget.empty((count, x.shape[2]), FLOAT64)
    if totals.size:
        x = _in_dtype(ctx, x, dtype)
        _run(ctx, name, x, offsets, x, totals)
    return _in_dtype(ctx, totals, dtype)


def _run(
    ctx: ExecContext, name: str, x: Tensor, offsets: Tensor | None, out: Tensor, totals: Tensor
) -> None:
    count, length, inner = x.shape
    if x.dtype.kind == "u":  # Signed and unsigned integers wrap around alike.
        x, out = x.view(INT64), out.view(INT64)
    if offsets is not None:
        _Sweeper(ctx, name, x, out).run(offsets, totals)
    elif not transposed.is_worth_transposing(recipes(x.dtype)[name], length, inner):
        _Sweeper(ctx, name, x, out).run(even_offsets(ctx, count, length), totals)
    elif length * inner <= TUNING.max_transposed_sweep_items:
        transposed.run_transposed(ctx, name, x, out, totals)
    else:  # A few long columns are transposed whole.
        copy = one_cast(x.dtype, x.dtype)
        swapped = evaluate(ctx, copy, [x.swapaxes(1, 2)], (count, inner, length), x.dtype)
        fibers = swapped.reshape(-1, length, 1)
        offsets = even_offsets(ctx, len(fibers), length)
        _Sweeper(ctx, name, fibers, fibers).run(offsets, totals.reshape(-1, 1))
        if not totals.size:
            evaluate_into(ctx, copy, [swapped.swapaxes(1, 2)], out)


def _in_dtype(ctx: ExecContext, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else evaluate(ctx, one_cast(x.dtype, dtype), [x], x.shape, dtype)


class _Sweeper:
    def __init__(self, ctx: ExecContext, name: str, x: Tensor, out: Tensor) -> None:
        self._ctx, self._x, self._out, self._inner = ctx, x, out, x.shape[2]
        self._recipe = recipes(x.dtype)[name]
        self._loops = np.array(addresses_of(ctx, name, x.dtype, self._inner == 1), INT64)
        # A row of a few columns takes as long as a whole vector.
        width = (
            1
            if self._inner == 1
            else min(max(self._inner, VECTOR_BYTES // 4), TUNING.sweep_tile_columns)
        )
        self._longest = max(TUNING.max_sweep_items // width, 1)

    def run(self, offsets: Tensor, totals: Tensor) -> None:
        """Fills `totals` too, unless it is empty."""
        self._sweep(self._loops, offsets, _NOT_KEPT, totals, resumes=False)
        for segment in self._long_segments(offsets):
            total = self._run_in_pieces(offsets.item(segment), offsets.item(segment + 1))
            if totals.size:
                totals[segment] = total

    def _long_segments(self, offsets: Tensor) -> Iterator[int]:
        if offsets.item(-1) > self._longest:
            for part in stretches(self._ctx, len(offsets) - 1):
                lengths = offsets[1:][part] - offsets[:-1][part]
                yield from (np.flatnonzero(lengths > self._longest) + part.start).tolist()

    def _run_in_pieces(self, first: int, end: int) -> Tensor:
        """Runs one stage at a time, since the next needs the statistics of all the pieces."""
        ctx, rows = self._ctx, max(self._longest // _PIECES_IN_THE_LONGEST, 1)
        held, pieces = ctx.budget.held, np.append(np.arange(first, end, rows), end)
        peaks, totals = ctx.budget.empty((2, len(pieces) - 1, self._inner), FLOAT64)
        peaks[:], totals[:] = -inf, 0
        for position, stage in enumerate(self._recipe):
            loop = self._loops[position : position + 1]
            if isinstance(stage, Finish):
                self._sweep(loop, np.zeros_like(pieces), peaks, totals, resumes=True)
            elif stage.gives is Gives.RUNNING_TOTALS:
                # Each piece starts from the totals of the one before, so threads share its columns.
                for top in range(first, end, self._longest):
                    ctx.deadline.check()
                    piece = np.array([top, min(top + self._longest, end)])
                    self._sweep(loop, piece, peaks[0], totals[0], resumes=True)
            else:
                self._sweep(loop, pieces, peaks, totals, resumes=True)
                if stage.gives is Gives.PEAK:
                    peaks[:] = peaks.max(axis=0)
                elif stage.gives is not Gives.RESULT:
                    with np.errstate(all="ignore"):
                        totals[:] = totals.sum(axis=0)
        ctx.budget.release_to(held)
        total: Tensor = totals[0]
        return total

    def _sweep(
        self, loops: Tensor, offsets: Tensor, peaks: Tensor, totals: Tensor, resumes: bool
    ) -> None:
        ctx, x, inner, count = self._ctx, self._x, self._inner, len(offsets) - 1
        memory = address_of(x), address_of(self._out), x.itemsize, offsets, inner
        kept = peaks.ravel(), totals.ravel(), resumes
        limits = TUNING.sweep_tile_columns, TUNING.sweep_tile_items, self._longest

        def cost_before(segment: int) -> float:
            # Each segment has a row of statistics, even an empty one.
            rows = min(offsets.item(segment) - offsets.item(0), segment * self._longest) + segment
            return float(rows * inner * SWEEP_COST * len(loops) + segment * SEGMENT_COST)

        parallel_for(
            ctx,
            _sweep_tiles,
            (loops, *memory, *kept, *limits),
            count,
            cost_before,
            columns=inner,
            width=TUNING.sweep_tile_columns,
            scratch=(2 * (TUNING.sweep_tile_columns + VECTOR_BYTES), FLOAT64),
        )


@inline
def _copy_statistics(
    target: ItemsOut, target_pitch: int, source: Items, source_pitch: int, rows: int, width: int
) -> None:
    for row in range(rows):
        for column in range(width):
            item = source[np.uint64(row * source_pitch + column)]
            target[np.uint64(row * target_pitch + column)] = item


@kernel(warm=["float64"])
def _sweep_tiles(
    loops: Counts,
    x: int,
    out: int,
    itemsize: int,
    offsets: Counts,
    inner: int,
    kept_peaks: ItemsOut,
    kept_totals: ItemsOut,
    resumes: bool,
    most_fibers: int,
    most_items: int,
    longest: int,
    scratch: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    """Skips segments of more than `longest` rows. Kept statistics are (segments, inner)."""
    peaks, totals = scratch, scratch[len(scratch) // 2 :]
    statistics = start_of(peaks), start_of(totals)
    width, first = right - left, start
    while first < stop:
        end, last = first, min(first + most_fibers // width, stop)
        enough = offsets[first] + max(most_items // width, 1)
        while end < last and offsets[end] < enough and offsets[end + 1] - offsets[end] <= longest:
            end += 1
        count, place = end - first, first * inner + left
        if resumes:
            _copy_statistics(peaks, width, kept_peaks[place:], inner, count, width)
            _copy_statistics(totals, width, kept_totals[place:], inner, count, width)
        else:
            for fiber in range(count * width):
                peaks[fiber], totals[fiber] = -inf, 0
        entries = x + left * itemsize, out + left * itemsize
        extent = start_of(offsets[first:]), count, inner, width
        tile = entries + extent + statistics
        for stage in range(len(loops)):
            call_loop(loops[stage], tile)
        if len(kept_peaks):
            _copy_statistics(kept_peaks[place:], inner, peaks, width, count, width)
        if len(kept_totals):
            _copy_statistics(kept_totals[place:], inner, totals, width, count, width)
        first = max(end, first + 1)
