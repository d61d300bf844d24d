"""Sums and means of lanes. Floats accumulate in float64 and are rounded once."""

from typing import Any

import numpy as np
from numba import types

from tensorwire._core.dtypes import FLOAT64, DType, Tensor, is_float, is_half

from ...resources.work import Work
from ..layout import NO_ROWS, Segments, cut, lengths_of
from ..results import sum_dtype
from .blocks import BLOCK, block_at, scratch
from .chunks import split_tiles
from .elementwise import apply_ufunc, contiguous
from .extremes import item_cost, piece_rows
from .halves import as_numbers, flat_numbers
from .intrinsics import I64, fill_items, intrinsic
from .jit import Counts, Items, ItemsOut, kernel
from .sweeps import SWEEP_COLUMNS, Sweep, for_rows, rows_at_once


def accumulator(dtype: DType, mean: bool) -> DType:
    # int64 holds any sum of 16-bit integers, and as float64 they would be read as halves.
    if is_float(dtype) or (mean and dtype.itemsize > 2):
        return FLOAT64
    return sum_dtype(dtype, mean=False)


def sums(work: Work, segments: Segments, mean: bool, rows: Tensor = NO_ROWS) -> Tensor:
    """`rows` is as for `extremes`."""
    dtype = segments.matrix.dtype
    result, wide = sum_dtype(dtype, mean), accumulator(dtype, mean)
    pieces = cut(work, segments.offsets, piece_rows(segments.inner or 1))
    if pieces is None:
        out = add_up(work, segments, wide, FLOAT64 if is_half(result) else result, mean, rows)
        return contiguous(work, out, result)
    partial = add_up(work, Segments(segments.matrix, pieces.offsets), wide, wide, False, rows)
    return finish(work, Segments(partial, pieces.groups), segments.offsets, result, mean)


def finish(work: Work, partial: Segments, offsets: Tensor, result: DType, mean: bool) -> Tensor:
    """Add the sums of pieces into the results for the segments of `offsets`."""
    totals = add_up(work, partial, partial.matrix.dtype, partial.matrix.dtype, False)
    if mean:
        operands = (totals, lengths_of(work, offsets)[:, None])
        totals = apply_ufunc(work, np.true_divide, operands, totals.shape, FLOAT64)
    return contiguous(work, totals, result)


def add_up(
    work: Work, segments: Segments, wide: DType, result: DType, mean: bool, rows: Tensor = NO_ROWS
) -> Tensor:
    inner, offsets = segments.inner, segments.offsets
    out = work.budget.empty((segments.batch, inner), result)
    numbers = flat_numbers(work, segments.matrix)

    def task(*tile: int) -> None:
        totals = scratch(min(inner, SWEEP_COLUMNS), wide)
        _add_rows(work, numbers, inner, rows, offsets, mean, totals, out.ravel(), *tile)

    if out.size:
        split_tiles(work, task, offsets, inner, item_cost(segments, rows))
    return out


@intrinsic
def _add_down(_: Any, numbers: Any, rows: Any, sweep: Any, totals: Any) -> Any:
    """Add one block of columns, as `for_rows` reads it, to the scratch `totals`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        add = builder.add if isinstance(totals.dtype, types.Integer) else builder.fadd

        def body(items: Any, _at: Any, total: Any) -> tuple[Any]:
            return (add(total, as_numbers(context, builder, items, numbers.dtype, totals.dtype)),)

        running = block_at(context, builder, totals, arguments[3], I64(0))
        for_rows(context, builder, signature.args, arguments, [running], body)

    return types.void(numbers, rows, sweep, totals), emit


@kernel(
    warm=[
        "float32 float64 float32",
        "float32 float64 float64",
        "float64",
        "int64",
        "int64 float64 float64",
    ],
)
def _add_rows(
    numbers: Items,
    inner: int,
    rows: Counts,
    offsets: Counts,
    mean: bool,
    totals: ItemsOut,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    is_lane = inner == 1 and len(rows) == 0
    for segment in range(start, stop):
        first, end = offsets[segment], offsets[segment + 1]
        for column in range(left, right, len(totals)):
            width = min(len(totals), right - column)
            fill_items(totals, 0, len(totals), 0)
            step = rows_at_once(width)
            if is_lane:  # It is read as rows of one block, and a last that is shorter.
                whole, spare = divmod(end - first, BLOCK)
                for sweep in (
                    Sweep(0, whole, step, inner=BLOCK, column=first, columns_left=BLOCK),
                    Sweep(whole, whole + 1, step, inner=BLOCK, column=first, columns_left=spare),
                ):
                    _add_down(numbers, rows, sweep, totals)
                total = totals[0]
                for j in range(1, min(end - first, BLOCK)):
                    total += totals[j]
                totals[0] = total
            else:
                for at in range(first, end, step):
                    for block in range(0, width, BLOCK):
                        sweep = Sweep(
                            first=at,
                            end=min(at + step, end),
                            ahead=step,
                            inner=inner,
                            column=column + block,
                            columns_left=width - block,
                        )
                        _add_down(numbers, rows, sweep, totals[block:])
            target = out[segment * inner + column :]
            if mean:
                for j in range(width):
                    target[j] = totals[j] / (end - first)
            else:
                for j in range(width):
                    target[j] = totals[j]
