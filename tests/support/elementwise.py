"""The elementwise ops in plain NumPy, and a measure of error in units of the last place."""

import math

import ml_dtypes
import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT32, FLOAT64, is_float, is_half, promote

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
LOGICAL = ["logical_and", "logical_or"]
ARITHMETIC = ["add", "subtract", "multiply", "true_divide", "maximum", "minimum"]
FLOORED = ["floor_divide", "remainder"]
EXACT_UNARY = [
    "negative",
    "abs",
    "floor",
    "ceil",
    "sign",
    "isnan",
    "isinf",
    "isfinite",
    "logical_not",
]
NOT_OF_BOOLEANS = ["negative", "sign"]
TRIGONOMETRIC = ["sin", "cos", "tan"]
FUNCTIONS = ["sqrt", "exp", "log", "tanh", "sigmoid", "expm1", "log1p", "log2", "log10", "erf"]
FUNCTIONS += [*TRIGONOMETRIC, "arcsin", "arccos"]


def dtype_of(*operands):
    return promote(getattr(each, "dtype", each) for each in operands)


def computed_in(dtype, function, *operands):
    """With operands cast to `dtype`. Halves compute in float32, and are rounded once."""
    with np.errstate(all="ignore"):
        cast = [np.asarray(each).astype(dtype) for each in operands]
        if not is_half(dtype):
            return np.asarray(function(*cast))
        result = np.asarray(function(*(each.astype(FLOAT32) for each in cast)))
        return result if result.dtype == BOOL else result.astype(dtype)


def by_numpy(name, *operands):
    """For the ops whose results are exact."""
    function, dtype = getattr(np, name), dtype_of(*operands)
    if name.startswith("logical"):
        return computed_in(BOOL, function, *operands)
    if name in COMPARISONS and not any(is_float(dtype_of(each)) for each in operands):
        return np.asarray(function(*(np.asarray(each, object) for each in operands)), bool)
    if name == "true_divide" and not is_float(dtype):
        dtype = FLOAT64
    return computed_in(dtype, function, *operands)


def precisely(name, *operands):
    """In long double, which on x86 has 11 bits more than float64. `erf` is only in float64."""
    with np.errstate(all="ignore"):
        if name == "erf":
            exact = np.vectorize(math.erf, [float])(np.asarray(*operands).astype(float))
            return exact.astype(np.longdouble)
        x, *more = (np.asarray(each).astype(float).astype(np.longdouble) for each in operands)
        return np.asarray(
            1 / (1 + np.exp(-x)) if name == "sigmoid" else getattr(np, name)(x, *more)
        )


def ulps(got, exact):
    """The greatest error. NaN must be NaN, and infinity counts as the next after the largest."""
    limits = ml_dtypes.finfo(got.dtype)
    assert got.shape == exact.shape
    with np.errstate(all="ignore"):
        got = got.astype(float).astype(np.longdouble)
        assert (np.isnan(got) == np.isnan(exact)).all()
        is_number = ~np.isnan(exact)
        assert (np.signbit(got) == np.signbit(exact))[is_number].all()
        beyond = np.ldexp(np.longdouble(1), limits.maxexp)
        got, exact = (np.clip(each[is_number], -beyond, beyond) for each in (got, exact))
        exponents = np.clip(np.frexp(exact)[1] - 1, limits.minexp, limits.maxexp - 1)
        exponents[exact == 0] = limits.minexp
        return float(np.ldexp(abs(got - exact), limits.nmant - exponents).max(initial=0))
