"""Compiles operations into loops, which the interpreter calls by their addresses.

A loop takes the addresses of three operands and of its result, a count of items, and whether
to stream the result, which then starts a cache line. It works on whole vectors, so it may read and
write up to the next multiple of `GRAIN`. It returns whether it refused any of the items.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import BOOL, DTYPES, INT64, NAMES, DType

from ....resources.work import Work
from ..intrinsics import I64, intrinsic
from ..jit import CountsOut, Items, Kernel
from .addresses import store_or_stream
from .operations import OPERATIONS, Checked, Operation
from .storage import computed_as, decoded, encoded, stored_as, stored_type
from .vectors import Vector, signed, unsigned

MOST_OPERANDS = 3
# A vector has this many bytes, so at most this many items.
GRAIN = 64
_LOOP = ir.FunctionType(I64, [I64] * (MOST_OPERANDS + 3))
# What float32 and int64 requests need. Comparisons give bool, and integers' ratios are float64.
_WARM = {
    "basic": ["float32", "int64", "float64", "bool"],
    "casts": ["float32", "int64", "float64", "bool"],
    "functions": ["float32", "float64"],
    "division": ["float32", "int64", "float64"],
}


def address_of(work: Work, name: str, dtype: DType) -> int:
    """The loop of an operation. The first call for its group and dtype compiles it."""
    group = OPERATIONS[name].group
    names = _members(group, dtype)
    addresses = np.empty(len(names), INT64)
    _list_loops(work, np.empty(0, _label(group, NAMES[dtype])), addresses)
    return int(addresses[names.index(name)])


def _members(group: str, dtype: DType) -> list[str]:
    return [name for name, each in OPERATIONS.items() if each.group == group and each.takes(dtype)]


def _label(group: str, dtype_name: str) -> DType:
    """Kernels are specialised and cached by dtype, so a dtype's field names tell what to build."""
    return np.dtype([(group, np.uint8), (dtype_name, np.uint8)])


class _LoopKernel(Kernel):
    def warm_dtypes(self) -> Iterator[tuple[DType, ...]]:
        return ((_label(group, name),) for group, names in _WARM.items() for name in names)


@intrinsic
def _define_loops(_: Any, label: Any, addresses: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        group, dtype_name = label.dtype.fields
        first = context.make_array(addresses)(context, builder, arguments[1]).data
        for position, name in enumerate(_members(group, DTYPES[dtype_name])):
            loop = ir.Function(builder.module, _LOOP, f"{name}.{dtype_name}")
            loop.linkage = "internal"
            _emit_loop(context, loop, OPERATIONS[name], DTYPES[dtype_name])
            builder.store(builder.ptrtoint(loop, I64), builder.gep(first, [I64(position)]))

    return types.void(label, addresses), emit


def _loops_of(label: Items, addresses: CountsOut) -> None:
    _define_loops(label, addresses)


_list_loops = _LoopKernel(_loops_of, warm=[])


def _emit_loop(context: Any, loop: Any, operation: Operation, dtype: DType) -> None:
    builder = ir.IRBuilder(loop.append_basic_block())
    *sources, target, count, streams = loop.args
    dtypes = [dtype] * operation.arity
    if operation.selects:
        dtype = unsigned(dtype.itemsize)
        dtypes = [BOOL, dtype, dtype]
    wanted = dtype if operation.target is None else operation.target
    lanes = GRAIN // max(computed_as(each).itemsize for each in (dtype, wanted))
    has_refused = cgutils.alloca_once_value(builder, cgutils.false_bit)

    def pointer(address: Any, start: Any, stored: DType) -> Any:
        first = builder.add(address, builder.mul(start, I64(stored.itemsize)))
        return builder.inttoptr(first, stored_type(stored, lanes).as_pointer())

    def load(address: Any, start: Any, stored: DType) -> Vector:
        items = builder.load(pointer(address, start, stored), align=1)
        return decoded(context, Vector(builder, items, stored_as(stored)), stored)

    def step(start: Any) -> None:
        result = operation.emit(*map(load, sources, [start] * len(dtypes), dtypes))
        if isinstance(result, Checked):
            result, is_refused = result
            is_real = _is_below(builder, builder.sub(count, start), lanes)
            builder.store(
                builder.or_(builder.load(has_refused), (is_refused & is_real).any()), has_refused
            )
        stored = BOOL if result.dtype == BOOL and operation.target is None else wanted
        items = encoded(context, result, stored).value
        size, is_streamed = lanes * stored.itemsize, builder.trunc(streams, ir.IntType(1))
        store_or_stream(builder, items, pointer(target, start, stored), size, is_streamed)

    for_steps(builder, count, lanes, step)
    builder.ret(builder.zext(builder.load(has_refused), I64))


def _is_below(builder: Any, count: Any, lanes: int) -> Vector:
    """True in the first `count` lanes, for a count that is at most a block."""
    dtype = signed(2)
    positions = Vector(builder, stored_type(dtype, lanes)(list(range(lanes))), dtype)
    return positions < positions.filled_with(builder.trunc(count, ir.IntType(16)))


def for_steps(builder: Any, count: Any, stride: int, body: Callable[[Any], None]) -> None:
    """Emit body(start) for each start in range(0, count, stride); count is more than 0."""
    before = builder.block
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    start = builder.phi(I64)
    body(start)
    following = builder.add(start, I64(stride))
    start.add_incoming(I64(0), before)
    start.add_incoming(following, builder.block)
    branch = builder.cbranch(builder.icmp_signed("<", following, count), again, done)
    # Unrolling would multiply the time to compile, for nothing. A loop's metadata names itself.
    module = builder.module
    options = module.add_metadata([module.get_unique_name("loop")])
    options.operands = (options, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", options)
    builder.position_at_end(done)


@intrinsic
def call_loop(_: Any, _loop: Any, _x: Any, _y: Any, _z: Any, _out: Any, _count: Any, _streams: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.call(builder.inttoptr(arguments[0], _LOOP.as_pointer()), arguments[1:])

    return types.int64(*[types.int64] * (MOST_OPERANDS + 4)), emit
