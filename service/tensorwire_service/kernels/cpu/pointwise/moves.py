"""A loop for each item size that copies lines of items from one layout to another."""

from functools import partial
from typing import Any, NamedTuple

from numba.core import cgutils

from tensorwire._core.dtypes import DType

from ....resources.work import Work
from ..intrinsics import I64
from ..storage import Memory
from ..vectors import VECTOR_BYTES, unsigned
from .compiling import Group, Loop, for_steps

# A shorter line is copied item by item, which is quicker than a call of memcpy.
_SHORTEST_MEMCPY = 12


class _Move(NamedTuple):
    """A loop's arguments. Strides are in bytes.

    With a `source_stride` of 0, a line must be contiguous in the target, which needs room for a
    vector beyond its end.
    """

    target: Any
    target_line_stride: Any
    target_stride: Any
    source: Any
    source_line_stride: Any
    source_stride: Any
    lines: Any
    length: Any


def address_of_move(work: Work, itemsize: int) -> int:
    return _MOVES.addresses(work, unsigned(1))[f"move{itemsize}"]


def _emit(dtype: DType, context: Any, builder: Any, *arguments: Any) -> None:
    move, size, lanes = _Move(*arguments), I64(dtype.itemsize), VECTOR_BYTES // dtype.itemsize
    memory = partial(Memory, context, builder, dtype=dtype)

    def at(address: Any, index: Any, stride: Any) -> Any:
        return builder.add(address, builder.mul(index, stride))

    def repeat(target: Any, source: Any) -> None:
        items = memory(source, lanes=lanes).spread(I64(0))
        for_steps(
            builder, I64(0), move.length, lanes, partial(memory(target, lanes=lanes).store, items)
        )

    def copy_whole(target: Any, source: Any) -> None:
        pointers = (builder.inttoptr(each, cgutils.voidptr_t) for each in (target, source))
        cgutils.raw_memcpy(builder, *pointers, move.length, dtype.itemsize)

    def copy_each(target: Any, source: Any) -> None:
        def item(index: Any) -> None:
            found = memory(at(source, index, move.source_stride), lanes=1).load(I64(0))
            memory(at(target, index, move.target_stride), lanes=1).store(found, I64(0))

        for_steps(builder, I64(0), move.length, 1, item)

    def each_line(copy: Any) -> None:
        def line(index: Any) -> None:
            target = at(move.target, index, move.target_line_stride)
            copy(target, at(move.source, index, move.source_line_stride))

        for_steps(builder, I64(0), move.lines, 1, line)

    is_whole = builder.icmp_signed(">=", move.length, I64(_SHORTEST_MEMCPY))
    for stride in (move.target_stride, move.source_stride):
        is_whole = builder.and_(is_whole, builder.icmp_signed("==", stride, size))
    repeats = builder.icmp_signed("==", move.source_stride, I64(0))
    for condition, copy in ((repeats, repeat), (is_whole, copy_whole)):
        with builder.if_then(condition):
            each_line(copy)
            builder.ret(I64(0))
    each_line(copy_each)


def _loops_for(_: DType) -> dict[str, Loop]:
    arity = len(_Move._fields)
    return {f"move{size}": Loop(arity, partial(_emit, unsigned(size))) for size in (1, 2, 4, 8)}


_MOVES = Group("moves", _loops_for, warm=["uint8"])
