"""NumPy's ufuncs, and the other functions that work entry by entry."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import pi
from typing import Any

import numpy as np

from .. import ops
from .._core.expressions import OPERATOR_OPS, apply_operator, is_number
from .support import DTypeOf, at_least, cast, implements, zero_of

_SAME = "maximum minimum floor ceil sign isnan isfinite isinf logical_and logical_or logical_not"
_OF_FLOATS = "sqrt exp expm1 log log1p log2 log10 tanh sin cos tan arcsin arccos arctan2"
_LARGEST_FLOATS = np.array([np.finfo(each).max for each in ("f2", "f4", "f8")], np.float64)


def _operator(op: str, *operands: Any) -> Any:
    # `1 - alpha` is a Python number, but `np.subtract(1, alpha)` is a float64.
    result = apply_operator(op, *operands)
    return at_least(result, 0) if is_number(result) else result


def _float(x: Any) -> Any:
    return x if type(x) in (int, float) else ops.as_float(x)


def _of_floats(function: Callable[..., Any], *operands: Any) -> Any:
    if len(operands) == 2 and sum(map(is_number, operands)) == 1:
        # NumPy first promotes an array with the Python number beside it: int8 and 2.5 to float64.
        number = next(filter(is_number, operands))
        operands = tuple(x if x is number else ops.where(np.True_, x, number) for x in operands)
    return function(*map(_float, operands))


def _hypot(x: Any, y: Any) -> Any:
    # Dividing by the greater keeps the squares in range.
    a, b = ops.abs(x), ops.abs(y)
    high, low = ops.maximum(a, b), ops.minimum(a, b)
    ratio = ops.where(high == 0, 0, low / high)
    return ops.where(ops.isinf(a) | ops.isinf(b), np.inf, high * ops.sqrt(1 + ratio * ratio))


def _logaddexp(x: Any, y: Any) -> Any:
    gap = ops.where(ops.equal(x, y), 0, ops.abs(ops.subtract(x, y)))  # inf - inf is NaN.
    return ops.maximum(x, y) + ops.log1p(ops.exp(-gap))


def _ignoring_nan(extreme: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    return extreme(ops.where(ops.isnan(x), y, x), ops.where(ops.isnan(y), x, y))


def _scaled(factor: float, x: Any) -> Any:
    return np.multiply(_float(x), factor)


for _name in OPERATOR_OPS:
    implements(getattr(np, _name))(partial(_operator, _name))
for _name in _SAME.split():
    implements(getattr(np, _name))(getattr(ops, _name))
for _name in _OF_FLOATS.split():
    implements(getattr(np, _name))(partial(_of_floats, getattr(ops, _name)))
implements(np.hypot)(partial(_of_floats, _hypot))
implements(np.logaddexp)(partial(_of_floats, _logaddexp))
implements(np.fmax)(partial(_ignoring_nan, ops.maximum))
implements(np.fmin)(partial(_ignoring_nan, ops.minimum))
implements(np.radians, np.deg2rad)(partial(_scaled, pi / 180))
implements(np.degrees, np.rad2deg)(partial(_scaled, 180 / pi))
implements(np.arctan)(lambda x: ops.arctan2(_float(x), 1))
implements(np.exp2)(lambda x: np.power(2, _float(x)))
implements(np.fabs)(lambda x: np.abs(_float(x)))
implements(np.rint)(lambda x: ops.round(_float(x)))
implements(np.trunc, np.fix)(lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)))
# For booleans NumPy gives int8, which these would not. Subtracting and negating refuse them.
implements(np.square)(lambda x: np.multiply(x - False, x))
implements(np.reciprocal)(lambda x: ops.cast_like(1 / x, -x))
implements(np.positive)(lambda x: at_least(x, 0))
implements(np.divmod)(lambda x, y: (np.floor_divide(x, y), np.remainder(x, y)))
implements(np.logical_xor)(lambda x, y: ops.logical_not(x) ^ ops.logical_not(y))
implements(np.isnat)(lambda x: ops.is_null(x))
implements(np.isposinf)(lambda x: ops.isinf(x) & (x > 0))
implements(np.isneginf)(lambda x: ops.isinf(x) & (x < 0))


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    return ops.round(a, decimals=decimals)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return ops.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    # A number as the default takes the dtype of all the choices together, not of the last alone.
    default = ops.where(np.True_, default, reduce(partial(ops.where, np.True_), choicelist))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = ops.where(condition, choice, default)
    return default


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b * 1.0 if isinstance(b, int | float) else ops.multiply(b, 1.0)
    is_near = (abs(ops.subtract(a, b)) <= atol + rtol * abs(b)) & ops.isfinite(b)
    is_close = is_near | ops.equal(a, b)
    return is_close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else is_close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return ops.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    zero = zero_of(x)
    limits = ops.cast_like(_LARGEST_FLOATS, ops.as_float(zero))
    largest = ops.max(ops.where(ops.isinf(limits), 0, limits))
    given = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    # Integers need no replacement, and might not hold one, so they get zeros.
    is_float = ops.cast_like(0.5, zero) == 0.5
    nan, high, low = (ops.cast_like(ops.where(is_float, each, 0), zero) for each in given)
    return ops.where(ops.isfinite(x), x, ops.where(x > 0, high, ops.where(x < 0, low, nan)))


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return cast(x, np.float64 if dtype is None else dtype)


@implements(np.result_type)
def result_type(x: Any) -> DTypeOf:
    return DTypeOf(x)
