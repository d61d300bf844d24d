"""The interpreter's instructions. Each is a function of vectors, and becomes a loop for each dtype.

An operation is given its operands in one dtype, and its result has that dtype or is boolean.
"""

import inspect
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, FLOAT64, DType, is_float
from tensorwire._core.times import NAT

from ...formula import COMPARISONS
from ..simd.memory import computed_as
from ..simd.vectors import Vector, unsigned, where
from . import functions, trigonometry
from .division import divided, integer_power


class Checked(NamedTuple):
    """A result, and the lanes in which there is none."""

    value: Vector
    is_refused: Vector


Emitter: TypeAlias = Callable[..., Vector | Checked]


class Operation(NamedTuple):
    emit: Emitter
    # The operations of one group and dtype are compiled together, when the first is needed.
    group: str
    # It takes these kinds of dtype, in NumPy's letters.
    kinds: str
    # An entry costs this multiple of the cost of moving it.
    effort: int = 1
    float64_effort: int | None = None
    # A cast gives this dtype.
    target: DType | None = None
    # If set, the first operand is a condition, and the others are passed on bit for bit.
    selects: bool = False
    # A loop works on so many vectors at once. With one, a series would leave the CPU idle between
    # its steps, and a comparison would give too few booleans to fill a cache line.
    vectors: int = 1

    @property
    def arity(self) -> int:
        return len(inspect.signature(self.emit).parameters)

    def cost(self, dtype: DType, operands: int) -> int:
        """Gives an entry's cost in bytes moved. A half takes as long as a float32."""
        effort = self.float64_effort if dtype == FLOAT64 and self.float64_effort else self.effort
        return effort * computed_as(dtype).itemsize * (operands + 1)

    def takes(self, dtype: DType) -> bool:
        return ("f" if is_float(dtype) else dtype.kind) in self.kinds


def _compared(name: str, x: Vector, y: Vector) -> Vector:
    by_method = {"equal": Vector.equals, "not_equal": Vector.differs_from}
    flags: Vector = by_method.get(name, COMPARISONS[name])(x, y)
    return flags


def _compared_with_unsigned(name: str, x: Vector, y: Vector) -> Vector:
    """y holds the bits of a uint64. No dtype holds all of both."""
    as_unsigned = _compared(name, x.astype(unsigned(8)), y.astype(unsigned(8)))
    return where(x < 0, COMPARISONS[name](-1, 0), as_unsigned)


def _cast(target: DType, x: Vector) -> Vector | Checked:
    """Storing the result rounds a float. An integer is refused unless it is in range."""
    if target.kind not in "iu" or np.can_cast(x.dtype, target):
        return x
    least, most = np.iinfo(target).min, np.iinfo(target).max
    if x.is_float:
        # `least - 1` may round to `least`, which is a power of two as `most + 1` is.
        fits = ((x > least - 1) | x.equals(least)) & (x < most + 1)
    else:
        own = np.iinfo(x.dtype)
        fits = (x >= max(least, own.min)) & (x <= min(most, own.max))
    return Checked(where(fits, x, 0), ~fits)


def _maximum(x: Vector, y: Vector) -> Vector:
    return where((x > y) | x.is_nan, x, y)


def _minimum(x: Vector, y: Vector) -> Vector:
    return where((x < y) | x.is_nan, x, y)


def _floored(part: int, x: Vector, y: Vector) -> Vector | Checked:
    result = divided(x, y)[part]
    return result if x.is_float else Checked(result, y.equals(0))


def _power(x: Vector, y: Vector) -> Vector | Checked:
    return functions.float_power(x, y) if x.is_float else Checked(integer_power(x, y), y < 0)


def _is_infinite(x: Vector) -> Vector:
    return abs(x).equals(inf) if x.is_float else x.differs_from(x)


def _sign(x: Vector) -> Vector:
    negative = where(x < 0, x.like(-1), 0) if x.dtype.kind != "u" else x.like(0)
    return where(x > 0, 1, where(x.is_nan, x, negative))


def _rint_over(scaled: Vector, scale: Vector, x: Vector) -> Vector:
    """`scaled` is x times the scale. If that has overflowed, x has no digits to lose."""
    return where(_is_infinite(scaled), x, scaled.call("rint") / scale)


def _nearest_multiple(x: Vector, step: Vector) -> Checked:
    """The step is even, and a tie goes to the even multiple. One out of range is refused."""
    quotient, rest = divided(x, step)
    goes_up = rest + (quotient & 1) > step >> 1
    result = where(goes_up, x + (step - rest), x - rest)
    return Checked(result, where(goes_up, result < x, result > x))


def _add_ticks(x: Vector, y: Vector) -> Checked:
    total = x + y
    return Checked(total, (((x ^ total) & (y ^ total)) < 0) | total.equals(NAT))


def _scale_ticks(x: Vector, factor: Vector, most: Vector) -> Checked:
    return Checked(x * factor, abs(x) > most)


def _basic(emit: Emitter, kinds: str = "biuf") -> Operation:
    return Operation(emit, "basic", kinds)


def _function(emit: Emitter, group: str = "functions") -> Operation:
    return Operation(emit, group, "f", effort=3, vectors=4)


def _trigonometric(emit: Emitter) -> Operation:
    return Operation(emit, "trigonometry", "f", effort=5, vectors=2)


def _division(emit: Emitter) -> Operation:
    # float64 calls the C library for each entry, and its fmod may take a step for each bit.
    return Operation(emit, "division", "iuf", effort=4, float64_effort=64)


OPERATIONS: dict[str, Operation] = {
    "add": _basic(lambda x, y: x | y if x.dtype == BOOL else x + y),
    "subtract": _basic(lambda x, y: x - y, "iuf"),
    "multiply": _basic(lambda x, y: x * y),
    "true_divide": _basic(lambda x, y: x / y, "f"),
    "maximum": _basic(_maximum),
    "minimum": _basic(_minimum),
    "clip": _basic(lambda x, least, most: _minimum(_maximum(x, least), most)),
    "negative": _basic(lambda x: -x, "iuf"),
    "abs": _basic(lambda x: abs(x)),
    "floor": _basic(lambda x: x.call("floor") if x.is_float else x),
    "square": _basic(lambda x: x * x, "iuf"),
    "cube": _basic(lambda x: x * x * x, "iuf"),
    "isnan": _basic(lambda x: x.is_nan)._replace(vectors=4),
    "logical_and": _basic(lambda x, y: x & y, "b"),
    "logical_or": _basic(lambda x, y: x | y, "b"),
    "logical_not": _basic(lambda x: ~x, "b"),
    "bitwise_and": Operation(lambda x, y: x & y, "bitwise", "iu"),
    "bitwise_or": Operation(lambda x, y: x | y, "bitwise", "iu"),
    "bitwise_xor": Operation(lambda x, y: x ^ y, "bitwise", "iu"),
    "invert": Operation(lambda x: ~x, "bitwise", "iu"),
    "where": Operation(where, "basic", "biuf", selects=True),
    **{name: _basic(partial(_compared, name))._replace(vectors=4) for name in COMPARISONS},
    **{
        f"{name}_unsigned": Operation(partial(_compared_with_unsigned, name), "unsigned", "i")
        for name in COMPARISONS
    },
    **{
        f"to_{name}": Operation(partial(_cast, dtype), "casts", "biuf", target=dtype)
        for name, dtype in DTYPES.items()
    },
    "sqrt": _function(lambda x: x.call("sqrt")),
    "exp": _function(functions.exp),
    "log": _function(functions.logarithm),
    "tanh": _function(functions.tanh),
    "sigmoid": _function(functions.sigmoid),
    "expm1": _function(functions.expm1, "special"),
    "log1p": _function(functions.log1p, "special"),
    "log2": _function(functions.log2, "special"),
    "log10": _function(functions.log10, "special"),
    "erf": _function(functions.erf, "special")._replace(effort=5, vectors=2),
    "sin": _trigonometric(trigonometry.sin),
    "cos": _trigonometric(trigonometry.cos),
    "tan": _trigonometric(trigonometry.tan),
    "arcsin": _trigonometric(trigonometry.arcsin),
    "arccos": _trigonometric(trigonometry.arccos),
    "arctan2": _trigonometric(trigonometry.arctan2),
    "ceil": Operation(lambda x: x.call("ceil") if x.is_float else x, "rounding", "biuf"),
    "rint": Operation(lambda x: x.call("rint") if x.is_float else x, "rounding", "iuf"),
    "rint_over": Operation(_rint_over, "rounding", "f", vectors=2),
    "nearest_multiple": Operation(_nearest_multiple, "rounding", "iu", effort=4),
    "sign": Operation(_sign, "rounding", "iuf"),
    "isinf": Operation(_is_infinite, "rounding", "biuf", vectors=4),
    "isfinite": Operation(lambda x: ~(_is_infinite(x) | x.is_nan), "rounding", "biuf", vectors=4),
    "is_null": Operation(lambda x: x.is_nan, "rounding", "biuf", vectors=4),
    "add_ticks": Operation(_add_ticks, "times", "i"),
    "scale_ticks": Operation(_scale_ticks, "times", "i"),
    "power": _division(_power)._replace(vectors=2),
    "floor_divide": _division(partial(_floored, 0)),
    "remainder": _division(partial(_floored, 1)),
}
