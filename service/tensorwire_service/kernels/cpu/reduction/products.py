"""Products of fibers.

Floats are multiplied in float64, with the exponent kept apart. Otherwise one lane could overflow
while another vanished, and an ordinary product such as 2 * 0.5 * 2 * 0.5 ... would be NaN.
"""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor, is_float

from ....resources.context import ExecContext
from ...layout import NO_ROWS, EvenSegments, Segments
from ...results import sum_dtype
from ..pointwise.drivers import contiguous
from ..simd.emitting import is_set
from ..simd.loops import Group, Loop
from ..simd.vectors import Variable, Vector, where
from .folds import Fold, Reader, State, folding_loops
from .running import loop_for, pieces_of, reduce_by
from .sums import add_up

_FRACTION_BITS, _BIAS = 52, 1023
# Two to this power and its inverse are both normal numbers.
_LARGEST_EXPONENT = 1000


def products(ctx: ExecContext, segments: Segments | EvenSegments) -> Tensor:
    """The matrix is contiguous. Results have the dtype of a sum."""
    dtype = sum_dtype(segments.matrix.dtype, mean=False)
    if (pieces := pieces_of(ctx, segments)) is None:
        return _multiplied(ctx, segments, dtype)
    in_pieces = Segments(segments.matrix, pieces.offsets)
    if not is_float(dtype):
        return _multiplied(ctx, Segments(_multiplied(ctx, in_pieces, dtype), pieces.groups), dtype)
    exponents = ctx.budget.empty((in_pieces.batch, segments.inner), INT64)
    fractions = Segments(_multiplied(ctx, in_pieces, FLOAT64, exponents), pieces.groups)
    totals = add_up(ctx, Segments(exponents, pieces.groups), INT64, INT64)
    return contiguous(ctx, _multiplied(ctx, fractions, FLOAT64, totals, rounds=True), dtype)


def _multiplied(
    ctx: ExecContext,
    segments: Segments | EvenSegments,
    dtype: DType,
    exponents: Tensor = NO_ROWS,
    rounds: bool = False,
) -> Tensor:
    """Fills `exponents` with the results' own or, if it `rounds`, scales the results by them."""
    out = ctx.budget.empty((segments.batch, segments.inner), dtype)
    if out.size:
        loop = loop_for(_PRODUCTS.addresses(ctx, segments.matrix.dtype), segments)
        reduce_by(ctx, loop, segments, NO_ROWS, out, exponents, rounds=rounds)
    return out


class _IntegerProduct(Fold):
    def start(self, read: Reader) -> State:
        return (self.constant(1, INT64),)

    def padding(self, state: State) -> Vector:
        return self.constant(1, INT64)

    def take(self, state: State, rows: list[Vector]) -> State:
        for row in rows:
            state = self.merge(state, (row.astype(INT64),))
        return state

    def merge(self, first: State, second: State) -> State:
        return (first[0] * second[0],)

    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        self.store(state[0], self.given.out, at, count)


def _clamped(x: Vector, least: float, most: float) -> Vector:
    x = where(x < least, least, x)
    return where(x > most, most, x)


def _normalized(x: Vector) -> State:
    """Gives x as a fraction near 1 and an exponent. Zero, infinity and NaN stay the fraction."""
    power = (x.bits & x.like(np.inf).bits).viewed_as(FLOAT64)
    bits = _clamped(power, 2.0**-_LARGEST_EXPONENT, 2.0**_LARGEST_EXPONENT).bits
    inverse = (bits.like(2 * _BIAS << _FRACTION_BITS) - bits).viewed_as(FLOAT64)
    return x * inverse, (bits >> _FRACTION_BITS) - _BIAS


class _FloatProduct(Fold):
    """The state is a fraction and an exponent."""

    depth = 4

    def start(self, read: Reader) -> State:
        return self.constant(1, FLOAT64), self.constant(0, INT64)

    def padding(self, state: State) -> Vector:
        return self.constant(1, FLOAT64)

    def take(self, state: State, rows: list[Vector]) -> State:
        fraction, exponent = state
        for row in rows:
            factor = row.astype(FLOAT64)
            if self.x.dtype == FLOAT64:  # A few narrower floats cannot leave float64's range.
                factor, more = _normalized(factor)
                exponent += more
            fraction *= factor
        fraction, more = _normalized(fraction)
        return fraction, exponent + more

    def merge(self, first: State, second: State) -> State:
        # Each fraction is below 2, and there are only 32, so these products stay in range.
        return first[0] * second[0], first[1] + second[1]

    def write(self, state: State, length: Any, at: Any, count: Any) -> None:
        (fraction, exponent), given, builder = state, self.given, self.x.builder
        total = Variable(exponent)
        with builder.if_then(is_set(builder, given.rounds)):
            scales = self.x._replace(address=given.beside, dtype=INT64, lanes=exponent.lanes)
            total.set(exponent + scales.load(at, count))
        is_apart = builder.and_(
            is_set(builder, given.beside), builder.not_(is_set(builder, given.rounds))
        )
        with builder.if_else(is_apart) as (apart, together):
            with apart:
                self.store(fraction, given.out, at, count)
                self.store(exponent, given.beside, at, count)
            with together:
                exponent = _clamped(total.get(), -2 * _LARGEST_EXPONENT, 2 * _LARGEST_EXPONENT)
                for half in (exponent >> 1, exponent - (exponent >> 1)):
                    fraction *= ((half + _BIAS) << _FRACTION_BITS).viewed_as(FLOAT64)
                self.store(fraction, given.out, at, count, self.x.dtype)


def _loops_for(dtype: DType) -> dict[str, Loop]:
    return folding_loops(_FloatProduct if is_float(dtype) else _IntegerProduct, dtype)


_PRODUCTS = Group("products", _loops_for, warm=["float32", "int64"])
