"""Reduces bags of a table's rows without gathering them first."""

from itertools import pairwise
from math import prod

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, Weights, cut, even_offsets
from ...results import sum_dtype
from ..indexing.gather import take
from ..pointwise.drivers import apply_ufunc, copy_into, joined
from . import sums
from .extremes import extremes
from .loops import piece_rows

# An item of a tile is held twice, gathered and multiplied, in 8 bytes at most.
_ITEM_BYTES = 16


def reduce_bags(
    ctx: ExecContext, bags: Segments, rows: Tensor, weights: Weights | None, how: str
) -> Tensor:
    """Terms are added in the order that `sums` takes, so a fused plan gives the same bits."""
    if weights is not None:
        return _reduce_products(ctx, bags, rows, weights, how)
    if how in ("max", "min"):
        return extremes(ctx, bags, how == "max", rows, wants_places=False)[0]
    if bags.inner == 1:  # A fiber is added a block at a time, and it is no larger than `rows`.
        return sums.sums(ctx, Segments(take(ctx, bags.matrix, rows), bags.offsets), how == "mean")
    return sums.sums(ctx, bags, how == "mean", rows)


def _reduce_products(
    ctx: ExecContext, bags: Segments, rows: Tensor, weights: Weights, how: str
) -> Tensor:
    adding, mean, largest = how in ("sum", "mean"), how == "mean", how == "max"
    dtype, inner = weights.product_dtype, prod(weights.product_shape)
    wide = sums.accumulator(dtype, mean) if adding else dtype
    pieces = cut(ctx, bags.offsets, piece_rows(inner))
    offsets = bags.offsets if pieces is None else pieces.offsets
    partial = ctx.budget.empty((len(offsets) - 1, inner), wide)
    # A tile is the pieces that start within `tile_rows` rows, so its last one can be long.
    tile_rows = max(TUNING.bag_tile_items // inner, 1)
    cuts = offsets.searchsorted(np.arange(0, len(rows), tile_rows))
    bounds = np.unique([0, *cuts.tolist(), len(partial)]).tolist()
    at_once = tile_rows + (piece_rows(1) if inner == 1 else max(tile_rows, TUNING.bag_tile_rows))
    ctx.budget.reserve(min(len(rows), ctx.pool.threads * at_once) * inner * _ITEM_BYTES)

    def products(alone: ExecContext, used: slice) -> Tensor:
        gathered = take(alone, bags.matrix, rows[used])
        gathered = gathered.reshape(len(gathered), *weights.row_shape)
        factors = weights.factors if len(weights.factors) == 1 else weights.factors[used]
        shape = (len(gathered), *weights.product_shape)
        return apply_ufunc(alone, np.multiply, (gathered, factors), shape, dtype).reshape(-1, inner)

    def reduce(alone: ExecContext, terms: Segments, out: Tensor) -> None:
        if adding:
            results = sums.add_up(alone, terms, wide, wide, False)
        else:
            results = extremes(alone, terms, largest, wants_places=False)[0]
        if ctx.is_worth_splitting(out.nbytes):
            copy_into(alone, out, results)
        else:
            out[...] = results

    def task(start: int, stop: int) -> None:
        for first, end in pairwise(bounds[start : stop + 1]):
            alone, top, bottom = ctx.for_tile(), offsets.item(first), offsets.item(end)
            terms = products(alone, slice(top, min(top + at_once, bottom)))
            own_offsets = np.minimum(offsets[first : end + 1] - top, at_once)
            reduce(alone, Segments(terms, own_offsets), partial[first:end])
            for at in range(top + at_once, bottom, at_once):
                # The last piece goes on, with its result so far as the first term.
                alone, so_far = ctx.for_tile(), partial[end - 1 : end]
                more = products(alone, slice(at, min(at + at_once, bottom)))
                terms = joined(alone, [so_far, more], 0)
                reduce(alone, Segments(terms, np.array([0, len(terms)])), so_far)

    ctx.split(task, len(bounds) - 1, _ITEM_BYTES * len(rows) * inner)
    groups = even_offsets(ctx, bags.batch, 1) if pieces is None else pieces.groups
    if adding:
        return sums.finish(
            ctx, Segments(partial, groups), bags.offsets, sum_dtype(dtype, mean), mean
        )
    return partial if pieces is None else extremes(ctx, Segments(partial, groups), largest)[0]
