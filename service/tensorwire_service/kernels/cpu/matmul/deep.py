"""Products with a small result, such as `weights @ table`.

Threads share the depth in pieces, which only the shapes decide. The pieces' totals are float64.
"""

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, DType, Tensor, is_float, is_half

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...formula import one_cast
from ...layout import EvenSegments
from ..parallel import blas
from ..pointwise.drivers import contiguous, converted
from ..pointwise.interpreter import evaluate_into
from ..reduction.sums import sums
from ..simd import memory
from . import tiles
from .scores import is_ready
from .weighted_rows import weighted_rows

# A product is deep if its depth is this many times its longer side, or its rows if they are few.
_DEEP_RATIO = 4
_FEW_ROWS = 32
# The totals of the pieces have at most the items of so many tiles.
_TOTALS_TILES = 4


def is_deep(x: Tensor, y: Tensor, dtype: DType) -> bool:
    """Reads only the shape of x."""
    return is_float(dtype) and (_is_few(len(x), y, dtype) or _depth_step(len(x), *y.shape) > 0)


def write_deep(ctx: ExecContext, x: Tensor, y: Tensor, out: Tensor) -> None:
    step = _depth_step(len(x), *y.shape)
    is_weighable = y.dtype == out.dtype and not is_half(y.dtype)
    # With no step, x is small enough to copy.
    if _is_few(len(x), y, out.dtype) and (is_ready(x) or not step):
        totals = weighted_rows(ctx, contiguous(ctx, x, FLOAT32), y)
    elif len(x) == 1 < out.size and y.flags.c_contiguous and is_weighable:
        # A weighted sum of rows needs no Python between chunks, and measured 1.5 times as fast.
        weights = contiguous(ctx, x, y.dtype).ravel()
        totals = sums(ctx, EvenSegments(y, 1, len(y)), False, factors=weights)
    else:
        totals = _by_blas(ctx, x, y, memory.computed_as(out.dtype), step)
    evaluate_into(ctx, one_cast(totals.dtype, out.dtype), [totals.reshape(out.shape)], out)


def _is_few(rows: int, y: Tensor, dtype: DType) -> bool:
    """Whether `weighted_rows` is faster than BLAS, which would first copy all of y."""
    depth, columns = y.shape
    return (
        1 < rows <= min(_FEW_ROWS, depth // _DEEP_RATIO)
        and 1 < columns <= TUNING.product_tile_side**2 // rows
        and dtype == FLOAT32
        and is_ready(y)
    )


def _depth_step(rows: int, depth: int, columns: int) -> int:
    """For a deep product with a small result, gives the depth to multiply at once. Otherwise 0."""
    side = TUNING.product_tile_side
    if not 0 < rows * columns <= side * side or depth < _DEEP_RATIO * max(rows, columns):
        return 0
    step = max(TUNING.product_tile_items // (2 * (rows + columns)), side)
    return step if step < depth else 0


def _by_blas(ctx: ExecContext, x: Tensor, y: Tensor, computed_as: DType, step: int) -> Tensor:
    (rows, depth), columns = x.shape, y.shape[1]
    firsts, size = range(0, depth, step), rows * columns
    pieces = min(len(firsts), _TOTALS_TILES * TUNING.product_tile_items // size)
    totals = ctx.budget.empty((pieces, rows, columns), FLOAT64)
    threads = min(ctx.pool.threads, pieces)
    ctx.budget.reserve(threads * (2 * step * (rows + columns) + size) * computed_as.itemsize)

    def task(start: int, stop: int) -> None:
        totals[start:stop] = 0
        with np.errstate(all="ignore"):
            for piece in range(start, stop):
                for at in firsts[piece::pieces]:
                    ctx.deadline.check()
                    left = converted(ctx, x[:, at : at + step], computed_as)
                    # `np.matmul` would hold the GIL for a result of up to 500 entries.
                    totals[piece] += np.dot(left, converted(ctx, y[at : at + step], computed_as))

    with blas.single_threaded():
        ctx.split(task, pieces, tiles.cost(rows, depth, columns, computed_as))
    return sums(ctx, EvenSegments(totals.reshape(pieces, size), 1, pieces), False)
