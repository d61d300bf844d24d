"""Sums and means of fibers. Floats accumulate in float64 and are rounded once."""

from functools import partial
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, DType, Tensor, is_float, is_half

from ....resources.context import ExecContext
from ...layout import NO_ROWS, EvenSegments, Segments, lengths_of
from ...results import sum_dtype
from ..pointwise.deferred import square_roots
from ..pointwise.drivers import apply_ufunc, contiguous
from ..simd.emitting import I64, is_set
from ..simd.loops import Group, Loop
from ..simd.memory import Memory, decoded, encoded
from ..simd.vectors import Variable, Vector
from .folds import Fold, Reader, State, folding_loops
from .loops import OWN_LENGTH, Reducing
from .running import loop_for, pieces_of, reduce_by


def accumulator(dtype: DType, mean: bool) -> DType:
    return FLOAT64 if mean or is_float(dtype) else sum_dtype(dtype, mean=False)


def sums(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    mean: bool,
    rows: Tensor = NO_ROWS,
    factors: Tensor = NO_ROWS,
) -> Tensor:
    """`rows` is as for `extremes`. Floats in several columns may have a factor for each row."""
    dtype = segments.matrix.dtype
    result, wide = sum_dtype(dtype, mean), accumulator(dtype, mean)
    if (pieces := pieces_of(ctx, segments)) is None:
        return add_up(ctx, segments, wide, result, mean * OWN_LENGTH, rows, factors)
    partial = add_up(ctx, Segments(segments.matrix, pieces.offsets), wide, wide, 0, rows, factors)
    if isinstance(segments, Segments):
        return finish(ctx, Segments(partial, pieces.groups), segments.offsets, result, mean)
    in_pieces = EvenSegments(partial, segments.batch, len(partial) // segments.batch)
    totals = add_up(
        ctx, in_pieces, wide, wide if is_half(dtype) else result, mean * segments.length
    )
    return contiguous(ctx, totals, result)


def finish(
    ctx: ExecContext, partial: Segments, offsets: Tensor, result: DType, mean: bool
) -> Tensor:
    """Add the sums of pieces into the results for the segments of `offsets`."""
    totals = add_up(ctx, partial, partial.matrix.dtype, partial.matrix.dtype)
    if mean:
        operands = (totals, lengths_of(ctx, offsets)[:, None])
        totals = apply_ufunc(ctx, np.true_divide, operands, totals.shape, FLOAT64)
    return contiguous(ctx, totals, result)


def add_up(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    wide: DType,
    result: DType,
    divisor: int = 0,
    rows: Tensor = NO_ROWS,
    factors: Tensor = NO_ROWS,
) -> Tensor:
    """`result` is `wide`, or for floats their own dtype. For float64 it may be float32."""
    matrix, inner = contiguous(ctx, segments.matrix), segments.inner
    out = ctx.budget.empty((segments.batch, inner), result)
    if out.size:
        group = _SUMS if wide == accumulator(matrix.dtype, False) else _SUMS_AS_FLOATS
        if len(factors):
            group = _WEIGHTED_SUMS
        elif group is _SUMS and (roots := square_roots(matrix)) is not None:
            group, matrix = _SQUARES, roots
        loop = loop_for(group.addresses(ctx, matrix.dtype), segments, rows)
        if matrix is not segments.matrix:
            segments = segments._replace(matrix=matrix)
        reduce_by(ctx, loop, segments, rows, out, factors, divisor=divisor, rounds=result != wide)
    return out


class _Sum(Fold):
    # Most bags are this narrow. From a table in the cache, they measured a quarter faster so.
    narrow_tiles: tuple[int, ...] = 1, 2, 3, 4

    def __init__(self, mean: bool, x: Memory, given: Reducing) -> None:
        super().__init__(x, given)
        self._wide = accumulator(x.dtype, mean)

    def start(self, read: Reader) -> State:
        return (self.constant(0, self._wide),)

    def take(self, state: State, rows: list[Vector]) -> State:
        for row in rows:
            state = self.merge(state, (row.astype(self._wide),))
        return state

    def merge(self, first: State, second: State) -> State:
        return (first[0] + second[0],)

    def _rounded(self, product: Vector) -> Vector:
        """Gives it as `multiply` would have left it, in the rows' dtype."""
        x = self.x
        return decoded(x.context, encoded(x.context, product, x.dtype), x.dtype)

    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        (totals,), given, builder = state, self.given, self.x.builder
        if totals.is_float:
            result = Variable(totals)
            with builder.if_then(is_set(builder, given.divisor)):
                is_own = builder.icmp_signed("==", given.divisor, I64(OWN_LENGTH))
                divisor = builder.select(is_own, length, given.divisor)
                result.set(
                    totals / totals.filled(builder.sitofp(divisor, totals.value.type.element))
                )
            totals = result.get()
        if not is_float(self.x.dtype):
            self.store(totals, given.out, at, count)
            return
        with builder.if_else(is_set(builder, given.rounds)) as (rounded, wide):
            with rounded:
                narrow = FLOAT32 if self.x.dtype == FLOAT64 else self.x.dtype
                self.store(totals, given.out, at, count, narrow)
            with wide:
                self.store(totals, given.out, at, count)


class _WeightedSum(_Sum):
    def terms(self, top: Any, rows: list[Vector]) -> list[Vector]:
        x, factors = self.x, self.x._replace(address=self.given.beside)
        products = (
            row * factors.spread(x.builder.add(top, I64(at))) for at, row in enumerate(rows)
        )
        return [*map(self._rounded, products)]


class _SumOfSquares(_Sum):
    """Norms and distances square their terms here, which saves a pass over each tile."""

    narrow_tiles = ()

    def take(self, state: State, rows: list[Vector]) -> State:
        return super().take(state, [self._rounded(row * row) for row in rows])


def _weighted_loops_for(dtype: DType) -> dict[str, Loop]:
    return {"across": folding_loops(partial(_WeightedSum, False), dtype)["across"]}


def _loops_for(mean: bool, dtype: DType) -> dict[str, Loop]:
    return folding_loops(partial(_Sum, mean), dtype)


_SUMS = Group("sums", partial(_loops_for, False), warm=["float32", "float64", "int64"])
_SUMS_AS_FLOATS = Group("means", partial(_loops_for, True), warm=["int64"])
_SQUARES = Group(
    "squares", partial(folding_loops, partial(_SumOfSquares, False)), ["float32", "int64"]
)
_WEIGHTED_SUMS = Group("weighted_sums", _weighted_loops_for, warm=["float32"])
