"""Floored division and integer powers on vectors, with NumPy's results."""

from math import inf

from tensorwire._core.dtypes import FLOAT64, INT64

from ..simd.vectors import Variable, Vector, unsigned, where

_UINT64 = unsigned(8)
# This lowers an estimate by more than its five roundings, of 2**-53 each, can have raised it.
_JUST_UNDER_ONE = 1 - 2.0**-50
# Below this, a quotient of float32s is never rounded up to a whole number in float64, and its
# product with the divisor is exact.
_LARGEST_EXACT_QUOTIENT = 2.0**28


def divided(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Gives floor(x / y), and the remainder with y's sign. An integer y of 0 counts as 1."""
    return _floats_divided(x, y) if x.is_float else _integers_divided(x, y)


def _integers_divided(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    y = where(y.equals(0), 1, y)
    quotient: Vector
    if x.dtype.itemsize < 8:  # Then float64 is exact.
        ratio = x.astype(FLOAT64) / y.astype(FLOAT64)
        quotient = ratio.call("floor").astype(INT64).astype(x.dtype)
        return quotient, x - quotient * y
    magnitudes = _magnitudes_divided(abs(x).astype(_UINT64), abs(y).astype(_UINT64))
    quotient, rest = (each.astype(x.dtype) for each in magnitudes)
    if x.is_signed:
        quotient = where((x ^ y) < 0, where(rest.equals(0), -quotient, ~quotient), quotient)
    return quotient, x - quotient * y


def _magnitudes_divided(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """CPUs divide integers one at a time, but floats by the vector.

    An estimate from floats is right to 49 bits, and never too high. After a second one, from
    what the first left over, the quotient is short by 1 at most.
    """
    divisor = y.astype(FLOAT64)
    inverse = divisor.like(_JUST_UNDER_ONE) / divisor
    quotient, rest = x.like(0), x
    for _ in range(2):
        estimate = (rest.astype(FLOAT64) * inverse).astype(_UINT64)
        quotient, rest = quotient + estimate, rest - estimate * y
    return where(rest >= y, quotient + 1, quotient), where(rest >= y, rest - y, rest)


def _floats_divided(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    rest = _fmod(x, y)
    is_across = rest.differs_from(0) & ((rest < 0) ^ (y < 0))
    # This is a whole number but for rounding, so it is snapped to the nearest.
    near = (x - rest) / y
    near = where(is_across, near - 1, near)
    floor = near.call("floor")
    quotient = where(near - floor > 0.5, floor + 1, floor)
    quotient = where(near.equals(0), x.like(0).call("copysign", x / y), quotient)
    rest = where(rest.equals(0), x.like(0).call("copysign", y), where(is_across, rest + y, rest))
    return where(y.equals(0), x / y, quotient), rest


def _fmod(x: Vector, y: Vector) -> Vector:
    """The result is exact but for a zero's sign. float32 seldom calls the slow C function."""
    builder = x.builder
    if x.dtype == FLOAT64:
        return x.holding(builder.frem(x.value, y.value))
    wide_x, wide_y = x.astype(FLOAT64), y.astype(FLOAT64)
    quotient = (wide_x / wide_y).call("trunc")
    rest = Variable(where(abs(x) < abs(y), x, (wide_x - quotient * wide_y).astype(x.dtype)))
    is_inexact = (abs(quotient) >= _LARGEST_EXACT_QUOTIENT) & (abs(quotient) < inf)
    with builder.if_then(is_inexact.any(), likely=False):
        rest.set(x.holding(builder.frem(x.value, y.value)))
    return rest.get()


def integer_power(x: Vector, y: Vector) -> Vector:
    """Squares while any lane's exponent has bits left. A negative exponent counts as 0."""
    builder = x.builder
    result, square, bits = Variable(x.like(1)), Variable(x), Variable(where(y < 0, 0, y))
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    result.set(where((bits.get() & 1).equals(1), result.get() * square.get(), result.get()))
    square.set(square.get() * square.get())
    bits.set(bits.get() >> 1)
    builder.cbranch(bits.get().differs_from(0).any(), again, done)
    builder.position_at_end(done)
    return result.get()
