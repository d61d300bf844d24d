"""Turns an item's bits into a number and back, for a dtype that is known only as a kernel runs.

Bits are held in an int64, as a signed integer of the item's size is.
"""

from typing import Any

import numpy as np

from tensorwire._core.dtypes import BFLOAT16, DType

from ..ordering import LOWEST
from .runtime import device_function

# A dtype's code is its item size, plus one of these kinds.
SIZE = 0xF
SIGNED, UNSIGNED, BOOLEAN, FLOAT, BFLOAT = range(0, 0x50, 0x10)
_KINDS = {"i": SIGNED, "u": UNSIGNED, "b": BOOLEAN, "f": FLOAT}
_UINT64, _FLOAT16, FLOAT64_CODE = UNSIGNED + 8, FLOAT + 2, FLOAT + 8

_REBIAS = np.float32(2.0**112)
_FLOAT16_INFINITY, _FLOAT32_INFINITY = 0x7C00, 0x7F800000
_FLOAT64_PLACES, _FLOAT64_BIAS = 52, 1023


def dtype_code(dtype: DType) -> int:
    return dtype.itemsize + (BFLOAT if dtype == BFLOAT16 else _KINDS[dtype.kind])


@device_function
def flip_of(dtype: int) -> Any:
    """Gives the bits to invert so that integers compare as int64 do."""
    return np.int64(LOWEST if dtype == _UINT64 else 0)


@device_function
def as_integer(bits: Any, dtype: int) -> Any:
    """Drops the bits beyond the dtype's size, so it also makes a result wrap around."""
    if dtype >= BOOLEAN:
        return np.int64(bits != 0)
    spare = 64 - 8 * (dtype & SIZE)
    top = np.uint64(bits) << np.uint64(spare)
    return np.int64(top >> np.uint64(spare)) if dtype >= UNSIGNED else np.int64(top) >> spare


@device_function
def as_float(bits: Any, dtype: int) -> Any:
    if dtype == FLOAT64_CODE:
        return np.int64(bits).view(np.float64)
    return np.float64(as_float32(bits, dtype))


@device_function
def as_float32(item: Any, dtype: int) -> Any:
    bits = np.int64(item)
    if dtype >= BFLOAT:
        bits <<= 16
    elif dtype == _FLOAT16:
        # In a float32's places they are too small by the difference of the exponents' biases.
        shifted = (bits & 0x7FFF) << 13
        scaled = np.float32(np.int32(shifted).view(np.float32) * _REBIAS).view(np.int32)
        is_finite = (bits & _FLOAT16_INFINITY) != _FLOAT16_INFINITY
        bits = (bits >> 15 << 31) | (np.int64(scaled) if is_finite else shifted | _FLOAT32_INFINITY)
    return np.int32(bits).view(np.float32)


@device_function
def from_integer(x: Any, is_uint64: bool, dtype: int) -> Any:
    if dtype < FLOAT:
        return as_integer(x, dtype)
    if dtype == FLOAT64_CODE:
        return np.float64(np.float64(np.uint64(x)) if is_uint64 else np.float64(x)).view(np.int64)
    # A way through float64 would round twice.
    return _rounded(np.float64(np.float32(np.uint64(x)) if is_uint64 else np.float32(x)), dtype)


@device_function
def from_float(x: Any, dtype: int) -> Any:
    """Gives the bits, and whether the dtype is an integer's that cannot hold x."""
    if dtype >= FLOAT:
        return _rounded(x, dtype), False
    if dtype >= BOOLEAN:
        return np.int64(x != 0), False
    half = np.float64(np.int64(1) << (8 * (dtype & SIZE) - 2)) * 2
    least, end = (0.0, 2 * half) if dtype >= UNSIGNED else (-half, half)
    if not ((x > least - 1 or x == least) and x < end):  # `least - 1` may round to `least`.
        return np.int64(0), True
    return np.int64(np.uint64(x)) if x > 0 else np.int64(x), False


@device_function
def _rounded(x: Any, dtype: int) -> Any:
    if dtype == FLOAT + 4:
        return np.int64(np.float32(x).view(np.int32))
    if dtype == FLOAT64_CODE:
        return np.float64(x).view(np.int64)
    if dtype == _FLOAT16:
        return _as_half(x, 10, 15)
    return _as_half(np.float64(np.float32(x)), 7, 127)  # As in NumPy, the way is by float32.


@device_function
def _as_half(x: Any, places: int, bias: int) -> Any:
    """Rounds to so many bits of fraction: to the nearest, and to even on a tie."""
    bits: Any = np.float64(x).view(np.int64)
    one = 1 << _FLOAT64_PLACES
    sign, infinity = bits >> 63 << 15, (2 * bias + 1) << places
    if x != x:
        return sign | infinity | 1 << (places - 1)
    exponent = ((bits >> _FLOAT64_PLACES) & (2 * _FLOAT64_BIAS + 1)) - _FLOAT64_BIAS + bias
    dropped = min(_FLOAT64_PLACES - places + max(1 - exponent, 0), _FLOAT64_PLACES + 2)
    digits = bits & (one - 1) | one
    digits = (digits + (1 << (dropped - 1)) - 1 + ((digits >> dropped) & 1)) >> dropped
    # The leading digit adds one to the exponent, and so does a carry from rounding.
    return sign | min(((max(exponent, 1) - 1) << places) + digits, infinity)
