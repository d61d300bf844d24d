"""Copies and casts."""

from typing import Any

import ml_dtypes
import numpy as np

from tensorwire._core.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, DType, is_float, is_half

from ...resources.context import ExecContext
from ..results import joined_layout
from .runtime import Array, device_function, kernel, thread_number, xp
from .tensor import AnyTensor, DeviceTensor, empty, fetched

# A format is the number of bits in a float's fraction and in its exponent.
FloatFormat = tuple[int, int]

_REBIAS = np.float32(2.0**112)
_FLOAT16_INFINITY, _FLOAT32_INFINITY = 0x7C00, 0x7F800000


def format_of(dtype: DType) -> FloatFormat:
    limits: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call,unused-ignore]
    return int(limits.nmant), int(limits.nexp)


def contiguous(ctx: ExecContext, x: AnyTensor, dtype: DType | None = None) -> DeviceTensor:
    x = fetched(x)
    is_ready = x.bits.flags.c_contiguous and (dtype is None or dtype == x.dtype)
    return x if is_ready else copied_as(ctx, x, dtype)


def copied_as(ctx: ExecContext, x: AnyTensor, dtype: DType | None = None) -> DeviceTensor:
    x = fetched(x)
    if dtype is None or dtype == x.dtype:
        out = empty(ctx, x.shape, x.dtype)
        xp.copyto(out.bits, x.bits)
        return out
    if dtype == BOOL:
        return canonical_bools(ctx, x)
    if x.dtype == BOOL:
        x = canonical_bools(ctx, x)
    is_direct = x.dtype == FLOAT32 or (x.dtype == FLOAT64 and dtype != BFLOAT16)
    if (is_half(x.dtype) and dtype != FLOAT32) or (is_half(dtype) and not is_direct):
        return copied_as(ctx, copied_as(ctx, x, FLOAT32), dtype)
    x, out = contiguous(ctx, x), empty(ctx, x.shape, dtype)
    if is_half(x.dtype):
        _widen(ctx, x.size, x.flat, x.dtype == BFLOAT16, x.size, out.flat)
    elif is_half(dtype):
        _refloat(ctx, x.size, x.flat, format_of(x.dtype), format_of(dtype), x.size, out.flat)
    else:
        _convert(ctx, x.size, x.numbers, x.size, out.numbers)
    return out


def canonical_bools(ctx: ExecContext, x: AnyTensor) -> DeviceTensor:
    x, out = contiguous(ctx, x), empty(ctx, x.shape, BOOL)
    telling_bits = 2 ** (8 * x.itemsize - 1) - 1 if is_float(x.dtype) else -1
    _is_nonzero(ctx, x.size, x.flat, telling_bits, x.size, out.flat)
    return out


def joined(ctx: ExecContext, xs: list[Any], axis: int) -> DeviceTensor:
    shape, dtype, places = joined_layout(xs, axis)
    out = empty(ctx, shape, dtype)
    for x, place in zip(xs, places, strict=True):
        ctx.deadline.check()
        out.bits[place] = (fetched(x) if x.dtype == dtype else copied_as(ctx, x, dtype)).bits
    return out


@kernel()
def _convert(numbers: Array, count: int, out: Array) -> None:
    at = thread_number()
    if at < count:
        out[at] = numbers[at]


@kernel()
def _is_nonzero(bits: Array, telling_bits: int, count: int, out: Array) -> None:
    at = thread_number()
    if at < count:
        out[at] = (np.int64(bits[at]) & telling_bits) != 0


@kernel()
def _widen(halves: Array, is_bfloat16: bool, count: int, out: Array) -> None:
    at = thread_number()
    if at < count:
        out[at] = widened(halves[at], is_bfloat16)


@device_function
def widened(half: Any, is_bfloat16: bool) -> Any:
    """Gives a half's bits as a float32's, in an int64."""
    bits = np.int64(half)
    if is_bfloat16:
        return bits << 16
    # In a float32's places they are a number too small by the difference of the exponents' biases.
    shifted = (bits & 0x7FFF) << 13
    scaled = np.float32(np.int32(shifted).view(np.float32) * _REBIAS).view(np.int32)
    is_finite = (bits & _FLOAT16_INFINITY) != _FLOAT16_INFINITY
    return (bits >> 15 << 31) | (np.int64(scaled) if is_finite else shifted | _FLOAT32_INFINITY)


@kernel()
def _refloat(bits: Array, source: FloatFormat, target: FloatFormat, count: int, out: Array) -> None:
    at = thread_number()
    if at < count:
        out[at] = refloated(np.int64(bits[at]), source, target)


@device_function
def refloated(bits: Any, source: FloatFormat, target: FloatFormat) -> Any:
    """Gives a float's bits in a narrower format, rounded to the nearest, and to even on a tie."""
    (places, width), (new_places, new_width) = source, target
    one, top = 1 << places, (1 << width) - 1
    exponent, fraction = (bits >> places) & top, bits & (one - 1)
    infinity = ((1 << new_width) - 1) << new_places
    sign = -1 << (new_places + new_width) if bits < 0 else 0
    if exponent == top:
        payload = fraction >> (places - new_places)
        return sign | infinity | (max(payload, 1) if fraction else 0)
    if exponent == 0 and fraction == 0:
        return sign
    digits = fraction | one if exponent else fraction
    exponent = max(exponent, 1) + (1 << (new_width - 1)) - (1 << (width - 1))
    while digits < one and exponent > 1:
        digits, exponent = digits << 1, exponent - 1
    dropped = min(places - new_places + max(1 - exponent, 0), places + 2)
    digits = (digits + (1 << (dropped - 1)) - 1 + ((digits >> dropped) & 1)) >> dropped
    # The leading digit adds one to the exponent, and so does a carry from rounding.
    return sign | min(((max(exponent, 1) - 1) << new_places) + digits, infinity)
