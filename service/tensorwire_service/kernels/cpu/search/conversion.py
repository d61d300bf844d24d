"""Reads numbers whose dtype is known only as the kernel runs, by its code in `DTYPE_CODES`."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import BFLOAT16, BOOL, DTYPES, FLOAT16, FLOAT32, FLOAT64, DType

from ..simd.blocks import BLOCK
from ..simd.emitting import I32, I64, call_llvm
from ..simd.intrinsics import intrinsic
from ..simd.memory import as_numbers

TABLE_DTYPES = tuple(
    DTYPES[e] for e in ("float32", "float64", "float16", "bfloat16", "int8", "uint8")
)
_WIDE_INTEGERS = [DTYPES[f"{sign}int{bits}"] for bits in (16, 32, 64) for sign in ("", "u")]
_DTYPES = (*TABLE_DTYPES, *_WIDE_INTEGERS)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
DTYPE_CODES[BOOL] = DTYPE_CODES[DTYPES["uint8"]]
FLOAT32_CODE, FLOAT64_CODE = DTYPE_CODES[FLOAT32], DTYPE_CODES[FLOAT64]

_HALF_BITS = {FLOAT16: types.uint16, BFLOAT16: types.int16}
_LEAST_NORMAL, _GREATEST = float(np.finfo(FLOAT32).tiny), float(np.finfo(FLOAT32).max)


def _stored_as(dtype: DType) -> Any:
    return _HALF_BITS.get(dtype) or numba.from_dtype(dtype)


def _converted(context: Any, builder: Any, items: Any, dtype: DType, target: Any) -> Any:
    vector = ir.VectorType(context.get_data_type(target), BLOCK)
    if dtype.kind in "iu":
        return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(items, vector)
    if (dtype, target) == (FLOAT64, types.float32):
        return _narrowed(builder, items, vector)
    return as_numbers(context, builder, items, _stored_as(dtype), target)


def _narrowed(builder: Any, wide: Any, floats: Any) -> Any:
    """Rounded to float32, but never from a finite number to infinity, nor from another to zero."""

    def constant(number: float) -> Any:
        return wide.type([number] * BLOCK)

    size = call_llvm(builder, f"llvm.fabs.v{BLOCK}f64", wide.type, wide)
    for low, high, limit in ((0.0, _LEAST_NORMAL, _LEAST_NORMAL), (_GREATEST, np.inf, _GREATEST)):
        is_above = builder.fcmp_ordered(">", size, constant(low))
        is_below = builder.fcmp_ordered("<", size, constant(high))
        size = builder.select(builder.and_(is_above, is_below), constant(limit), size)
    signed = call_llvm(builder, f"llvm.copysign.v{BLOCK}f64", wide.type, size, wide)
    return builder.fptrunc(signed, floats)


def _for_dtype(
    builder: Any, code: Any, dtypes: tuple[DType, ...], body: Callable[[DType], None]
) -> None:
    after = builder.append_basic_block()
    switch = builder.switch(code, after)
    for dtype in dtypes:
        switch.add_case(DTYPE_CODES[dtype], case := builder.append_basic_block())
        builder.position_at_end(case)
        body(dtype)
        builder.branch(after)
    builder.position_at_end(after)


def _converter(dtypes: tuple[DType, ...]) -> Callable[..., None]:
    @intrinsic
    def convert(_: Any, _source: Any, _code: Any, _item_bytes: Any, _count: Any, _out: Any) -> Any:
        """Write `count` numbers as float32, and then zeros up to a multiple of BLOCK."""

        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
            source, code, item_bytes, count, out = arguments
            last_items = cgutils.alloca_once(builder, ir.ArrayType(I64, BLOCK))
            last_items = builder.bitcast(last_items, cgutils.voidptr_t)
            with cgutils.for_range_slice(builder, I64(0), count, I64(BLOCK)) as (start, _):
                first = builder.add(source, builder.mul(start, item_bytes))
                first, left = builder.inttoptr(first, cgutils.voidptr_t), builder.sub(count, start)
                is_short = builder.icmp_signed("<", left, I64(BLOCK))
                with builder.if_then(is_short, likely=False):
                    cgutils.memset(builder, last_items, I64(8 * BLOCK), 0)
                    cgutils.raw_memcpy(builder, last_items, first, left, item_bytes)
                first = builder.select(is_short, last_items, first)
                target = builder.add(out, builder.mul(start, I64(4)))

                def body(dtype: DType) -> None:
                    vector = ir.VectorType(context.get_data_type(_stored_as(dtype)), BLOCK)
                    items = builder.load(builder.bitcast(first, vector.as_pointer()), align=1)
                    floats = _converted(context, builder, items, dtype, types.float32)
                    builder.store(floats, builder.inttoptr(target, floats.type.as_pointer()), 1)

                _for_dtype(builder, code, dtypes, body)

        return types.void(*[types.int64] * 5), emit

    return convert


# Each has the code for no more dtypes than it can meet, since that takes time to compile.
convert_losslessly = _converter(TABLE_DTYPES[2:])
convert_rows = _converter(TABLE_DTYPES)
convert_any = _converter(_DTYPES)


@intrinsic
def number_at(_: Any, _address: Any, _code: Any) -> Any:
    """One number, as float64."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        number = cgutils.alloca_once(builder, ir.DoubleType())

        def body(dtype: DType) -> None:
            item = context.get_data_type(_stored_as(dtype))
            loaded = builder.load(builder.inttoptr(arguments[0], item.as_pointer()), align=1)
            items = builder.insert_element(ir.VectorType(item, BLOCK)(None), loaded, I32(0))
            wide = _converted(context, builder, items, dtype, types.float64)
            builder.store(builder.extract_element(wide, I32(0)), number)

        _for_dtype(builder, arguments[1], _DTYPES, body)
        return builder.load(number)

    return types.float64(types.int64, types.int64), emit
