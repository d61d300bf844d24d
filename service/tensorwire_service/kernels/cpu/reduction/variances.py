"""Variances of fibers, in two passes of float64: the means, and then the squares around those."""

from functools import cache, partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor

from ....resources.context import ExecContext
from ...formula import Formula, FormulaBuilder, operand
from ...layout import (
    NO_ROWS,
    EvenSegments,
    Segments,
    lengths_of,
    numbers_in,
    repeated,
    tabulated,
    with_offsets,
)
from ...results import sum_dtype
from ..indexing.gather import take
from ..pointwise.interpreter import evaluate
from ..simd.loops import Group
from ..simd.vectors import Vector
from .folds import Fold, Reader, State, folding_loops
from .loops import OWN_LENGTH
from .running import loop_for, pieces_of, reduce_by
from .sums import add_up, finish


def variances(
    ctx: ExecContext, segments: Segments | EvenSegments, ddof: float, takes_root: bool
) -> Tensor:
    """The matrix is contiguous. Each sum of squares is divided by its length less `ddof`."""
    if isinstance(segments, EvenSegments):
        lengths = np.array(segments.length)
    else:
        lengths = lengths_of(ctx, segments.offsets)[:, None]
    squares, dtype = _all_squares(ctx, segments), sum_dtype(segments.matrix.dtype, mean=True)
    operands = squares, lengths, np.array(float(ddof)), np.zeros(())
    return evaluate(ctx, _finishing(dtype, takes_root), operands, squares.shape, dtype)


@cache
def _finishing(dtype: DType, takes_root: bool) -> Formula:
    builder = FormulaBuilder()
    squares, length, ddof, zero = map(operand, range(4))
    freedom = builder.apply("subtract", FLOAT64, builder.cast(length, INT64, FLOAT64), ddof)
    divisor = builder.apply("maximum", FLOAT64, freedom, zero)
    result = builder.apply("true_divide", FLOAT64, squares, divisor)
    builder.cast(builder.apply("sqrt", FLOAT64, result) if takes_root else result, FLOAT64, dtype)
    return builder.formula


def _all_squares(ctx: ExecContext, segments: Segments | EvenSegments) -> Tensor:
    if (pieces := pieces_of(ctx, segments)) is None:
        return _squares(ctx, segments, add_up(ctx, segments, FLOAT64, FLOAT64, OWN_LENGTH))
    in_pieces = Segments(segments.matrix, pieces.offsets)
    totals = Segments(add_up(ctx, in_pieces, FLOAT64, FLOAT64), pieces.groups)
    means = finish(ctx, totals, with_offsets(ctx, segments).offsets, FLOAT64, True)
    owners = repeated(ctx, tabulated(ctx, segments.batch, numbers_in), pieces.groups)
    squares = Segments(_squares(ctx, in_pieces, take(ctx, means, owners)), pieces.groups)
    return add_up(ctx, squares, FLOAT64, FLOAT64)


def _squares(ctx: ExecContext, segments: Segments | EvenSegments, means: Tensor) -> Tensor:
    out = ctx.budget.empty((segments.batch, segments.inner), FLOAT64)
    if out.size:
        loop = loop_for(_DEVIATIONS.addresses(ctx, segments.matrix.dtype), segments)
        reduce_by(ctx, loop, segments, NO_ROWS, out, means)
    return out


class _SquaredDeviations(Fold):
    """The state is the total and the mean."""

    def start(self, read: Reader) -> State:
        return self.constant(0, FLOAT64), read(self.given.beside, FLOAT64)

    def padding(self, state: State) -> Vector:
        return state[1]

    def take(self, state: State, rows: list[Vector]) -> State:
        total, mean = state
        for row in rows:
            deviation = row.astype(FLOAT64) - mean
            total = deviation.times_plus(deviation, total)
        return total, mean

    def merge(self, first: State, second: State) -> State:
        return first[0] + second[0], first[1]

    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        self.store(state[0], self.given.out, at, count)


_DEVIATIONS = Group("deviations", partial(folding_loops, _SquaredDeviations), ["float32", "int64"])
