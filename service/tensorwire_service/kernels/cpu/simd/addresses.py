"""Memory by its address. One interpreter serves every dtype, so it has no typed arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .intrinsics import I32, I64, call_llvm, intrinsic


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, arguments[0]).data, I64)

    return types.int64(array), emit


@intrinsic
def copy_bytes(_: Any, _target: Any, _source: Any, _count: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(each, cgutils.voidptr_t) for each in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


def store_or_stream(builder: Any, items: Any, target: Any, size: int, streams: Any) -> None:
    """Streaming `size` aligned bytes past the cache saves reading their line first."""
    with builder.if_else(streams) as (streaming, storing):
        with streaming:
            store = builder.store(items, target, align=size)
            store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
            # Or LLVM would merge the two stores into a plain one.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        with storing:
            builder.store(items, target, align=1)


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Other threads may not see streamed lines until this."""

    def emit(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        if builder.module.triple.startswith("x86"):  # LLVM's fence leaves such stores out there.
            call_llvm(builder, "llvm.x86.sse.sfence", ir.VoidType())
        builder.fence("release")

    return types.void(), emit
