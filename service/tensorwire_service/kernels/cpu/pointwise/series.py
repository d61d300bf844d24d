"""Shortens a slow Taylor series, so that no table of coefficients is needed."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import comb

# Every series that is given here has converged, far beyond float64, after so many terms.
_TAYLOR_TERMS = 40


@cache
def economized(term: Callable[[int], Fraction], end: float, terms: int) -> list[float]:
    """Gives the polynomial of so many terms that follows a series closely from 0 to `end`.

    The highest power is cancelled by a multiple of a Chebyshev polynomial, again and again.
    """
    series, scale = [term(k) for k in range(_TAYLOR_TERMS)], -4 / Fraction(end)
    while (n := len(series) - 1) >= terms:
        chebyshev = [Fraction(n * comb(n + k, 2 * k), n + k) * scale**k for k in range(n + 1)]
        multiple = series.pop() / chebyshev.pop()
        series = [own - multiple * other for own, other in zip(series, chebyshev, strict=True)]
    return [float(each) for each in series]
