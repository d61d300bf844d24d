"""Transposes segments so that their fibers are contiguous, and back."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, lengths_of, numbers_in, running_offsets, tabulated
from ..jit import Counts, CountsOut, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import segment_at, touch_pages
from ..pointwise.drivers import flat_bits

_LINES_AT_ONCE = 32
_ITEM_COST = 16


def fiber_offsets(ctx: ExecContext, offsets: Tensor, inner: int) -> Tensor:
    if inner == 1:
        return offsets
    lengths = lengths_of(ctx, offsets)
    of_fibers = tabulated(
        ctx, len(lengths) * inner, lambda part: lengths[numbers_in(part) // inner]
    )
    return running_offsets(ctx, of_fibers)


def step_numbers(ctx: ExecContext, offsets: Tensor) -> Tensor:
    """Gives each row's position in its segment."""
    out = ctx.budget.empty((offsets.item(-1),), INT64)
    parallel_for(ctx, _number_steps, (offsets, out), len(out), out.nbytes + offsets.nbytes)
    return out


@kernel(warm=["int64"])
def _number_steps(offsets: Counts, out: CountsOut, start: int, stop: int) -> None:
    for segment in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        first = offsets[segment]
        for row in range(max(first, start), min(offsets[segment + 1], stop)):
            out[np.uint64(row)] = row - first


def to_fibers(ctx: ExecContext, segments: Segments) -> Segments:
    """Gives the same data with each fiber contiguous, as segments of one column."""
    if segments.inner == 1:
        return segments
    fibers = _transposed(ctx, segments.matrix, segments.offsets, segments.inner, back=False)
    return Segments(fibers.reshape(-1, 1), fiber_offsets(ctx, segments.offsets, segments.inner))


def from_fibers(ctx: ExecContext, fibers: Tensor, offsets: Tensor, inner: int) -> Tensor:
    """Undoes `to_fibers`, and gives a matrix."""
    rows = fibers if inner == 1 else _transposed(ctx, fibers, offsets, inner, back=True)
    return rows.reshape(int(offsets[-1]), inner)


def _transposed(ctx: ExecContext, x: Tensor, offsets: Tensor, inner: int, back: bool) -> Tensor:
    out = ctx.budget.empty((x.size,), x.dtype)
    if out.size:
        touch_pages(ctx, out)
        arguments = flat_bits(ctx, x), offsets, inner, back, flat_bits(ctx, out)
        rows, cost, band = offsets.item(-1), out.size * _ITEM_COST, TUNING.transposed_band_rows
        parallel_for(ctx, _transpose, arguments, rows, cost, columns=inner, height=band)
    return out


@kernel()
def _transpose(
    source: Items,
    offsets: Counts,
    inner: int,
    back: bool,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    for segment in range(segment_at(offsets, start), segment_at(offsets, stop - 1) + 1):
        base, length = offsets[segment] * inner, offsets[segment + 1] - offsets[segment]
        step, end = max(start - offsets[segment], 0), min(stop - offsets[segment], length)
        # Lines of the source become columns of the output.
        lines, width = (inner, length) if back else (length, inner)
        first_line, last_line = (left, right) if back else (step, end)
        first, last = (step, end) if back else (left, right)
        for top in range(first_line, last_line, _LINES_AT_ONCE):
            count = min(_LINES_AT_ONCE, last_line - top)
            for column in range(first, last):
                run = out[base + column * lines + top :]
                at = base + top * width + column
                for line in range(count):
                    run[line] = source[np.uint64(at + line * width)]
