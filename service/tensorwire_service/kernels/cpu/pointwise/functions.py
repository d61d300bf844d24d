"""exp, log and their kin on vectors of float32 or float64, within 4 ulp over the whole range.

Each takes a power of two out of its argument, and sums a Taylor series for the rest.
"""

from math import factorial, inf, log, nan, sqrt
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64

from .vectors import Vector, polynomial, where


class _Precision(NamedTuple):
    # log(2) in two parts. The first is short enough that its product with an exponent is exact.
    log2_high: float
    log2_low: float
    # The first term left out is under a quarter of the last place.
    exp_terms: int
    log_terms: int


_PRECISIONS = {
    FLOAT32: _Precision(355 / 512, log(2) - 355 / 512, exp_terms=7, log_terms=4),
    FLOAT64: _Precision(2977044471 / 2**32, 1.9082149292705877e-10, exp_terms=13, log_terms=9),
}
# For float64 that will be rounded to float32: 34 bits, since an exponent magnifies log's error.
_FOR_POWERS = _PRECISIONS[FLOAT64]._replace(exp_terms=8, log_terms=6)
# Beyond it, tanh rounds to 1 even in float64.
_TANH_SATURATES = 20
# Times 2 to this power, any subnormal is a normal number.
_LIFT = 64


def _split(x: Vector, precision: _Precision) -> tuple[Vector, Vector]:
    """The integer n and the m for which exp(x) = 2**n * (1 + m), with 1 + m near 1."""
    # A sum with this has no fraction, and holds n in its last bits.
    shift = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = x.times_plus(1 / log(2), shift)
    n = shifted - shift
    rest = n.times_plus(-precision.log2_low, n.times_plus(-precision.log2_high, x))
    series = polynomial(rest, [1 / factorial(k) for k in range(2, precision.exp_terms + 1)])
    return shifted.bits - shift.bits, (rest * rest).times_plus(series, rest)


def _power_of_two(n: Vector, like: Vector) -> Vector:
    limits = np.finfo(like.dtype)
    return ((n + (limits.maxexp - 1)) << limits.nmant).viewed_as(like.dtype)


def _vanishes(x: Vector) -> Vector:
    """Where exp(x) rounds to 0. It is not computed there, since some CPUs underflow very slowly."""
    limits = np.finfo(x.dtype)
    return x < (limits.minexp - limits.nmant - 1) * log(2)


def exp(x: Vector, precision: _Precision | None = None) -> Vector:
    vanishes, overflows = _vanishes(x), (np.finfo(x.dtype).maxexp + 1) * log(2)
    bounded = where(vanishes, 0, where(x > overflows, overflows, x))
    n, m = _split(bounded, precision or _PRECISIONS[x.dtype])
    # 2**n may itself be out of range, though the result is not.
    first, second = _power_of_two(n >> 1, x), _power_of_two(n - (n >> 1), x)
    return where(vanishes, 0, m.times_plus(first, first) * second)


def exp_of_nonpositive(x: Vector) -> Vector:
    """Quicker than `exp`, since it cannot overflow."""
    vanishes = _vanishes(x)
    n, m = _split(where(vanishes, 0, x), _PRECISIONS[x.dtype])
    lifted = _power_of_two(n + _LIFT, x)
    return where(vanishes, 0, m.times_plus(lifted, lifted) * 2.0**-_LIFT)


def tanh(x: Vector) -> Vector:
    bounded = where(abs(x) > _TANH_SATURATES, _TANH_SATURATES, abs(x))
    n, m = _split(bounded + bounded, _PRECISIONS[x.dtype])
    scale = _power_of_two(n, x)
    less_one = m.times_plus(scale, scale - 1)  # exp(2x) - 1, which does not cancel near 0.
    return (less_one / (less_one + 2)).call("copysign", x)


def sigmoid(x: Vector) -> Vector:
    small = exp_of_nonpositive(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def logarithm(x: Vector, precision: _Precision | None = None) -> Vector:
    limits, precision = np.finfo(x.dtype), precision or _PRECISIONS[x.dtype]
    is_subnormal = x < float(limits.smallest_normal)
    bits = where(is_subnormal, x * 2.0**limits.nmant, x).bits
    # x = 2**n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    n = (bits - x.like(sqrt(0.5)).bits) >> limits.nmant
    f = (bits - (n << limits.nmant)).viewed_as(x.dtype) - 1
    exponent = where(is_subnormal, n - limits.nmant, n).astype(x.dtype)
    # log(1 + f) = 2s + 2s**3/3 + 2s**5/5 and so on, where 2s = f - s * f and f is exact.
    s = f / (f + 2)
    series = polynomial(s * s, [2 / (2 * k + 3) for k in range(precision.log_terms)])
    correction = s.times_plus((s * s).times_plus(series, -f), exponent * precision.log2_low)
    result = exponent.times_plus(precision.log2_high, f + correction)
    special = where(x.equals(0), -inf, where(x < 0, nan, x))
    return where((x > 0) & (x < inf), result, special)


def float_power(x: Vector, y: Vector) -> Vector:
    """With C's special cases. float32 is computed in float64, so that 10**3 is exactly 1000."""
    if x.dtype == FLOAT64:
        return x.call("pow", y)
    base, exponent = abs(x).astype(FLOAT64), y.astype(FLOAT64)
    magnitude = exp(logarithm(base, _FOR_POWERS) * exponent, _FOR_POWERS).astype(x.dtype)
    is_whole = y.call("floor").equals(y)
    is_odd = is_whole & (y * 0.5).call("floor").differs_from(y * 0.5)
    result = where(is_odd, magnitude.call("copysign", x), magnitude)
    result = where((x < 0) & (x > -inf) & ~is_whole, nan, result)
    return where(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(inf)), 1, result)
