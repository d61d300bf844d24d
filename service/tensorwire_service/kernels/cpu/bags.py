"""Reduces bags of a table's rows without gathering them first."""

from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor

from ...resources.work import Work
from ..layout import Segments, cut
from . import sums
from .elementwise import apply
from .extremes import extremes
from .gather import take

TILE_ITEMS = 1 << 16
TILE_ROWS = 64


class Weights(NamedTuple):
    # One row for each gathered row, or one for all.
    factors: Tensor
    row_shape: Shape
    product_shape: Shape
    product_dtype: DType


def reduce_bags(
    work: Work, bags: Segments, rows: Tensor, weights: Weights | None, how: str
) -> Tensor:
    """The sum, mean, max or min of each bag: a run of `rows`, which index the matrix."""
    adding = how in ("sum", "mean")
    if weights is None:
        if adding:
            return sums.sums(work, bags, how == "mean", rows)
        return extremes(work, bags, how == "max", rows)[0]

    dtype, inner = weights.product_dtype, prod(weights.product_shape)
    wide = sums.accumulator(dtype, how == "mean") if adding else dtype
    tile_rows = max(TILE_ITEMS // inner, 1)
    pieces = cut(work, bags.offsets, max(tile_rows, TILE_ROWS))
    offsets = bags.offsets if pieces is None else pieces.offsets
    partial = work.budget.empty((len(offsets) - 1, inner), wide)
    cuts = offsets.searchsorted(np.arange(0, len(rows), tile_rows))
    bounds = np.unique([0, *cuts.tolist(), len(partial)]).tolist()
    work.budget.reserve(
        work.pool.threads * min(len(rows), 2 * max(tile_rows, TILE_ROWS)) * inner * 16
    )

    def task(start: int, stop: int) -> None:
        for first, end in zip(bounds[start:stop], bounds[start + 1 :], strict=False):
            alone, used = work.for_tile(), slice(offsets[first], offsets[end])
            gathered = take(alone, bags.matrix, rows[used])
            gathered = gathered.reshape(len(gathered), *weights.row_shape)
            factors = weights.factors if len(weights.factors) == 1 else weights.factors[used]
            product = np.empty((len(gathered), *weights.product_shape), dtype)
            apply(alone, np.multiply, (gathered, factors), product)
            tile = Segments(product.reshape(-1, inner), offsets[first : end + 1] - offsets[first])
            if adding:
                partial[first:end] = sums.add_up(alone, tile, wide, wide, False)
            else:
                partial[first:end] = extremes(alone, tile, how == "max")[0]

    work.split(task, len(bounds) - 1, 16 * len(rows) * inner)
    groups = np.arange(len(offsets)) if pieces is None else pieces.groups
    if adding:
        result = sums.result_dtype(dtype, how == "mean")
        return sums.finish(work, Segments(partial, groups), bags.offsets, result, how == "mean")
    return partial if pieces is None else extremes(work, Segments(partial, groups), how == "max")[0]
