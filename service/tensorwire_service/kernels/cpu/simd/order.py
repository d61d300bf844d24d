"""Turns bits into the keys of the total order, one at a time or a block at a time."""

from typing import Any

from numba import types

from .blocks import BLOCK, block_at, for_block
from .emitting import I64, call_llvm, like
from .intrinsics import intrinsic


def _keys(builder: Any, bits: Any, width: int, order: Any) -> Any:
    negative_below, infinity, flip, nan_key = (
        like(builder, builder.extract_value(order, i), bits.type) for i in range(4)
    )
    magnitude = builder.and_(bits, like(builder, I64(2 ** (width - 1) - 1), bits.type))
    is_negative = builder.icmp_signed("<", bits, negative_below)
    signed = builder.select(is_negative, builder.sub(bits.type(None), magnitude), bits)
    is_nan = builder.icmp_signed(">", magnitude, infinity)
    return builder.select(is_nan, nan_key, builder.xor(signed, flip))


@intrinsic
def key_of(_: Any, bits: Any, order: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _keys(builder, arguments[0], bits.bitwidth, arguments[1])

    return bits(bits, order), emit


@intrinsic
def highest_key(_: Any, fiber: Any, _start: Any, order: Any, _wanted: Any) -> Any:
    """Gives the highest key of the block at fiber[start], among the bits set in `wanted`."""
    width = fiber.dtype.bitwidth

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def body(bits: Any, present: Any) -> Any:
            lowest = like(builder, I64(-(2 ** (width - 1))), bits.type)
            present = builder.and_(present, builder.bitcast(arguments[3], present.type))
            keys = builder.select(present, _keys(builder, bits, width, arguments[2]), lowest)
            name = f"llvm.vector.reduce.smax.v{BLOCK}i{width}"
            return builder.sext(call_llvm(builder, name, keys.type.element, keys), I64)

        return for_block(context, builder, fiber, arguments[0], arguments[1], body)

    return types.int64(fiber, types.int64, order, types.int64), emit


@intrinsic
def keys_reaching(_: Any, fiber: Any, _start: Any, order: Any, floor: Any) -> Any:
    """Gives a mask whose bit i tells whether the key of fiber[start + i] reaches the floor.

    That is one number, or else a padded array with a floor for each item of the fiber.
    """
    width, is_shared = fiber.dtype.bitwidth, isinstance(floor, types.Integer)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, start, masks, limit = arguments

        def body(bits: Any, present: Any) -> Any:
            if is_shared:
                narrow = call_llvm(builder, "llvm.smax.i64", I64, limit, I64(-(2 ** (width - 1))))
                floors = like(builder, narrow, bits.type)
            else:
                floors = builder.load(block_at(context, builder, floor, limit, start), align=1)
            reaches = builder.icmp_signed(">=", _keys(builder, bits, width, masks), floors)
            return builder.bitcast(builder.and_(reaches, present), I64)

        return for_block(context, builder, fiber, array, start, body)

    return types.int64(fiber, types.int64, order, types.int64 if is_shared else floor), emit


@intrinsic
def flags_at(_: Any, flags: Any, _start: Any) -> Any:
    """Gives a bit for each true byte of the block at flags[start].

    An array of any wider dtype stands for no mask. All bits are then set by a constant, so a
    kernel's variant for it is compiled without the mask.
    """

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def body(items: Any, _present: Any) -> Any:
            return builder.bitcast(builder.icmp_signed("!=", items, items.type(None)), I64)

        if flags.dtype.bitwidth > 8:
            return I64(-1)
        return for_block(context, builder, flags, arguments[0], arguments[1], body)

    return types.int64(flags, types.int64), emit
