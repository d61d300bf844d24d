"""Repeats rows. The kernel fills a tile of the result, as those of `gather` do."""

from math import prod

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.context import ExecContext
from ...layout import NO_ROWS
from ..jit import Counts, Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..parallel.split import SEGMENT_COST, segment_at
from ..pointwise.drivers import flat_bits
from ..simd.intrinsics import fill_items
from .gather import copy_rows

# A shorter run is written at this length and then overwritten, which saves a mispredicted branch.
_SHORT_RUN = 8


def repeat_rows(ctx: ExecContext, x: Tensor, runs: int | Tensor, axis: int = 0) -> Tensor:
    """`runs` is one length for all, or the offsets of each row's run along the result's axis."""
    size, after = x.shape[axis], x.shape[axis + 1 :]
    times, offsets = (runs, NO_ROWS) if isinstance(runs, int) else (0, runs)
    total = offsets.item(-1) if len(offsets) else size * times
    out = ctx.budget.empty((*x.shape[:axis], total, *after), x.dtype)
    if out.size:
        source, target, inner = flat_bits(ctx, x), flat_bits(ctx, out), prod(after)
        arguments = source, size, inner, times, offsets, target
        cost = 2 * out.nbytes + SEGMENT_COST * x.size // inner
        parallel_for(ctx, _repeat, arguments, out.size // inner, cost, columns=inner)
    return out


@kernel()
def _repeat(
    source: Items,
    size: int,
    inner: int,
    times: int,
    offsets: Counts,
    out: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    total = size * times if times else offsets[size]
    for block in range(start // total, (stop - 1) // total + 1):
        rows, target = source[block * size * inner :], out[block * total * inner :]
        at, end = max(start - block * total, 0), min(stop - block * total, total)
        row = at // times if times else segment_at(offsets, at)
        if inner == 1 and 0 < times <= _SHORT_RUN:
            fill_items(target, at, min((row + 1) * times, end) - at, rows[np.uint64(row)])
            at, row = (row + 1) * times, row + 1
            while at + _SHORT_RUN <= end:
                fill_items(target, at, _SHORT_RUN, rows[np.uint64(row)])
                at, row = at + times, row + 1
        while at < end:
            until = min((row + 1) * times if times else offsets[np.uint64(row + 1)], end)
            if inner > 1:
                for i in range(at, until):
                    copy_rows(target, i, rows, row, 1, inner, left, right)
            elif until <= at + _SHORT_RUN <= end:
                fill_items(target, at, _SHORT_RUN, rows[np.uint64(row)])
            else:
                fill_items(target, at, until - at, rows[np.uint64(row)])
            at, row = until, row + 1
