"""sin, cos, tan and their inverses on vectors of float32 or float64, within 4 ulp."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from math import comb, factorial, floor, inf, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT32, FLOAT64

from ..simd.emitting import I64, call_llvm, for_steps
from ..simd.vectors import Variable, Vector, polynomial, where
from .functions import rounding_shift
from .series import economized

_PI = Fraction("3.141592653589793238462643383279502884197169399375105821")
# The C library takes the angles beyond this, since they need more digits of pi.
LARGEST_ANGLE = 2.0**24
# The product of a part of pi that has so many bits with a count of quarter turns is exact.
_PART_BITS = 29


class _Series(NamedTuple):
    """Terms of a series in x**2, which serves for x up to `end`."""

    term: Callable[[int], Fraction]
    end: float
    float32_terms: int
    float64_terms: int

    def added(self, first: Vector, square: Vector) -> Vector:
        """Gives first * (1 + square * series). `first` is added last, which keeps errors small."""
        terms = self.float32_terms if first.dtype == FLOAT32 else self.float64_terms
        rest = polynomial(square, economized(self.term, self.end**2, terms))
        return (first * square).times_plus(rest, first)


_SINE = _Series(lambda k: Fraction(-((-1) ** k), factorial(2 * k + 3)), pi / 2, 5, 8)
_SHORT_SINE = _Series(_SINE.term, pi / 4, 3, 6)
_SHORT_COSINE = _Series(lambda k: Fraction(-((-1) ** k), factorial(2 * k + 2)), pi / 4, 4, 7)
_ARCSINE = _Series(lambda k: Fraction(comb(2 * k + 2, k + 1), 4**k * (8 * k + 12)), 0.5, 5, 13)
_ARCTANGENT = _Series(lambda k: Fraction(-((-1) ** k), 2 * k + 3), 0.5, 5, 12)


def _parts_of_pi(count: int) -> list[float]:
    """They add up to pi. All but the last have `_PART_BITS`."""
    cuts = [2 ** (_PART_BITS * part - 2) for part in range(1, count)]
    totals = [Fraction(0), *(Fraction(floor(_PI * cut), cut) for cut in cuts), _PI]
    return [float(totals[part + 1] - totals[part]) for part in range(count)]


def _reduced(angle: Vector, period: float, phase: float = 0) -> tuple[Vector, Vector]:
    """Gives the r nearest 0 with angle = (n + phase) * period * pi + r, and whether n is odd.

    The odd n are marked by a sign bit. The angle is not negative.
    """
    wide = angle.astype(FLOAT64)
    shift = rounding_shift(wide)
    if phase:
        shifted = wide.times_plus(1 / (period * pi), -phase) + shift
        turns = shifted - shift + phase
    else:
        shifted = wide.times_plus(1 / (period * pi), shift)
        turns = shifted - shift
    first, *middle, last = (period * each for each in _parts_of_pi(angle.dtype.itemsize // 2))
    rest, lost = turns.times_plus(-first, wide), turns * -last
    for part in middle:  # What each subtraction loses to rounding is put back at the end.
        before, rest = rest, turns.times_plus(-part, rest)
        lost += turns.times_plus(-part, before - rest)
    is_odd = shifted.bits.astype(angle.bits.dtype) << (8 * angle.dtype.itemsize - 1)
    return (rest + lost).astype(angle.dtype), is_odd


def _sign_bit(x: Vector) -> Vector:
    return x.bits & x.like(-0.0).bits


def _flipped(x: Vector, sign_bit: Vector) -> Vector:
    return (x.bits ^ sign_bit).viewed_as(x.dtype)


def _of_any_angle(name: str, x: Vector) -> Vector:
    """Replaces the results for huge angles with those of the C function of that name."""
    usual = OF_MODERATE_ANGLES[name](x)
    builder, result = x.builder, Variable(usual)
    is_huge = abs(x) > LARGEST_ANGLE
    with builder.if_then(is_huge.any(), likely=False):
        wide, flags = x.astype(FLOAT64), is_huge.mask()
        cell = cgutils.alloca_once_value(builder, wide.value)
        items = builder.bitcast(cell, wide.value.type.element.as_pointer())

        def compute(lane: Any) -> None:
            with builder.if_then(builder.trunc(builder.lshr(flags, lane), cgutils.bool_t)):
                angle = builder.load(item := builder.gep(items, [lane]))
                builder.store(call_llvm(builder, name, angle.type, angle), item)

        for_steps(builder, I64(0), I64(x.lanes), 1, compute)
        result.set(where(is_huge, wide.holding(builder.load(cell)).astype(x.dtype), usual))
    return result.get()


def _sine(r: Vector) -> Vector:
    """The series could miss 1 by an ulp at its end, and then arccos(cos(0)) would be off or NaN."""
    is_flat = abs(r) > pi / 2 - sqrt(np.finfo(r.dtype).epsneg)
    sine = _SINE.added(r, r * r)
    return where(is_flat | (abs(sine) > 1), r.like(1).call("copysign", r), sine)


def _sin(x: Vector) -> Vector:
    r, is_odd = _reduced(abs(x), 1)
    return _flipped(_sine(r), is_odd ^ _sign_bit(x))


def _cos(x: Vector) -> Vector:
    r, is_odd = _reduced(abs(x), 1, phase=-0.5)
    return _flipped(_sine(r), is_odd)


def _tan(x: Vector) -> Vector:
    r, is_odd = _reduced(abs(x), 0.5)
    sine, cosine = _SHORT_SINE.added(r, r * r), _SHORT_COSINE.added(r.like(1), r * r)
    ratio = where(is_odd < 0, cosine, sine) / where(is_odd < 0, sine, cosine)
    return _flipped(ratio, is_odd ^ _sign_bit(x))


OF_MODERATE_ANGLES = {"sin": _sin, "cos": _cos, "tan": _tan}
sin, cos, tan = (partial(_of_any_angle, name) for name in OF_MODERATE_ANGLES)


def _small_arcsine(x: Vector) -> tuple[Vector, Vector]:
    """Gives where |x| is above 1/2. The angle is arccos(|x|) / 2 there, and else arcsin(|x|)."""
    is_large = abs(x) > 0.5
    square = where(is_large, abs(x).times_plus(-0.5, 0.5), x * x)
    return is_large, _ARCSINE.added(where(is_large, square.call("sqrt"), abs(x)), square)


def arcsin(x: Vector) -> Vector:
    is_large, angle = _small_arcsine(x)
    return where(is_large, angle.times_plus(-2, pi / 2), angle).call("copysign", x)


def arccos(x: Vector) -> Vector:
    is_large, angle = _small_arcsine(x)
    large = where(x < 0, angle.times_plus(-2, pi), angle + angle)
    return where(is_large, large, x.like(pi / 2) - angle.call("copysign", x))


def arctan2(y: Vector, x: Vector) -> Vector:
    """The angle of the point (x, y), with C's special cases."""
    is_steep = abs(y) > abs(x)
    low, high = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    are_infinite = low.equals(inf) & high.equals(inf)
    low, high = where(are_infinite, 1, low), where(are_infinite | high.equals(0), 1, high)
    # Near the diagonal, the angle is measured from there. Halving keeps the sum finite.
    is_near, scale = low + low > high, where(high > 1, high.like(0.5), 1)
    across, along = (low - high) * scale, low.times_plus(scale, high * scale)
    ratio = where(is_near, across, low) / where(is_near, along, high)
    angle = _ARCTANGENT.added(ratio, ratio * ratio) + where(is_near, x.like(pi / 4), 0)
    angle = where(is_steep, x.like(pi / 2) - angle, angle)
    return where(x.bits < 0, x.like(pi) - angle, angle).call("copysign", y)
