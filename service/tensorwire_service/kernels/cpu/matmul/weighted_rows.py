"""`weights @ table` for a few float32 vectors. The table is read once, where it lies.

Short runs of terms are added in float32, and the runs in float64.
"""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT32, FLOAT64, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import EvenSegments
from ..jit import Items, ItemsOut, kernel
from ..parallel.regions import parallel_for
from ..reduction.sums import sums
from ..simd.blocks import load_first, store_first
from ..simd.emitting import I64, address
from ..simd.intrinsics import fill_items, intrinsic
from ..simd.vectors import Vector
from . import tiles
from .scores import LANES, STRIP_ROWS, StripOperands, multiply_strip

_RUN_ROWS = 64
# A thread takes at most so many columns at a time, so that their totals stay in the cache.
_WIDEST = 1024


def weighted_rows(ctx: ExecContext, weights: Tensor, table: Tensor) -> Tensor:
    """Gives float64 totals. Both are contiguous, and no size is zero."""
    (vectors, depth), columns = weights.shape, table.shape[1]
    step, size = 2 * TUNING.product_tile_side, vectors * columns
    pieces = min(-(-depth // step), max(TUNING.product_tile_items // size, 1))
    totals = ctx.budget.empty((pieces, size), FLOAT64)
    # A longer table is read in several passes, which add to the same totals.
    for top in range(0, depth, pieces * step):
        rows = min(pieces * step, depth - top)
        arguments = weights.ravel(), table.ravel(), depth, top, step, totals.ravel()
        count, cost = -(-rows // step), tiles.cost(vectors, rows, columns, FLOAT32)
        parallel_for(ctx, _add_pieces, arguments, count, cost, columns=columns, width=_WIDEST)
    return totals if pieces == 1 else sums(ctx, EvenSegments(totals, 1, pieces), False)


class _Run(NamedTuple):
    vectors: int
    lanes: int
    rows: int
    # The vectors are so many items apart, and so are the rows of the table and of the totals.
    depth: int
    columns: int


@intrinsic
def _add_run(_: Any, weights: Any, table: Any, totals: Any, run: Any) -> Any:
    """Adds a run's terms to the totals. Each array starts at the run's first entry."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        vectors, lanes, rows, depth, columns = cgutils.unpack_tuple(builder, arguments[3])
        x = address(context, builder, weights, arguments[0], I64(0), rows)
        y = address(context, builder, table, arguments[1], I64(0), lanes)

        def add(terms: list[Vector]) -> None:
            for number, term in enumerate(terms):
                with builder.if_then(builder.icmp_signed(">", vectors, I64(number))):
                    start, term = builder.mul(columns, I64(number)), term.astype(FLOAT64)
                    at = address(context, builder, totals, arguments[2], start, lanes)
                    total = term.holding(load_first(builder, at, term.value.type, lanes))
                    store_first(builder, (total + term).value, at, lanes)

        later = builder.gep(y, [I64(2 * LANES)])
        strip = StripOperands(FLOAT32, x, vectors, y, lanes, rows, later, columns, (depth, columns))
        multiply_strip(builder, strip, add)

    return types.void(weights, table, totals, run), emit


@kernel(warm=["float32 float32 float64"])
def _add_pieces(
    weights: Items,
    table: Items,
    depth: int,
    top: int,
    step: int,
    totals: ItemsOut,
    start: int,
    stop: int,
    left: int,
    right: int,
) -> None:
    vectors, columns = len(weights) // depth, len(table) // depth
    for piece in range(start, stop):
        own, first = totals[piece * vectors * columns :], top + piece * step
        if top == 0:
            for vector in range(vectors):
                fill_items(own, vector * columns + left, right - left, 0)
        end = min(first + step, depth)
        for row in range(first, end, _RUN_ROWS):
            for lane in range(left, right, LANES):
                for vector in range(0, vectors, STRIP_ROWS):
                    count, lanes = min(STRIP_ROWS, vectors - vector), min(LANES, right - lane)
                    run = _Run(count, lanes, min(_RUN_ROWS, end - row), depth, columns)
                    x, y = weights[vector * depth + row :], table[row * columns + lane :]
                    _add_run(x, y, own[vector * columns + lane :], run)
