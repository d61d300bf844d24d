"""Reduces bags of a table's rows without gathering them first."""

from math import prod

from tensorwire._core.dtypes import Tensor, is_float

from ....resources.context import ExecContext
from ...formula import one_operation
from ...layout import NO_ROWS, Segments, Weights
from ..indexing.gather import take
from ..pointwise.deferred import deferred
from ..pointwise.drivers import contiguous
from ..pointwise.operands import Listed
from .extremes import extremes
from .sums import sums


def reduce_bags(
    ctx: ExecContext, bags: Segments, rows: Tensor, weights: Weights | None, how: str
) -> Tensor:
    """Terms are added in the order that `sums` takes, so a fused plan gives the same bits."""
    matrix = bags.matrix
    if bags.inner == 1:  # A fiber is added a block at a time, and it is no larger than `rows`.
        matrix, rows = take(ctx, matrix, rows), NO_ROWS
    if weights is not None:
        factors, row_shape, shape, dtype = weights
        table, count = matrix.reshape(len(matrix), *row_shape), bags.offsets.item(-1)
        scales_rows = factors.shape == (count, *[1] * len(shape)) and bags.inner > 1
        if scales_rows and how in ("sum", "mean") and dtype == table.dtype and is_float(dtype):
            # This usual case measured four times as fast as the formula, which copies each row.
            return sums(ctx, bags, how == "mean", rows, contiguous(ctx, factors, dtype).ravel())
        formula = one_operation("multiply", (table.dtype, factors.dtype), dtype)
        operands = Listed(table, rows) if len(rows) else table, factors
        terms = deferred(ctx, formula, operands, (count, *shape), dtype)
        matrix, rows = terms.reshape(count, prod(shape)), NO_ROWS
    bags = Segments(matrix, bags.offsets)
    if how in ("max", "min"):
        return extremes(ctx, bags, how == "max", rows, wants_places=False)[0]
    return sums(ctx, bags, how == "mean", rows)
