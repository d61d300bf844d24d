"""exp, log and their kin on vectors of float32 or float64, within 4 ulp over the whole range.

Each takes a power of two out of its argument, and sums a Taylor series for the rest.
"""

from fractions import Fraction
from math import factorial, inf, log, nan, pi, sqrt
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64

from ..simd.vectors import Vector, polynomial, where
from .series import economized


class _Precision(NamedTuple):
    # log(2) is split in two. The first part is so short that its product with an exponent is exact.
    log2_high: float
    log2_low: float
    # The first term left out is under a quarter of the last place.
    exp_terms: int
    log_terms: int


_PRECISIONS = {
    FLOAT32: _Precision(355 / 512, log(2) - 355 / 512, exp_terms=7, log_terms=5),
    FLOAT64: _Precision(2977044471 / 2**32, 1.9082149292705877e-10, exp_terms=13, log_terms=10),
}
# These give a float32 power some 30 bits, though its exponent magnifies the logarithm's error.
_POWER_LOG_TERMS, _POWER_EXP_TERMS = 7, 9
# 2 to this power overflows float32, and its inverse vanishes.
_BEYOND_FLOAT32 = 200
# Beyond it, tanh rounds to 1 even in float64.
_TANH_SATURATES = 20
# Times 2 to this power, any subnormal is a normal number.
_LIFT = 64
# Below it, expm1 rounds to -1 even in float64.
_EXPM1_SATURATES = -40
_LOG10_E = 0.4342944819032518
# log10(2) is split as log(2) is.
_LOG10_2_HIGH, _LOG10_2_LOW = 1233 / 4096, 4.605038981195214e-06


class _Erf(NamedTuple):
    # Below 1, erf is a series of so many terms.
    terms: int
    # Beyond this, it rounds to 1.
    saturates: int
    # In between, log(erfc(x)) is this polynomial of x - 1: a least-squares fit, weighted by erfc.
    tail: list[float]


# fmt: off
_ERF = {
    FLOAT32: _Erf(7, 4, [
        -1.84960561, -2.63895871, -0.843224846, -0.0410336494, 0.00903638132, -0.0011548763,
    ]),
    FLOAT64: _Erf(13, 6, [
        -1.8496055099332485, -2.638967514234718, -0.8431072563625377, -0.04156109796008069,
        0.010033824487107112, -0.0019778968635633092, 0.00023729884094834199,
        2.6344569140522587e-05, -2.7291927307357773e-05, 9.800141301190635e-06,
        -2.2618741717055576e-06, 3.00778069622876e-07, 6.333587612819758e-09,
        -1.3387189060560062e-08, 3.111795251498792e-09, -3.526630544001113e-10,
        1.689635903442928e-11,
    ]),
}
# fmt: on


def rounding_shift(x: Vector) -> Vector:
    """A sum with this is rounded to a whole number, which stands in its last bits."""
    return x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)


def _reduced(x: Vector, shift: Vector) -> tuple[Vector, Vector]:
    """Gives n + shift and the small r of x = n * log(2) + r, where n is a whole number."""
    precision, shifted = _PRECISIONS[x.dtype], x.times_plus(1 / log(2), shift)
    n = shifted - shift
    return shifted, n.times_plus(-precision.log2_low, n.times_plus(-precision.log2_high, x))


def _exp_series(x: Vector) -> list[float]:
    return [1 / factorial(k) for k in range(_PRECISIONS[x.dtype].exp_terms + 1)]


def _split(x: Vector) -> tuple[Vector, Vector]:
    """Gives the integer n and the m for which exp(x) = 2**n * (1 + m), with 1 + m near 1."""
    shifted, rest = _reduced(x, shift := rounding_shift(x))
    series = polynomial(rest, _exp_series(x)[2:])
    return shifted.bits - shift.bits, (rest * rest).times_plus(series, rest)


def _power_of_two(n: Vector, like: Vector) -> Vector:
    limits = np.finfo(like.dtype)
    return ((n + (limits.maxexp - 1)) << limits.nmant).viewed_as(like.dtype)


def _vanishes(x: Vector) -> Vector:
    """Tells where exp(x) rounds to 0. It is skipped there, since some CPUs underflow slowly."""
    limits = np.finfo(x.dtype)
    return x < (limits.minexp - limits.nmant - 1) * log(2)


def exp(x: Vector) -> Vector:
    vanishes, overflows = _vanishes(x), (np.finfo(x.dtype).maxexp + 1) * log(2)
    bounded = where(vanishes, 0, where(x > overflows, overflows, x))
    n, m = _split(bounded)
    # 2**n may itself be out of range, though the result is not.
    first, second = _power_of_two(n >> 1, x), _power_of_two(n - (n >> 1), x)
    return where(vanishes, 0, m.times_plus(first, first) * second)


def exp_of_nonpositive(x: Vector) -> Vector:
    """This is quicker than `exp`, since it cannot overflow."""
    vanishes, limits = _vanishes(x), np.finfo(x.dtype)
    # With this shift, the last bits are the exponent of 2**(n + _LIFT), which is never subnormal.
    shifted, rest = _reduced(where(vanishes, 0, x), rounding_shift(x) + (limits.maxexp - 1 + _LIFT))
    lowered = polynomial(rest, [each * 2.0**-_LIFT for each in _exp_series(x)])
    return where(vanishes, 0, lowered * (shifted.bits << limits.nmant).viewed_as(x.dtype))


def expm1(x: Vector) -> Vector:
    overflows = (np.finfo(x.dtype).maxexp + 0.25) * log(2)
    bounded = where(x < _EXPM1_SATURATES, _EXPM1_SATURATES, where(x > overflows, overflows, x))
    n, m = _split(bounded)
    half = _power_of_two(n - 1, x)  # 2**n may be out of range.
    return where(n.equals(0), m, m.times_plus(half, half - 0.5) * 2).call("copysign", x)


def _erf_term(k: int) -> Fraction:
    """This is the series of erf(x) / x - 1 in x**2."""
    return Fraction(2 / sqrt(pi)) * Fraction((-1) ** k, factorial(k) * (2 * k + 1)) - (k == 0)


def erf(x: Vector) -> Vector:
    terms, saturates, tail = _ERF[x.dtype]
    bounded = where(abs(x) > saturates, saturates, abs(x))
    small = bounded.times_plus(
        polynomial(bounded * bounded, economized(_erf_term, 1, terms)), bounded
    )
    n, m = _split(polynomial(bounded - 1, tail))
    scale = _power_of_two(n, x)
    return where(bounded < 1, small, x.like(1) - m.times_plus(scale, scale)).call("copysign", x)


def tanh(x: Vector) -> Vector:
    bounded = where(abs(x) > _TANH_SATURATES, _TANH_SATURATES, abs(x))
    n, m = _split(bounded + bounded)
    scale = _power_of_two(n, x)
    less_one = m.times_plus(scale, scale - 1)  # This is exp(2x) - 1, without cancellation.
    return (less_one / (less_one + 2)).call("copysign", x)


def sigmoid(x: Vector) -> Vector:
    small = exp_of_nonpositive(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def _exponent_and_rest(x: Vector) -> tuple[Vector, Vector]:
    """Gives n and f of x = 2**n * (1 + f), with 1 + f between the square roots of 1/2 and 2.

    Unless x is positive and finite, n is its logarithm.
    """
    limits = np.finfo(x.dtype)
    is_subnormal = x < float(limits.smallest_normal)
    bits = where(is_subnormal, x * 2.0**limits.nmant, x).bits
    n = (bits - x.like(sqrt(0.5)).bits) >> limits.nmant
    f = (bits - (n << limits.nmant)).viewed_as(x.dtype) - 1
    exponent = where(is_subnormal, n - limits.nmant, n).astype(x.dtype)
    special = where(x.equals(0), -inf, where(x < 0, nan, x))
    return where((x > 0) & (x < inf), exponent, special), f


def _log_series(terms: int) -> list[float]:
    """With s = f / (f + 2), log(1 + f) is s times this polynomial of s**2."""
    return [2 / (2 * k + 1) for k in range(terms)]


def _log_of_one_plus(f: Vector) -> Vector:
    s = f / (f + 2)
    series = polynomial(s * s, _log_series(_PRECISIONS[f.dtype].log_terms)[1:])
    # The first term, 2s, is f - s * f, of which f is exact.
    return s.times_plus((s * s).times_plus(series, -f), f)


def logarithm(x: Vector) -> Vector:
    n, f = _exponent_and_rest(x)
    return n.times_plus(log(2), _log_of_one_plus(f))


def log2(x: Vector) -> Vector:
    n, f = _exponent_and_rest(x)
    return _log_of_one_plus(f).times_plus(1 / log(2), n)


def log10(x: Vector) -> Vector:
    """The small terms are added first, so that a power of ten gives a whole number."""
    n, f = _exponent_and_rest(x)
    return n.times_plus(_LOG10_2_HIGH, _log_of_one_plus(f).times_plus(_LOG10_E, n * _LOG10_2_LOW))


def log1p(x: Vector) -> Vector:
    n, f = _exponent_and_rest(x + 1)
    f = where(n.equals(0), x, f)  # The sum has lost the last bits of a small x.
    return n.times_plus(log(2), _log_of_one_plus(f)).call("copysign", x)


def float_power(x: Vector, y: Vector) -> Vector:
    """The special cases are C's."""
    if x.dtype == FLOAT64:
        return x.call("pow", y)
    magnitude = _power_in_float64(abs(x), y).astype(x.dtype)
    is_whole = y.call("floor").equals(y)
    is_odd = is_whole & (y * 0.5).call("floor").differs_from(y * 0.5)
    result = where(is_odd, magnitude.call("copysign", x), magnitude)
    result = where((x < 0) & (x > -inf) & ~is_whole, nan, result)
    return where(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(inf)), 1, result)


def _power_in_float64(x: Vector, y: Vector) -> Vector:
    """Computes 2**(y * log2(x)) for float32s, so closely that 10**3 rounds to exactly 1000."""
    n, f = (each.astype(FLOAT64) for each in _exponent_and_rest(x))
    s = f / (f + 2)
    series = polynomial(s * s, [each / log(2) for each in _log_series(_POWER_LOG_TERMS)])
    power = s.times_plus(series, n) * y.astype(FLOAT64)
    power = where(power > _BEYOND_FLOAT32, _BEYOND_FLOAT32, power)
    power = where(power < -_BEYOND_FLOAT32, -_BEYOND_FLOAT32, power)
    shift = rounding_shift(power)
    shifted = power + shift
    terms = [log(2) ** k / factorial(k) for k in range(_POWER_EXP_TERMS)]
    return polynomial(power - (shifted - shift), terms) * _power_of_two(
        shifted.bits - shift.bits, s
    )
