"""Reduces axes that are not neighbours, a run of neighbours at a time, with no copy."""

from collections.abc import Sequence
from itertools import groupby
from math import prod

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, Tensor

from ....resources.context import ExecContext
from ...layout import EvenSegments, Segments
from ...results import sum_dtype
from ..pointwise.drivers import apply_ufunc, contiguous
from .extent import canonical_bools
from .extremes import extremes
from .running import pieces_of
from .sums import accumulator, add_up


def reduce_axes(ctx: ExecContext, x: Tensor, axes: Sequence[int], how: str) -> Tensor:
    """`how` is sum, mean, max or min, and `x` is not empty. Sums are rounded once, at the end."""
    adding, mean, shape = how in ("sum", "mean"), how == "mean", list(x.shape)
    runs = [[*run] for is_in, run in groupby(range(x.ndim), axes.__contains__) if is_in]
    data = canonical_bools(ctx, contiguous(ctx, x)) if x.dtype == BOOL else contiguous(ctx, x)
    # The longest run goes first, since it leaves the least for the others.
    for run in sorted(runs, key=lambda run: -prod(shape[axis] for axis in run)):
        first, end = run[0], run[-1] + 1
        matrix = data.reshape(-1, prod(shape[end:]))
        segments = EvenSegments(matrix, prod(shape[:first]), prod(shape[first:end]))
        if adding:
            data = _totals(ctx, segments, mean)
        else:
            data = extremes(ctx, segments, how == "max", wants_places=False)[0]
        shape[first:end] = [1] * len(run)
    if mean:
        operands = data, np.array(x.size // data.size)
        data = apply_ufunc(ctx, np.true_divide, operands, data.shape, FLOAT64)
    return contiguous(ctx, data, sum_dtype(x.dtype, mean)) if adding else data


def _totals(ctx: ExecContext, segments: Segments | EvenSegments, mean: bool) -> Tensor:
    wide = accumulator(segments.matrix.dtype, mean)
    if (pieces := pieces_of(ctx, segments)) is not None:
        partial = add_up(ctx, Segments(segments.matrix, pieces.offsets), wide, wide)
        segments = Segments(partial, pieces.groups)
    return add_up(ctx, segments, wide, wide)
