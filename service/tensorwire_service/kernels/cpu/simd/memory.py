"""How each dtype is read into vectors and written back. Halves are float32 in between."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from tensorwire._core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, DType, is_half

from .blocks import load_first, store_first
from .emitting import I64, load_at, spread
from .vectors import Vector, has_feature, item_type, signed, unsigned, where

_UINT16, _INT32 = unsigned(2), signed(4)
# A float16 has 13 bits of fraction fewer than a float32, and its exponent's bias is 112 less.
_DROPPED_BITS = 13
_REBIAS = 112 << 23
_FLOAT16_INFINITY, _FLOAT16_QUIET_NAN, _BFLOAT16_NAN = 0x7C00, 0x7E00, 0x7FC0
_FLOAT16_FRACTION, _SIGN_OF_A_HALF = 0x3FF, 0x8000
_BITS_THAT_FLOAT32_LACKS = np.finfo(FLOAT64).nmant - np.finfo(FLOAT32).nmant


def computed_as(dtype: DType) -> DType:
    return FLOAT32 if is_half(dtype) else dtype


def stored_as(dtype: DType) -> DType:
    return unsigned(dtype.itemsize) if is_half(dtype) or dtype == BOOL else dtype


class Memory(NamedTuple):
    """Items from an address on, to be read and written so many lanes at a time."""

    context: Any
    builder: Any
    address: Any
    dtype: DType
    lanes: int

    @property
    def _type(self) -> Any:
        return ir.VectorType(item_type(stored_as(self.dtype)), self.lanes)

    def pointer(self, start: Any) -> Any:
        builder, kind = self.builder, self._type
        first = builder.gep(builder.inttoptr(self.address, kind.element.as_pointer()), [start])
        return builder.bitcast(first, kind.as_pointer())

    def item(self, position: Any) -> Any:
        """Loads an LLVM scalar, just as it is stored."""
        return load_at(self.builder, self.pointer(position), self._type.element)

    def spread(self, position: Any) -> Vector:
        """Loads one item into every lane."""
        return self._decoded(spread(self.builder, self.item(position), self._type))

    def load(self, start: Any, count: Any = None) -> Vector:
        """With a count, only so many items are read, and zeros follow them."""
        count = I64(self.lanes) if count is None else count
        return self._decoded(load_first(self.builder, self.pointer(start), self._type, count))

    def store(self, x: Vector, start: Any, count: Any = None) -> None:
        if count is None:
            self.builder.store(self.encoded(x), self.pointer(start), align=1)
        else:
            store_first(self.builder, self.encoded(x), self.pointer(start), count)

    def encoded(self, x: Vector) -> Any:
        return encoded(self.context, x, self.dtype).value

    def _decoded(self, items: Any) -> Vector:
        return decoded(self.context, Vector(self.builder, items, stored_as(self.dtype)), self.dtype)


def decoded(context: Any, stored: Vector, dtype: DType) -> Vector:
    if dtype == BFLOAT16:
        return (stored.astype(_INT32) << 16).viewed_as(FLOAT32)
    if dtype == FLOAT16:
        if not _has_f16c(context):
            return _widened(stored)
        # Without the fence, LLVM would do some of what follows in float16, an entry at a time.
        return stored.viewed_as(FLOAT16).astype(FLOAT32).call("arithmetic.fence")
    return stored.astype(dtype)  # Any byte but 0 is true.


def encoded(context: Any, x: Vector, dtype: DType) -> Vector:
    """Rounds to the nearest, ties to even. As in NumPy, the way to bfloat16 is by float32."""
    if dtype == BFLOAT16:
        return _as_bfloat16(x.astype(FLOAT32))
    if dtype == FLOAT16:
        x = _rounded_to_odd(x) if x.dtype == FLOAT64 else x.astype(FLOAT32)
        return x.astype(FLOAT16).viewed_as(_UINT16) if _has_f16c(context) else _as_float16(x)
    return x.astype(dtype).astype(stored_as(dtype))


def _has_f16c(context: Any) -> bool:
    """Without F16C, LLVM's own conversions call a library that may not be there."""
    return has_feature(context, "f16c")


def _widened(half: Vector) -> Vector:
    bits = half.astype(_INT32)
    magnitude = bits & (_SIGN_OF_A_HALF - 1)
    normal = (magnitude << _DROPPED_BITS) + _REBIAS
    normal = where(magnitude >= _FLOAT16_INFINITY, normal + _REBIAS, normal)
    subnormal = (magnitude.astype(FLOAT32) * float(np.finfo(FLOAT16).smallest_subnormal)).bits
    unsigned_bits = where(magnitude <= _FLOAT16_FRACTION, subnormal, normal)
    return (unsigned_bits | ((bits ^ magnitude) << 16)).viewed_as(FLOAT32)


def _as_float16(x: Vector) -> Vector:
    magnitude = abs(x)
    normal = _shifted_to_nearest(magnitude.bits - _REBIAS, _DROPPED_BITS)
    # The last place of 0.5 in float32 is that of a subnormal float16, so the addition rounds.
    subnormal = (magnitude + 0.5).bits - x.like(0.5).bits
    bits = where(magnitude < float(np.finfo(FLOAT16).smallest_normal), subnormal, normal)
    bits = where(bits < _FLOAT16_INFINITY, bits, _FLOAT16_INFINITY)
    nan = (magnitude.bits >> _DROPPED_BITS) & _FLOAT16_FRACTION | _FLOAT16_QUIET_NAN
    return (where(x.is_nan, nan, bits) | _sign_of_a_half(x)).astype(_UINT16)


def _as_bfloat16(x: Vector) -> Vector:
    nan = _sign_of_a_half(x) | _BFLOAT16_NAN
    return where(x.is_nan, nan, _shifted_to_nearest(x.bits, 16)).astype(_UINT16)


def _sign_of_a_half(x: Vector) -> Vector:
    return (x.bits >> 16) & _SIGN_OF_A_HALF


def _shifted_to_nearest(bits: Vector, count: int) -> Vector:
    is_odd = (bits >> count) & 1
    return (bits + ((1 << count - 1) - 1) + is_odd) >> count


def _rounded_to_odd(x: Vector) -> Vector:
    """Gives a float32 whose last bit is set if bits were dropped, which prevents a false tie."""
    last = 1 << _BITS_THAT_FLOAT32_LACKS
    dropped = x.bits & (last - 1)
    kept = x.bits ^ dropped
    return where(dropped.equals(0), kept, kept | last).viewed_as(FLOAT64).astype(FLOAT32)


# A kernel that computes in floats reads the 16-bit integers as the halves that they stand for.
_HALVES: dict[DType, DType] = {np.dtype(np.uint16): FLOAT16, np.dtype(np.int16): BFLOAT16}


def as_numbers(context: Any, builder: Any, items: Any, source: Any, target: Any) -> Any:
    """Emit a vector of items of the Numba type `source`, in a type at least as wide."""
    numbers, wide = Vector(builder, items, np.dtype(source.name)), np.dtype(target.name)
    if wide.kind == "f" and numbers.dtype in _HALVES:
        half = _HALVES[numbers.dtype]
        numbers = decoded(context, numbers.viewed_as(stored_as(half)), half)
    return numbers.astype(wide).value
