"""float16 and bfloat16, which Numba cannot load, widened from their bits."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tensorwire._core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType, Tensor, is_half

from ...resources.work import Work
from .blocks import BLOCK, block_at, for_block
from .elementwise import contiguous, copied
from .intrinsics import I32, I64, call_llvm, intrinsic, prefetch_ahead
from .jit import Items, ItemsOut, kernel

# A kernel that computes in floats reads the 16-bit integers as the halves that they stand for.
_STAND_INS: dict[DType, DType] = {
    FLOAT16: np.dtype(np.uint16),
    BFLOAT16: np.dtype(np.int16),
    BOOL: np.dtype(np.int8),
}
_F32 = ir.FloatType()


def flat_numbers(work: Work, x: Tensor) -> Tensor:
    return contiguous(work, x).ravel().view(_STAND_INS.get(x.dtype, x.dtype))


def _from_float16(builder: Any, wide: Any, floats: Any) -> Any:
    """By integer steps: LLVM's own conversion needs a library call on CPUs that lack F16C."""

    def constant(number: int) -> Any:
        return wide.type([number] * BLOCK)

    magnitude = builder.and_(wide, constant(0x7FFF))
    is_special = builder.icmp_signed(">=", magnitude, constant(0x7C00))
    rebias = builder.select(is_special, constant((255 - 31) << 23), constant((127 - 15) << 23))
    normal = builder.add(builder.shl(magnitude, constant(13)), rebias)
    tiny = builder.fmul(builder.sitofp(magnitude, floats), floats([2.0**-24] * BLOCK))
    is_tiny = builder.icmp_signed("<", magnitude, constant(0x400))
    unsigned = builder.select(is_tiny, builder.bitcast(tiny, wide.type), normal)
    return builder.or_(unsigned, builder.shl(builder.xor(wide, magnitude), constant(16)))


def as_numbers(context: Any, builder: Any, items: Any, source: Any, target: Any) -> Any:
    """Emit a block of `flat_numbers`, of the Numba type `source`, in a type at least as wide."""
    vector = ir.VectorType(context.get_data_type(target), BLOCK)
    if isinstance(target, types.Integer):
        return (builder.sext if source.signed else builder.zext)(items, vector)
    if isinstance(source, types.Float):
        return builder.fpext(items, vector)
    if source.bitwidth != 16:
        return (builder.sitofp if source.signed else builder.uitofp)(items, vector)
    wide, floats = builder.zext(items, ir.VectorType(I32, BLOCK)), ir.VectorType(_F32, BLOCK)
    if source.signed:
        bits = builder.shl(wide, wide.type([16] * BLOCK))
    elif "+f16c" in context.codegen().magic_tuple()[2]:
        bits = builder.fpext(builder.bitcast(items, ir.VectorType(ir.HalfType(), BLOCK)), floats)
    else:
        bits = _from_float16(builder, wide, floats)
    return builder.fpext(builder.bitcast(bits, floats), vector)


@intrinsic
def _widen_block(_: Any, halves: Any, _start: Any, out: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        target = block_at(context, builder, out, arguments[2], arguments[1], 1)

        def body(items: Any, present: Any) -> Any:
            numbers = as_numbers(context, builder, items, halves.dtype, out.dtype)
            name = f"llvm.masked.store.v{BLOCK}f32.p0"
            call_llvm(builder, name, ir.VoidType(), numbers, target, I32(1), present)
            return I64(0)

        return for_block(context, builder, halves, arguments[0], arguments[1], body)

    return types.int64(halves, types.int64, out), emit


def copied_as(work: Work, x: Tensor, dtype: DType | None = None) -> Tensor:
    """As `copied`. Widening halves here is far faster than NumPy's scalar loop."""
    if not (is_half(x.dtype) and dtype == FLOAT32):
        return copied(work, x, dtype)
    out = work.budget.empty(x.shape, FLOAT32)
    task = partial(_widen, work, flat_numbers(work, x), out.ravel())
    work.split(task, x.size, x.nbytes + out.nbytes)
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
    for block in range(0, len(source), BLOCK):
        prefetch_ahead(source, block, BLOCK)
        _widen_block(source, block, target)
