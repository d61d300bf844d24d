"""Machine operations that Numba has no word for. LLVM lowers them for whatever CPU runs."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils

from ..jit import Items, ItemsOut, inline
from .emitting import CACHE_LINE, I64, address, prefetch_at

# Inside kernels an intrinsic is called without its first argument, the typing context.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_MOST_PREFETCHED = 512
_SCAN_DISTANCE = 8192


def int64_intrinsic(emit: Callable[..., Any]) -> Callable[..., int]:
    """Declares emit(builder, *arguments) as an intrinsic that takes and gives int64."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments) or I64(0)

    @wraps(emit)
    def signature(_: Any, *given: Any) -> Any:
        return types.int64(*[types.int64] * len(given)), lower

    return intrinsic(signature)


@int64_intrinsic
def keep_small(builder: Any) -> None:
    """Tells LLVM neither to inline the calling function nor to unroll its loops."""
    builder.function.attributes.add("noinline")
    builder.function.attributes.add("optsize")


@int64_intrinsic
def trailing_zeros(builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, cgutils.false_bit)


@int64_intrinsic
def bit_length(builder: Any, number: Any) -> Any:
    return builder.sub(I64(64), builder.ctlz(number, cgutils.false_bit))


@int64_intrinsic
def bit_count(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@inline
def without_lowest_bit(mask: int) -> int:
    return mask ^ (1 << trailing_zeros(mask))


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
def item_bytes(_: Any, array: Any) -> Any:
    """Gives an array's item size as a constant, which `array.itemsize` is not."""
    return types.int64(array), lambda *_: I64(array.dtype.bitwidth // 8)


@inline
def copy_items(target: ItemsOut, at: int, source: Items, start: int, count: int) -> None:
    if count == 1:
        target[at] = source[start]
    else:
        _memcpy(target, at, source, start, count)


@inline
def fill_items(target: ItemsOut, at: int, count: int, value: int) -> None:
    for i in range(count):  # An unsigned index is not tested for being negative.
        target[np.uint64(at + i)] = value


@inline
def prefetch_ahead(fiber: Items, start: int, count: int) -> None:
    """Prefetches for a long scan, since hardware prefetchers stop at each page's end."""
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
