"""Emits vector code for BLOCK items at a time, which LLVM splits to suit any CPU's registers.

Numba widens integers to 64 bits, after which LLVM's own vectoriser gives slow or no vector code.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from tensorwire._core.dtypes import DType, Tensor

from .addresses import address_of
from .emitting import CACHE_LINE, I32, I64, address, call_llvm

BLOCK = 64
_FLAGS = ir.VectorType(ir.IntType(1), BLOCK)
# Without AVX-512, a masked load of narrower items takes a branch for each.
_MASKABLE_BITS = 32
_SMALLEST_PAGE = 4096


def load_first(builder: Any, pointer: Any, vector: Any, count: Any) -> Any:
    """Loads `count` items and then zeros. Only a constant count may be the vector's size."""
    pointer = builder.bitcast(pointer, vector.as_pointer())
    if isinstance(count, ir.Constant):
        return builder.load(pointer, align=1)
    name = f"llvm.masked.load.v{vector.count}{vector.element.intrinsic_name}.p0"
    present = _first_flags(builder, count, vector.count)
    load_masked = partial(call_llvm, builder, name, vector, pointer, I32(1), present, vector(None))
    bits = vector.element.width if isinstance(vector.element, ir.IntType) else _MASKABLE_BITS
    if bits >= _MASKABLE_BITS:
        return load_masked()
    # Reading on within the page of an item that exists can do no harm.
    in_page = builder.and_(builder.ptrtoint(pointer, I64), I64(_SMALLEST_PAGE - 1))
    fits = builder.icmp_signed("<=", in_page, I64(_SMALLEST_PAGE - vector.count * bits // 8))
    is_harmless = builder.and_(fits, builder.icmp_signed(">", count, I64(0)))
    with builder.if_else(is_harmless, likely=True) as (whole, masked):
        with whole:
            items = builder.select(present, builder.load(pointer, align=1), vector(None))
            results = [(items, builder.block)]
        with masked:
            results.append((load_masked(), builder.block))
    return _joined(builder, results)


def _joined(builder: Any, results: list[tuple[Any, Any]]) -> Any:
    """Gives the value of whichever block was run."""
    joined = builder.phi(results[0][0].type)
    for result, block in results:
        joined.add_incoming(result, block)
    return joined


def store_first(builder: Any, items: Any, pointer: Any, count: Any) -> None:
    """Store the first `count` items of a vector, or all if it has no more."""
    size, element = items.type.count, items.type.element
    pointer = builder.bitcast(pointer, items.type.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, I64(size)), likely=True) as (whole, part):
        with whole:
            builder.store(items, pointer, align=1)
        with part:
            name = f"llvm.masked.store.v{size}{element.intrinsic_name}.p0"
            present = _first_flags(builder, count, size)
            call_llvm(builder, name, ir.VoidType(), items, pointer, I32(1), present)


def _first_flags(builder: Any, count: Any, size: int) -> Any:
    bits = builder.trunc(builder.sub(builder.shl(I64(1), count), I64(1)), ir.IntType(size))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), size))


def block_at(
    context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int = BLOCK
) -> Any:
    """Gives a vector pointer to array[start], where `count` items must be."""
    first = address(context, builder, kind, array, start, I64(count))
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), BLOCK).as_pointer()
    )


def for_block(
    context: Any, builder: Any, kind: Any, fiber: Any, start: Any, body: Callable[[Any, Any], Any]
) -> Any:
    """Emit body(items, present) for the block from fiber[start], and give its int64 result.

    Past the end of the fiber, items are zero and not `present`.
    """
    pointer = block_at(context, builder, kind, fiber, start, 1)
    vector = ir.VectorType(context.get_data_type(kind.dtype), BLOCK)
    left = builder.sub(context.make_array(kind)(context, builder, fiber).nitems, start)
    results = []
    with builder.if_else(builder.icmp_signed(">=", left, I64(BLOCK)), likely=True) as (whole, part):
        with whole:
            items = builder.load(pointer, align=1)
            results.append((body(items, _FLAGS([True] * BLOCK)), builder.block))
        with part:
            items = load_first(builder, pointer, vector, left)
            results.append((body(items, _first_flags(builder, left, BLOCK)), builder.block))
    return _joined(builder, results)


def aligned(count: int, dtype: DType) -> Tensor:
    """Starts on a cache line, since a vector that straddles two is far slower to store and load."""
    spare = np.empty(count + CACHE_LINE // dtype.itemsize, dtype)
    skipped = -address_of(spare) % CACHE_LINE // dtype.itemsize
    return spare[skipped : skipped + count]


def scratch(count: int, dtype: DType) -> Tensor:
    """Gives room for `count` items that are read and written in whole blocks."""
    return aligned(-(-count // BLOCK) * BLOCK, dtype)
