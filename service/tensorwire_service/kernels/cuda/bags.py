"""Reduces bags of a table's rows without gathering them all first."""

from itertools import pairwise
from math import prod

import numpy as np

from ...resources.context import Work
from ..layout import Segments, Weights, cut
from .arithmetic import apply_ufunc
from .moving import take
from .reducing import accumulator, add_up, extremes, finish, sums
from .runtime import sized
from .tensor import AnyTensor, DeviceTensor, empty, fetched, segments_of

_TILE_ITEMS = sized(1 << 24, 8)


def reduce_bags(
    work: Work, bags: Segments, rows: AnyTensor, weights: Weights | None, how: str
) -> DeviceTensor:
    adding, mean, largest = how in ("sum", "mean"), how == "mean", how == "max"
    if weights is None:
        return sums(work, bags, mean, rows) if adding else extremes(work, bags, largest, rows)[0]

    dtype, inner = weights.product_dtype, prod(weights.product_shape)
    wide = accumulator(dtype, mean) if adding else dtype

    def reduced(matrix: DeviceTensor, offsets: np.ndarray) -> DeviceTensor:
        segments = segments_of(matrix, offsets)
        return add_up(work, segments, wide) if adding else extremes(work, segments, largest)[0]

    tile_rows = max(_TILE_ITEMS // inner, 2)
    pieces = cut(work, bags.offsets, tile_rows)
    offsets = bags.offsets if pieces is None else pieces.offsets
    partial = empty(work, (len(offsets) - 1, inner), wide)
    table, rows, factors = fetched(bags.matrix), fetched(rows), fetched(weights.factors)
    cuts = offsets.searchsorted(np.arange(0, len(rows), tile_rows))
    for first, end in pairwise(np.unique([0, *cuts.tolist(), len(partial)]).tolist()):
        used = slice(int(offsets[first]), int(offsets[end]))
        gathered = take(work, table, rows[used])
        gathered = gathered.reshape(len(gathered), *weights.row_shape)
        operands = (gathered, factors if len(factors) == 1 else factors[used])
        shape = (len(gathered), *weights.product_shape)
        product = apply_ufunc(work, np.multiply, operands, shape, dtype).reshape(
            len(gathered), inner
        )
        partial.bits[first:end] = reduced(product, offsets[first : end + 1] - used.start).bits
    totals = partial if pieces is None else reduced(partial, pieces.groups)
    return finish(work, totals, bags.offsets, dtype, mean) if adding else totals
