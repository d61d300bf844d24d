"""The device's code for each operation of a formula, rendered into a function that chooses one.

Integers are computed in 64 bits and floats in float64, and each result is then cut or rounded to
its dtype. For +, -, *, / and sqrt that gives the very bits of the narrower arithmetic. The other
functions are the CPU's own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, DType, is_float

from ..cpu.pointwise.trigonometry import LARGEST_ANGLE, OF_MODERATE_ANGLES
from ..formula import COMPARISONS
from ..ordering import LOWEST
from .functions import shared_function
from .runtime import IS_SIMULATED, cuda, device_function

# Python's own functions raise where these give NaN or an infinity.
_maths: Any = np if IS_SIMULATED else cuda.libdevice

_SYMBOLS = dict(zip(COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True))
_FUNCTIONS = "exp expm1 log log1p log2 log10 erf tanh sigmoid power arcsin arccos arctan2"
_SHARED = {name: shared_function(name) for name in (*_FUNCTIONS.split(), *OF_MODERATE_ANGLES)}
_TESTS = {"isnan", "isinf", "isfinite", "is_null", *COMPARISONS}

# x, y and z are the operands. `is_single` says that the CPU would compute in float32.
_ON_FLOATS = {
    "copy": "x",
    "add": "x + y",
    "subtract": "x - y",
    "multiply": "x * y",
    "true_divide": "x / y",
    **{name: f"x {symbol} y" for name, symbol in _SYMBOLS.items()},
    "maximum": "_maximum(x, y)",
    "minimum": "_minimum(x, y)",
    "clip": "_minimum(_maximum(x, y), z)",
    "negative": "-x",
    "abs": "abs(x)",
    "square": "x * x",
    "cube": "_rounded(x * x, is_single) * x",
    "sign": "1.0 if x > 0 else -1.0 if x < 0 else 0.0 if x == 0 else x",
    **dict.fromkeys(("isnan", "is_null"), "x != x"),
    "isinf": "abs(x) == inf",
    "isfinite": "abs(x) < inf",
    **{name: f"_maths.{name}(x)" for name in ("sqrt", "floor", "ceil", "rint")},
    **{name: f"{name}(x, y, is_single)" for name in _FUNCTIONS.split()},
    **{
        name: f"_maths.{name}(x) if abs(x) > {LARGEST_ANGLE} else {name}(x, y, is_single)"
        for name in OF_MODERATE_ANGLES
    },
    "rint_over": "z if abs(x) == inf else _maths.rint(x) / y",
    "floor_divide": "_floats_divided(x, y, is_single)[0]",
    "remainder": "_floats_divided(x, y, is_single)[1]",
}

# `flip` is the top bit for uint64, and else 0. So a and b compare as the operands do.
# p and q are x and y unsigned, since the compiler may assume that signed sums never wrap around.
_INTEGER_NAMES = "a, b, p, q = x ^ flip, y ^ flip, np.uint64(x), np.uint64(y)"
_ON_INTEGERS = {
    **dict.fromkeys(("copy", "fit", "fit_across_signs", "floor", "ceil", "rint"), "x"),
    **dict.fromkeys(("logical_and", "bitwise_and"), "x & y"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "x | y"),
    **{name: f"a {symbol} b" for name, symbol in _SYMBOLS.items()},
    **dict.fromkeys(("add", "add_ticks"), "p + q"),
    "subtract": "p - q",
    **dict.fromkeys(("multiply", "scale_ticks"), "p * q"),
    "maximum": "max(a, b) ^ flip",
    "minimum": "min(a, b) ^ flip",
    "clip": "min(max(a, b), z ^ flip) ^ flip",
    "negative": "-x",
    "abs": "-x if a < flip else x",
    "square": "p * p",
    "cube": "p * p * p",
    "sign": "-1 if a < flip else 1 if x else 0",
    "logical_not": "x == 0",
    "bitwise_xor": "x ^ y",
    "invert": "~x",
    **dict.fromkeys(("isnan", "isinf", "is_null"), "0"),
    "isfinite": "1",
    # y is a uint64. If either has its top bit set, x is the less.
    **{
        f"{name}_unsigned": f"-1 {symbol} 0 if x | y < 0 else x {symbol} y"
        for name, symbol in _SYMBOLS.items()
    },
    "power": "_integer_power(p, q)",
    "floor_divide": "_integers_divided(x, y, flip)[0]",
    "remainder": "_integers_divided(x, y, flip)[1]",
    "nearest_multiple": "p + np.uint64(_to_nearest_multiple(x, y, flip))",
}
# These say whether an entry is refused. r is its result, once that is cut to its dtype.
_REFUSALS = {
    "fit": "r != x",
    "fit_across_signs": "r != x or x < 0",
    **dict.fromkeys(("floor_divide", "remainder"), "y == 0"),
    "power": "b < flip",
    "nearest_multiple": "(r ^ flip < a) != (_to_nearest_multiple(x, y, flip) < 0)",
    "add_ticks": "(x ^ r) & (y ^ r) < 0 or r == LOWEST",
    "scale_ticks": "abs(x) > z",
}

# The operations that may refuse an integer have the highest codes.
CODES = {
    name: code
    for code, name in enumerate(
        sorted(_ON_FLOATS | _ON_INTEGERS, key=lambda name: name in _REFUSALS)
    )
}
FIRST_REFUSING = len(CODES) - len(_REFUSALS)


def result_dtype(operation: str, dtype: DType) -> DType:
    if operation.startswith("to_"):
        return DTYPES[operation.removeprefix("to_")]
    return BOOL if operation.removesuffix("_unsigned") in _TESTS else dtype


def code_of(operation: str, dtype: DType) -> int:
    """A cast copies its operand, which is converted as any result is."""
    if not operation.startswith("to_"):
        return CODES[operation]
    target = result_dtype(operation, dtype)
    if is_float(dtype) or target.kind not in "iu" or np.can_cast(dtype, target):
        return CODES["copy"]
    return CODES["fit_across_signs" if np.uint64 in (dtype, target) else "fit"]


def may_refuse(operation: str, dtype: DType) -> bool:
    if is_float(dtype):
        return result_dtype(operation, dtype).kind in "iu"
    return code_of(operation, dtype) >= FIRST_REFUSING


@device_function
def _maximum(x: Any, y: Any) -> Any:
    return x if x > y or x != x else y


@device_function
def _minimum(x: Any, y: Any) -> Any:
    return x if x < y or x != x else y


@device_function
def _rounded(x: Any, is_single: bool) -> Any:
    return np.float64(np.float32(x)) if is_single else x


@device_function
def _floats_divided(x: Any, y: Any, is_single: bool) -> Any:
    """Takes NumPy's steps, and rounds where it does."""
    rest = _maths.fmod(x, y)
    near = _rounded(_rounded(x - rest, is_single) / y, is_single)
    if rest == 0:
        rest = _maths.copysign(0.0, y)
    elif (rest < 0) != (y < 0):
        rest, near = rest + y, _rounded(near - 1, is_single)
    if y == 0 or near == 0:
        return x / y if y == 0 else _maths.copysign(0.0, x / y), rest
    floor = _maths.floor(near)
    return floor + 1 if near - floor > 0.5 else floor, rest


@device_function
def _integers_divided(x: Any, y: Any, flip: Any) -> Any:
    if y == 0 or (y == -1 and not flip):  # The least integer would overflow.
        return -x, np.int64(0)
    if flip:
        return np.int64(np.uint64(x) // np.uint64(y)), np.int64(np.uint64(x) % np.uint64(y))
    return x // y, x % y


@device_function
def _to_nearest_multiple(x: Any, step: Any, flip: Any) -> Any:
    """Gives what to add to x. The step is even, and a tie goes to the even multiple."""
    quotient, rest = _integers_divided(x, step, flip)
    return step - rest if rest + (quotient & 1) > step >> 1 else -rest


@device_function
def _integer_power(square: Any, exponent: Any) -> Any:
    result = one = np.uint64(1)
    while exponent:
        result = result * square if exponent & one else result
        square, exponent = square * square, exponent >> one
    return result


def _rendered(header: str, names: str, result: str, cases: Mapping[str, str]) -> Any:
    """All the threads take the same branch, which the compiler finds as it does a switch's."""
    lines = [f"def {header}:", names]
    lines += [f"if code == {CODES[name]}: return {result}({text})" for name, text in cases.items()]
    scope = {**globals(), **_SHARED, "LOWEST": LOWEST, "inf": np.inf}
    exec("\n    ".join([*lines, f"return {result}(0)"]), scope)
    return device_function(scope[header.partition("(")[0]])


on_floats = _rendered("on_floats(code, x, y, z, is_single)", "", "np.float64", _ON_FLOATS)
on_integers = _rendered(
    "on_integers(code, x, y, z, flip)", _INTEGER_NAMES, "np.int64", _ON_INTEGERS
)
is_refused = _rendered("is_refused(code, x, y, z, flip, r)", _INTEGER_NAMES, "bool", _REFUSALS)
