"""The total order: any dtype's bits become a signed integer key of the same width.

A few masks describe the dtype and the direction, so one compiled kernel serves every dtype of
a width. Keys tie -0.0 with 0.0 and give all NaNs one key.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tensorwire._dtypes import DType, Tensor, is_float

from .intrinsics import I32, I64, address, call_llvm, intrinsic
from .jit import Order

BLOCK = 64
LOWEST = -(2**63)


@cache
def order_of(dtype: DType, reverse: bool = False, nan_wins: bool = False) -> Order:
    """Keys rise with the value, or fall if `reverse`. NaN is the highest value.

    With `nan_wins` it has the highest key in either direction, as argmin needs.
    """
    highest = 2 ** (8 * dtype.itemsize - 1) - 1
    flip = -1 if reverse else 0
    nan_key = highest if nan_wins else highest ^ flip
    if is_float(dtype):
        return 0, bits_of(np.array(np.inf, dtype)), flip, nan_key
    return ~highest, highest, flip if dtype.kind == "i" else flip ^ ~highest, nan_key


def bits_of(scalar: Tensor) -> int:
    return int(scalar.view(f"i{scalar.itemsize}"))


def values_of(keys: Tensor, dtype: DType, order: Order) -> Tensor:
    """The inverse, except that a zero's sign and a NaN's payload are not restored."""
    signed = np.dtype(f"i{dtype.itemsize}")
    bits = keys ^ order[2]
    if is_float(dtype):
        bits = np.where(bits < 0, np.iinfo(signed).min - bits, bits)
    values: Tensor = bits.astype(signed).view(dtype)
    return values


def _like(builder: Any, number: Any, kind: Any) -> Any:
    """An int64 as `kind`, which is an integer type or a vector of one."""
    if not isinstance(kind, ir.VectorType):
        return builder.trunc(number, kind)
    first = builder.insert_element(kind(None), builder.trunc(number, kind.element), I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))


def _keys(builder: Any, bits: Any, width: int, order: Any) -> Any:
    negative_below, infinity, flip, nan_key = (
        _like(builder, builder.extract_value(order, i), bits.type) for i in range(4)
    )
    magnitude = builder.and_(bits, _like(builder, I64(2 ** (width - 1) - 1), bits.type))
    is_negative = builder.icmp_signed("<", bits, negative_below)
    signed = builder.select(is_negative, builder.sub(bits.type(None), magnitude), bits)
    is_nan = builder.icmp_signed(">", magnitude, infinity)
    return builder.select(is_nan, nan_key, builder.xor(signed, flip))


@intrinsic
def key_of(_: Any, bits: Any, order: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _keys(builder, arguments[0], bits.bitwidth, arguments[1])

    return bits(bits, order), emit


def _for_block(context: Any, builder: Any, kind: Any, arguments: Any, finish: Any) -> Any:
    """Emit finish(keys, present) for the BLOCK items from lane[start], or as many as there are."""
    lane, start, order = arguments[:3]
    width = kind.dtype.bitwidth
    vector = ir.VectorType(ir.IntType(width), BLOCK)
    left = builder.sub(context.make_array(kind)(context, builder, lane).nitems, start)
    first = address(context, builder, kind, lane, start, I64(1))
    pointer = builder.bitcast(first, vector.as_pointer())
    flags = ir.VectorType(ir.IntType(1), BLOCK)

    results = []
    with builder.if_else(builder.icmp_signed(">=", left, I64(BLOCK)), likely=True) as (whole, part):
        with whole:
            bits = builder.load(pointer, align=1)
            result = finish(_keys(builder, bits, width, order), flags([True] * BLOCK))
            results.append((result, builder.block))
        with part:
            present = builder.bitcast(builder.sub(builder.shl(I64(1), left), I64(1)), flags)
            name = f"llvm.masked.load.v{BLOCK}i{width}.p0"
            bits = call_llvm(builder, name, vector, pointer, I32(1), present, vector(None))
            results.append((finish(_keys(builder, bits, width, order), present), builder.block))
    joined = builder.phi(I64)
    for result, block in results:
        joined.add_incoming(result, block)
    return joined


@intrinsic
def highest_key(_: Any, lane: Any, _start: Any, order: Any) -> Any:
    """The highest key in the block that starts at lane[start]."""
    width = lane.dtype.bitwidth

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def finish(keys: Any, present: Any) -> Any:
            keys = builder.select(
                present, keys, _like(builder, I64(-(2 ** (width - 1))), keys.type)
            )
            name = f"llvm.vector.reduce.smax.v{BLOCK}i{width}"
            return builder.sext(call_llvm(builder, name, keys.type.element, keys), I64)

        return _for_block(context, builder, lane, arguments, finish)

    return types.int64(lane, types.int64, order), emit


@intrinsic
def keys_reaching(_: Any, lane: Any, _start: Any, order: Any, _floor: Any) -> Any:
    """A mask whose bit i tells whether the key of lane[start + i] is `floor` or more."""
    lowest = I64(-(2 ** (lane.dtype.bitwidth - 1)))

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        floor = call_llvm(builder, "llvm.smax.i64", I64, arguments[3], lowest)

        def finish(keys: Any, present: Any) -> Any:
            reaches = builder.icmp_signed(">=", keys, _like(builder, floor, keys.type))
            return builder.bitcast(builder.and_(reaches, present), I64)

        return _for_block(context, builder, lane, arguments, finish)

    return types.int64(lane, types.int64, order, types.int64), emit
