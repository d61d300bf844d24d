"""Sums and means of lanes. Floats accumulate in float64 and are rounded once."""

from typing import Any

import numpy as np
from numba import types

from tensorwire._dtypes import FLOAT64, INT64, DType, Tensor, is_float, is_half

from ...work import Work
from .blocks import BLOCK, block_at, for_block, padded
from .elementwise import contiguous
from .extremes import SWEEP_COLUMNS, piece_rows
from .gather import line_start
from .halves import as_numbers, flat_numbers
from .intrinsics import I64, fill_items, intrinsic, prefetch_ahead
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
        totals = np.empty(padded(min(inner, SWEEP_COLUMNS)), wide)
        _add_rows(work, numbers, inner, rows, offsets, mean, totals, out.ravel(), *tile)

    if out.size:
        split_tiles(work, task, offsets, inner, 2 * numbers.itemsize)
    return out


@intrinsic
def _add_block(_: Any, line: Any, _start: Any, totals: Any, _at: Any) -> Any:
    """Add the block from line[start] to the one from totals[at], which is padded."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        running = block_at(context, builder, totals, arguments[2], arguments[3])
        add = builder.add if isinstance(totals.dtype, types.Integer) else builder.fadd

        def body(items: Any, _present: Any) -> Any:
            numbers = as_numbers(context, builder, items, line.dtype, totals.dtype)
            builder.store(add(builder.load(running, align=1), numbers), running, align=1)
            return I64(0)

        return for_block(context, builder, line, arguments[0], arguments[1], body)

    return types.int64(line, types.int64, totals, types.int64), emit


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
    for segment in range(start, stop):
        first, end = offsets[segment], offsets[segment + 1]
        for column in range(left, right, len(totals)):
            width = min(len(totals), right - column)
            fill_items(totals, 0, len(totals), 0)
            if inner == 1 and len(rows) == 0:
                lane = numbers[first:end]
                for block in range(0, len(lane), BLOCK):
                    prefetch_ahead(lane, block, BLOCK)
                    _add_block(lane, block, totals, 0)
                total = totals[0]
                for j in range(1, min(len(lane), BLOCK)):
                    total += totals[j]
                totals[0] = total
            else:
                for at in range(first, end):
                    line = numbers[line_start(numbers, inner, rows, at, column, width) :][:width]
                    for block in range(0, width, BLOCK):
                        _add_block(line, block, totals, block)
            target = out[segment * inner + column :]
            if mean:
                for j in range(width):
                    target[j] = totals[j] / (end - first)
            else:
                for j in range(width):
                    target[j] = totals[j]
