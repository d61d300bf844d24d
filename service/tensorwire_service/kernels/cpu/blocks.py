"""Emits vector code for BLOCK items at a time, which LLVM splits to suit any CPU's registers.

Numba widens integers to 64 bits, after which LLVM's own vectoriser gives slow or no vector code.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .intrinsics import I32, I64, address, call_llvm

BLOCK = 64
_FLAGS = ir.VectorType(ir.IntType(1), BLOCK)


def like(builder: Any, number: Any, kind: Any) -> Any:
    """An int64 as `kind`, which is an integer type or a vector of one."""
    if not isinstance(kind, ir.VectorType):
        return builder.trunc(number, kind)
    first = builder.insert_element(kind(None), builder.trunc(number, kind.element), I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, kind.count)(None))


def block_at(
    context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int = BLOCK
) -> Any:
    """A vector pointer to array[start]; `count` items must be there."""
    first = address(context, builder, kind, array, start, I64(count))
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), BLOCK).as_pointer()
    )


def for_block(
    context: Any, builder: Any, kind: Any, lane: Any, start: Any, body: Callable[[Any, Any], Any]
) -> Any:
    """Emit body(items, present) for the block from lane[start], and give its int64 result.

    Past the end of the lane, items are zero and not `present`.
    """
    pointer = block_at(context, builder, kind, lane, start, 1)
    vector = ir.VectorType(context.get_data_type(kind.dtype), BLOCK)
    left = builder.sub(context.make_array(kind)(context, builder, lane).nitems, start)
    results = []
    with builder.if_else(builder.icmp_signed(">=", left, I64(BLOCK)), likely=True) as (whole, part):
        with whole:
            items = builder.load(pointer, align=1)
            results.append((body(items, _FLAGS([True] * BLOCK)), builder.block))
        with part:
            present = builder.bitcast(builder.sub(builder.shl(I64(1), left), I64(1)), _FLAGS)
            name = f"llvm.masked.load.v{BLOCK}{vector.element.intrinsic_name}.p0"
            items = call_llvm(builder, name, vector, pointer, I32(1), present, vector(None))
            results.append((body(items, present), builder.block))
    joined = builder.phi(I64)
    for result, block in results:
        joined.add_incoming(result, block)
    return joined


def padded(count: int) -> int:
    """The size of scratch for `count` items, which is read and written in whole blocks."""
    return -(-count // BLOCK) * BLOCK
