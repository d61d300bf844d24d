"""float16 and bfloat16, which Numba cannot load, widened from their bits."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tensorwire._dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType, Tensor, is_half

from ...work import Work
from .elementwise import contiguous, copied
from .intrinsics import I32, intrinsic
from .jit import Items, ItemsOut, kernel

# A kernel that computes in floats reads the 16-bit integers as the halves that they stand for.
_STAND_INS = {FLOAT16: np.dtype(np.uint16), BFLOAT16: np.dtype(np.int16), BOOL: np.dtype(np.int8)}
_F32 = ir.FloatType()


def flat_numbers(work: Work, x: Tensor) -> Tensor:
    return contiguous(work, x).ravel().view(_STAND_INS.get(x.dtype, x.dtype))


def _from_bfloat16(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(bits, I32), I32(16)), _F32)


def _from_float16(builder: Any, bits: Any) -> Any:
    """By integer steps: LLVM's own conversion needs a library call on CPUs that lack F16C."""
    wide = builder.zext(bits, I32)
    magnitude = builder.and_(wide, I32(0x7FFF))
    is_special = builder.icmp_signed(">=", magnitude, I32(0x7C00))
    rebias = builder.select(is_special, I32((255 - 31) << 23), I32((127 - 15) << 23))
    normal = builder.add(builder.shl(magnitude, I32(13)), rebias)
    tiny = builder.bitcast(builder.fmul(builder.sitofp(magnitude, _F32), _F32(2.0**-24)), I32)
    unsigned = builder.select(builder.icmp_signed("<", magnitude, I32(0x400)), tiny, normal)
    sign = builder.shl(builder.xor(wide, magnitude), I32(16))
    return builder.bitcast(builder.or_(unsigned, sign), _F32)


@intrinsic
def number_for(_: Any, item: Any, array: Any) -> Any:
    """An item of `flat_numbers` in the dtype of `array`."""
    widen = {types.uint16: _from_float16, types.int16: _from_bfloat16}.get(item)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if widen and isinstance(array.dtype, types.Float):
            return context.cast(builder, widen(builder, arguments[0]), types.float32, array.dtype)
        return context.cast(builder, arguments[0], item, array.dtype)

    return array.dtype(item, array), emit


def cast(work: Work, x: Tensor, dtype: DType) -> Tensor:
    """A copy in another dtype. Widening halves here is far faster than NumPy's scalar loop."""
    if not (is_half(x.dtype) and dtype == FLOAT32):
        return copied(work, x, dtype)
    out = work.empty(x.shape, dtype)
    work.split(partial(_widen, work, flat_numbers(work, x), out.ravel()), x.size, 6 * x.size)
    return out


def converted(work: Work, x: Tensor, dtype: DType) -> Tensor:
    """A tile in another dtype, on the calling thread. The caller has reserved its memory."""
    if x.dtype == dtype:
        return x
    if not (is_half(x.dtype) and dtype == FLOAT32):
        with np.errstate(all="ignore"):
            return x.astype(dtype)
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return converted(work, x.T, dtype).T
    out = np.empty(x.shape, dtype)
    _widen(work, flat_numbers(work, np.require(x, None, ["C", "A"])), out.ravel(), 0, x.size)
    return out


@kernel(warm=[])
def _widen(halves: Items, out: ItemsOut, start: int, stop: int) -> None:
    source, target = halves[start:stop], out[start:stop]
    for i in range(len(source)):
        target[i] = number_for(source[i], out)
