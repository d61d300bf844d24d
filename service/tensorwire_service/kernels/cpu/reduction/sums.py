"""Sums and means of fibers. Floats accumulate in float64 and are rounded once."""

from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT64, DType, Tensor, is_float

from ....resources.context import ExecContext
from ...layout import NO_ROWS, EvenSegments, Segments, lengths_of, with_offsets
from ...results import sum_dtype
from ..parallel.regions import loop_over
from ..pointwise.drivers import apply_ufunc, contiguous
from ..simd.emitting import I64, for_vectors, is_set
from ..simd.loops import Group, Loop
from ..simd.memory import Memory
from ..simd.vectors import Variable, Vector, zeros
from .loops import Columns, Reducing, Tile, fetch_ahead, pieces_of, reduce_by, rows_of

# A fiber has so many partial sums, which is enough to keep a CPU's adders busy.
_PARTIAL_SUMS = 32


def accumulator(dtype: DType, mean: bool) -> DType:
    return FLOAT64 if mean or is_float(dtype) else sum_dtype(dtype, mean=False)


def sums(
    ctx: ExecContext, segments: Segments | EvenSegments, mean: bool, rows: Tensor = NO_ROWS
) -> Tensor:
    """`rows` is as for `extremes`."""
    dtype = segments.matrix.dtype
    result, wide = sum_dtype(dtype, mean), accumulator(dtype, mean)
    if (pieces := pieces_of(ctx, segments)) is None:
        return add_up(ctx, segments, wide, result, mean, rows)
    partial = add_up(ctx, Segments(segments.matrix, pieces.offsets), wide, wide, False, rows)
    if not mean and len(partial) and isinstance(segments, EvenSegments):
        in_pieces = EvenSegments(partial, segments.batch, len(partial) // segments.batch)
        return contiguous(ctx, add_up(ctx, in_pieces, wide, wide, False), result)
    offsets = with_offsets(ctx, segments).offsets
    return finish(ctx, Segments(partial, pieces.groups), offsets, result, mean)


def finish(
    ctx: ExecContext, partial: Segments, offsets: Tensor, result: DType, mean: bool
) -> Tensor:
    """Add the sums of pieces into the results for the segments of `offsets`."""
    totals = add_up(ctx, partial, partial.matrix.dtype, partial.matrix.dtype, False)
    if mean:
        operands = (totals, lengths_of(ctx, offsets)[:, None])
        totals = apply_ufunc(ctx, np.true_divide, operands, totals.shape, FLOAT64)
    return contiguous(ctx, totals, result)


def add_up(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    wide: DType,
    result: DType,
    mean: bool,
    rows: Tensor = NO_ROWS,
) -> Tensor:
    """`result` is `wide`, or for floats their own dtype."""
    matrix, inner = contiguous(ctx, segments.matrix), segments.inner
    out = ctx.budget.empty((segments.batch, inner), result)
    if out.size:
        group = _SUMS if wide == accumulator(matrix.dtype, False) else _SUMS_AS_FLOATS
        loop = group.addresses(ctx, matrix.dtype)["across" if inner > 1 or len(rows) else "along"]
        if matrix is not segments.matrix:
            segments = segments._replace(matrix=matrix)
        reduce_by(ctx, loop, segments, rows, out, divides=mean, rounds=result != wide)
    return out


def _write(x: Memory, given: Reducing, totals: Vector, length: Any, at: Any, count: Any) -> None:
    builder, out = x.builder, x._replace(address=given.out, lanes=totals.lanes)
    if totals.is_float:
        result = Variable(totals)
        with builder.if_then(is_set(builder, given.divides)):
            result.set(totals / totals.filled(builder.sitofp(length, totals.value.type.element)))
        totals = result.get()
    if not is_float(x.dtype):
        out._replace(dtype=totals.dtype).store(totals, at, count)
        return
    with builder.if_else(is_set(builder, given.rounds)) as (rounded, wide):
        with rounded:
            out.store(totals, at, count)
        with wide:
            out._replace(dtype=totals.dtype).store(totals, at, count)


def _along(
    dtype: DType, wide: DType, context: Any, builder: Any, given: Reducing, segment: Any
) -> None:
    x = Memory(context, builder, given.x, dtype, _PARTIAL_SUMS // 4)
    quarters = [Variable(zeros(builder, wide, x.lanes)) for _ in range(4)]

    def add(start: Any, count: Any) -> None:
        fetch_ahead(x._replace(lanes=_PARTIAL_SUMS), start)
        for number, totals in enumerate(quarters):
            skipped = I64(number * x.lanes)
            is_there = builder.icmp_signed(">", count or I64(_PARTIAL_SUMS), skipped)
            with builder.if_then(is_there):
                terms = x.load(builder.add(start, skipped), count and builder.sub(count, skipped))
                totals.set(totals.get() + terms.astype(wide))

    first, end = rows_of(context, builder, given, segment)
    for_vectors(builder, first, end, _PARTIAL_SUMS, add)
    a, b, c, d = (each.get() for each in quarters)
    total = ((a + c) + (b + d)).folded(Vector.__add__)
    _write(x, given, total, builder.sub(end, first), segment, None)


def _across(
    dtype: DType, wide: DType, context: Any, builder: Any, given: Reducing, unit: Any
) -> None:
    tile = Tile(context, builder, given, unit, dtype)
    totals = tile.scratch(wide)
    x, length = totals._replace(dtype=dtype), builder.sub(tile.end, tile.first)

    def add(_top: Any, rows: list[Vector], slot: Any) -> None:
        total = totals.load(slot)
        for row in rows:
            total += row.astype(wide)
        totals.store(total, slot)

    def write(columns: Columns) -> None:
        at = builder.add(tile.place, columns.first)
        _write(x, given, totals.load(columns.slot), length, at, columns.width)

    tile.for_columns(lambda each: totals.store(zeros(builder, wide, totals.lanes), each.slot))
    tile.for_bands(tile.first, add)
    tile.for_columns(write)


def _loops_for(mean: bool, dtype: DType) -> dict[str, Loop]:
    wide = accumulator(dtype, mean)
    return {
        name: loop_over(Reducing, partial(emit, dtype, wide))
        for name, emit in (("along", _along), ("across", _across))
    }


_SUMS = Group("sums", partial(_loops_for, False), warm=["float32", "float64", "int64"])
_SUMS_AS_FLOATS = Group("means", partial(_loops_for, True), warm=["int64"])
