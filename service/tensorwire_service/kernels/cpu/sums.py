"""Sums and means of lanes. Floats accumulate in float64 and are rounded once."""

import numpy as np

from tensorwire._dtypes import FLOAT64, INT64, DType, Tensor, is_float, is_half

from ...work import Work
from .elementwise import contiguous
from .extremes import SWEEP_COLUMNS, piece_rows
from .gather import PREFETCH_AHEAD
from .halves import flat_numbers, number_for
from .intrinsics import prefetch_items
from .jit import Counts, Items, ItemsOut, kernel
from .segments import NO_ROWS, Segments, cut, lengths_of, split_tiles

_UINT64 = np.dtype(np.uint64)


def result_dtype(dtype: DType, mean: bool) -> DType:
    if is_float(dtype):
        return dtype
    return FLOAT64 if mean else _UINT64 if dtype.kind == "u" else INT64


def accumulator(dtype: DType, mean: bool) -> DType:
    # int64 holds any sum of 16-bit integers, and as float64 they would be read as halves.
    if is_float(dtype) or (mean and dtype.itemsize > 2):
        return FLOAT64
    return result_dtype(dtype, mean=False)


def sums(work: Work, segments: Segments, mean: bool, rows: Tensor = NO_ROWS) -> Tensor:
    """(segments, inner). `rows` is as for `extremes`. The mean of an empty segment is NaN."""
    dtype = segments.matrix.dtype
    result, wide = result_dtype(dtype, mean), accumulator(dtype, mean)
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
        work.admit(totals.shape, FLOAT64)
        with np.errstate(invalid="ignore"):
            totals = totals / lengths_of(work, offsets)[:, None]
    return contiguous(work, totals, result)


def add_up(
    work: Work, segments: Segments, wide: DType, result: DType, mean: bool, rows: Tensor = NO_ROWS
) -> Tensor:
    inner, offsets = segments.inner, segments.offsets
    out = work.empty((segments.batch, inner), result)
    numbers = flat_numbers(work, segments.matrix)

    def task(*tile: int) -> None:
        totals = np.empty(min(inner, SWEEP_COLUMNS), wide)
        _add_rows(work, numbers, inner, rows, offsets, mean, totals, out.ravel(), *tile)

    if out.size:
        split_tiles(work, task, offsets, inner, 2 * numbers.itemsize)
    return out


@kernel(
    warm=[
        "float32 float64 float32",
        "float32 float64 float64",
        "float64",
        "int64",
        "int64 float64 float64",
    ],
    reorder_sums=True,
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
    for segment in range(start, stop):
        first, end = offsets[segment], offsets[segment + 1]
        for column in range(left, right, len(totals)):
            width = min(len(totals), right - column)
            if inner == 1 and len(rows) == 0:
                lane, total = numbers[first:end], totals.dtype.type(0)
                for j in range(len(lane)):
                    total += number_for(lane[j], totals)
                totals[0] = total
            else:
                for j in range(width):
                    totals[j] = 0
                for at in range(first, end):
                    if at + PREFETCH_AHEAD < len(rows):
                        prefetch_items(numbers, rows[at + PREFETCH_AHEAD] * inner + column, width)
                    line = numbers[(rows[at] if len(rows) else at) * inner + column :]
                    for j in range(width):
                        totals[j] += number_for(line[j], totals)
            target = out[segment * inner + column :]
            if mean:
                for j in range(width):
                    target[j] = totals[j] / (end - first)
            else:
                for j in range(width):
                    target[j] = totals[j]
