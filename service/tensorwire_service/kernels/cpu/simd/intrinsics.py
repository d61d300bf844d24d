"""Machine operations that Numba has no word for. LLVM lowers them for whatever CPU runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from ..jit import Items, ItemsOut, inline

# Inside kernels an intrinsic is called without its first argument, the typing context.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

I32, I64 = ir.IntType(32), ir.IntType(64)
CACHE_LINE = 64
_MOST_PREFETCHED = 512
_SCAN_DISTANCE = 8192


def address(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> Any:
    """Where array[start] is. With Numba's bounds checks on, checks `count` items from there."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for bound in (start, builder.add(start, count)):
            cgutils.do_boundscheck(context, builder, bound, builder.add(fields.nitems, I64(1)))
    return builder.gep(fields.data, [start])


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def prefetch_at(builder: Any, pointer: Any) -> None:
    to_read, keep_near, as_data = I32(0), I32(3), I32(1)
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, keep_near, as_data)


@intrinsic
def _memcpy(_: Any, target: Any, _at: Any, source: Any, _start: Any, _count: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, at, origin, start, count = arguments
        to = address(context, builder, target, to, at, count)
        origin = address(context, builder, source, origin, start, count)
        cgutils.raw_memcpy(builder, to, origin, count, source.dtype.bitwidth // 8)

    if target.dtype != source.dtype:
        return None
    return types.void(target, types.int64, source, types.int64, types.int64), emit


@intrinsic
def _prefetch(_: Any, array: Any, _position: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        prefetch_at(builder, builder.gep(data, [arguments[1]]))

    return types.void(array, types.int64), emit


@intrinsic
def trailing_zeros(_: Any, _mask: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def bit_length(_: Any, _number: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.uint64), emit


@intrinsic
def item_bytes(_: Any, array: Any) -> Any:
    """An array's item size as a constant, which `array.itemsize` is not."""
    return types.int64(array), lambda *_: I64(array.dtype.bitwidth // 8)


@inline
def copy_items(target: ItemsOut, at: int, source: Items, start: int, count: int) -> None:
    if count == 1:
        target[at] = source[start]
    else:
        _memcpy(target, at, source, start, count)


@inline
def fill_items(target: ItemsOut, at: int, count: int, value: int) -> None:
    for i in range(count):  # Unsigned, so that Numba does not test for an index from the end.
        target[np.uint64(at + i)] = value


@inline
def prefetch_ahead(fiber: Items, start: int, count: int) -> None:
    """While reading these items in a long scan. Hardware prefetchers stop at each page's end."""
    for line in range(count * item_bytes(fiber) // CACHE_LINE):
        _prefetch(fiber, start + (_SCAN_DISTANCE + line * CACHE_LINE) // item_bytes(fiber))


@inline
def prefetch_items(source: Items, start: int, count: int) -> None:
    """Start loading items that are needed soon. Past the first few lines, hardware takes over."""
    stop = start + min(count, _MOST_PREFETCHED // item_bytes(source))
    while start < stop:
        _prefetch(source, start)
        start += CACHE_LINE // item_bytes(source)
    _prefetch(source, stop - 1)
