"""Sums and means of fibers. Floats accumulate in float64 and are rounded once."""

from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT64, DType, Tensor, is_float

from ....resources.context import ExecContext
from ...layout import NO_ROWS, EvenSegments, Segments, lengths_of, with_offsets
from ...results import sum_dtype
from ..pointwise.drivers import apply_ufunc, contiguous
from ..simd.emitting import is_set
from ..simd.loops import Group, Loop
from ..simd.memory import Memory
from ..simd.vectors import Variable, Vector
from .folds import Fold, Reader, State, folding_loops
from .loops import Reducing
from .running import loop_for, pieces_of, reduce_by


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
        loop = loop_for(group.addresses(ctx, matrix.dtype), segments, rows)
        if matrix is not segments.matrix:
            segments = segments._replace(matrix=matrix)
        reduce_by(ctx, loop, segments, rows, out, divides=mean, rounds=result != wide)
    return out


class _Sum(Fold):
    def __init__(self, mean: bool, x: Memory, given: Reducing) -> None:
        super().__init__(x, given)
        self._wide = accumulator(x.dtype, mean)

    def start(self, read: Reader) -> State:
        return (self.constant(0, self._wide),)

    def take(self, state: State, rows: list[Vector]) -> State:
        for row in rows:
            state = self.merge(state, (row.astype(self._wide),))
        return state

    def merge(self, first: State, second: State) -> State:
        return (first[0] + second[0],)

    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        (totals,), given, builder = state, self.given, self.x.builder
        if totals.is_float:
            result = Variable(totals)
            with builder.if_then(is_set(builder, given.divides)):
                divisor = builder.sitofp(length, totals.value.type.element)
                result.set(totals / totals.filled(divisor))
            totals = result.get()
        if not is_float(self.x.dtype):
            self.store(totals, given.out, at, count)
            return
        with builder.if_else(is_set(builder, given.rounds)) as (rounded, wide):
            with rounded:
                self.store(totals, given.out, at, count, self.x.dtype)
            with wide:
                self.store(totals, given.out, at, count)


def _loops_for(mean: bool, dtype: DType) -> dict[str, Loop]:
    return folding_loops(partial(_Sum, mean), dtype)


_SUMS = Group("sums", partial(_loops_for, False), warm=["float32", "float64", "int64"])
_SUMS_AS_FLOATS = Group("means", partial(_loops_for, True), warm=["int64"])
