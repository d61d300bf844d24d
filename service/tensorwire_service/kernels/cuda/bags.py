"""Reduces bags of a table's rows without gathering them all first."""

from itertools import pairwise
from math import prod

import numpy as np

from ...resources.context import ExecContext
from ..layout import Segments, Weights, cut
from .interpreter import computed
from .moving import take
from .reducing import accumulator, add_up, extremes, finish, sums
from .runtime import sized
from .tensor import AnyTensor, DeviceTensor, empty, fetched, segments_of

_TILE_ITEMS = sized(1 << 24, 8)


def reduce_bags(
    ctx: ExecContext, bags: Segments, rows: AnyTensor, weights: Weights | None, how: str
) -> DeviceTensor:
    adding, mean, largest = how in ("sum", "mean"), how == "mean", how == "max"
    if weights is None:
        return sums(ctx, bags, mean, rows) if adding else extremes(ctx, bags, largest, rows)[0]

    dtype, inner = weights.product_dtype, prod(weights.product_shape)
    wide = accumulator(dtype, mean) if adding else dtype

    def reduced(matrix: DeviceTensor, offsets: np.ndarray) -> DeviceTensor:
        segments = segments_of(matrix, offsets)
        return add_up(ctx, segments, wide) if adding else extremes(ctx, segments, largest)[0]

    tile_rows = max(_TILE_ITEMS // inner, 2)
    pieces = cut(ctx, bags.offsets, tile_rows)
    offsets = bags.offsets if pieces is None else pieces.offsets
    partial = empty(ctx, (len(offsets) - 1, inner), wide)
    table, rows, factors = fetched(bags.matrix), fetched(rows), fetched(weights.factors)
    cuts = offsets.searchsorted(np.arange(0, len(rows), tile_rows))
    for first, end in pairwise(np.unique([0, *cuts.tolist(), len(partial)]).tolist()):
        used = slice(int(offsets[first]), int(offsets[end]))
        gathered = take(ctx, table, rows[used])
        gathered = gathered.reshape(len(gathered), *weights.row_shape)
        product = "multiply", gathered, factors if len(factors) == 1 else factors[used]
        shape = (len(gathered), *weights.product_shape)
        matrix = computed(ctx, product, shape, dtype).reshape(len(gathered), inner)
        partial.bits[first:end] = reduced(matrix, offsets[first : end + 1] - used.start).bits
    totals = partial if pieces is None else reduced(partial, pieces.groups)
    return finish(ctx, totals, bags, dtype, mean) if adding else totals
