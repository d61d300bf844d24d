"""Emits LLVM's scalars, pointers and loops. `vectors` and `memory` build on these."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I32, I64 = ir.IntType(32), ir.IntType(64)
CACHE_LINE = 64


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def address(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> Any:
    """Gives a pointer to array[start]. Numba's bounds checks, if on, cover `count` items."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for bound in (start, builder.add(start, count)):
            cgutils.do_boundscheck(context, builder, bound, builder.add(fields.nitems, I64(1)))
    return builder.gep(fields.data, [start])


def least(builder: Any, a: Any, b: Any) -> Any:
    return call_llvm(builder, "llvm.smin.i64", I64, a, b)


def is_set(builder: Any, number: Any) -> Any:
    return builder.icmp_signed("!=", number, I64(0))


def spread(builder: Any, item: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), item, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, vector.count)(None))


def like(builder: Any, number: Any, kind: Any) -> Any:
    """Casts an int64 to `kind`, which is an integer type or a vector of one."""
    if not isinstance(kind, ir.VectorType):
        return builder.trunc(number, kind)
    return spread(builder, builder.trunc(number, kind.element), kind)


def load_at(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store_at(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def store_or_stream(builder: Any, items: Any, target: Any, size: int, streams: Any) -> None:
    """Streaming `size` aligned bytes past the cache saves reading their line first."""
    with builder.if_else(streams) as (streaming, storing):
        with streaming:
            store = builder.store(items, target, align=size)
            store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
            # Without this barrier, LLVM would merge the two stores into a plain one.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        with storing:
            builder.store(items, target, align=1)


def prefetch_at(builder: Any, pointer: Any, level: int = 1) -> None:
    """Starts loading a line into the cache of this level."""
    to_read, locality, as_data = I32(0), I32(4 - level), I32(1)
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, locality, as_data)


def for_steps(builder: Any, start: Any, stop: Any, step: int, body: Callable[[Any], None]) -> None:
    """Emit body(i) for each i in range(start, stop, step)."""
    before = builder.block
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", start, stop), again, done)
    builder.position_at_end(again)
    position = builder.phi(I64)
    body(position)
    following = builder.add(position, I64(step))
    position.add_incoming(start, before)
    position.add_incoming(following, builder.block)
    branch = builder.cbranch(builder.icmp_signed("<", following, stop), again, done)
    # Unrolling would multiply the time to compile, for nothing. A loop's metadata names itself.
    module = builder.module
    options = module.add_metadata([module.get_unique_name("loop")])
    options.operands = (options, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", options)
    builder.position_at_end(done)


def for_vectors(
    builder: Any, start: Any, stop: Any, lanes: int, body: Callable[[Any, Any], None]
) -> None:
    """Emit body(position, count). The count is None but for a last vector that is not whole."""
    spare = builder.and_(builder.sub(stop, start), I64(lanes - 1))
    last = builder.sub(stop, spare)
    for_steps(builder, start, last, lanes, lambda at: body(at, None))
    with builder.if_then(builder.icmp_signed("!=", spare, I64(0))):
        body(last, spare)
