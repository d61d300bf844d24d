"""A loop for each item size that copies lines of items from one layout to another."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

from numba.core import cgutils

from tensorwire._core.dtypes import DType, Shape

from ....resources.context import ExecContext
from ..simd.emitting import I64, for_steps, least
from ..simd.loops import Group, Loop
from ..simd.memory import Memory
from ..simd.vectors import VECTOR_BYTES, Vector, register_bytes, unsigned

# A shorter line is copied item by item, which is quicker than a call of memcpy.
_SHORTEST_MEMCPY = 12
# A loop that copies items one by one is unrolled this many times.
_ITEMS_AT_ONCE = 4
# Squares of these sides are transposed in registers.
_WIDEST_SQUARE, _NARROW_SQUARE = 16, 4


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


def address_of_move(ctx: ExecContext, itemsize: int) -> int:
    return _MOVES.addresses(ctx, unsigned(1))[f"move{itemsize}"]


def merged_axes(axes: Iterable[Shape]) -> list[Shape]:
    """Joins neighbouring axes that step evenly. Each is a size and its strides, slowest first."""
    merged: list[Shape] = []
    for size, *strides in axes:
        if merged and merged[-1][1:] == tuple(size * stride for stride in strides):
            merged[-1] = merged[-1][0] * size, *strides
        elif size > 1:
            merged.append((size, *strides))
    return merged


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

        def several(first: Any) -> None:
            for step in range(_ITEMS_AT_ONCE):
                item(builder.add(first, I64(step)))

        rest = builder.and_(move.length, I64(-_ITEMS_AT_ONCE))
        for_steps(builder, I64(0), rest, _ITEMS_AT_ONCE, several)
        for_steps(builder, rest, move.length, 1, item)

    def each_line(copy: Any) -> None:
        def line(index: Any) -> None:
            target = at(move.target, index, move.target_line_stride)
            copy(target, at(move.source, index, move.source_line_stride))

        for_steps(builder, I64(0), move.lines, 1, line)

    widest = min(register_bytes(context) // dtype.itemsize, _WIDEST_SQUARE)
    for side in dict.fromkeys((widest, _NARROW_SQUARE)):
        _transpose_if_it_suits(builder, partial(memory, lanes=side), move, side, dtype.itemsize)
    is_whole = builder.icmp_signed(">=", move.length, I64(_SHORTEST_MEMCPY))
    for stride in (move.target_stride, move.source_stride):
        is_whole = builder.and_(is_whole, builder.icmp_signed("==", stride, size))
    repeats = builder.icmp_signed("==", move.source_stride, I64(0))
    for condition, copy in ((repeats, repeat), (is_whole, copy_whole)):
        with builder.if_then(condition):
            each_line(copy)
            builder.ret(I64(0))
    each_line(copy_each)


def _transpose_if_it_suits(builder: Any, memory: Any, move: _Move, side: int, size: int) -> None:
    """Transposes squares in registers and returns, if only one side runs along the lines.

    The last square in each direction overlaps the one before it.
    """
    writes_along = builder.icmp_signed("==", move.target_stride, I64(size))

    def either(along: Any, across: Any) -> tuple[Any, Any]:
        return builder.select(writes_along, along, across), builder.select(
            writes_along, across, along
        )

    target_item, target_pitch = either(move.target_stride, move.target_line_stride)
    source_pitch, source_item = either(move.source_stride, move.source_line_stride)
    width, height = either(move.length, move.lines)
    tests = [("==", target_item, size), ("==", source_item, size), ("!=", source_pitch, 0)]
    tests += [(">=", width, side), (">=", height, side)]
    suits = reduce(builder.and_, (builder.icmp_signed(op, a, I64(b)) for op, a, b in tests))

    def lines_from(address: Any, pitch: Any, first: Any) -> list[Memory]:
        numbers = (builder.add(first, I64(line)) for line in range(side))
        return [memory(builder.add(address, builder.mul(each, pitch))) for each in numbers]

    def square(top: Any, left: Any) -> None:
        top, left = (
            least(builder, at, builder.sub(extent, I64(side)))
            for at, extent in ((top, height), (left, width))
        )
        vectors = [each.load(top) for each in lines_from(move.source, source_pitch, left)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
            vectors = [half for a, b in pairs for half in _interleaved(a, b)]
        for line, vector in zip(lines_from(move.target, target_pitch, top), vectors, strict=True):
            line.store(vector, left)

    def band(top: Any) -> None:
        for_steps(builder, I64(0), width, side, partial(square, top))

    with builder.if_then(suits):
        for_steps(builder, I64(0), height, side, band)
        builder.ret(I64(0))


def _interleaved(a: Vector, b: Vector) -> list[Vector]:
    """Gives a0 b0 a1 b1 and so on, as two vectors."""
    lanes = a.lanes
    picks = [at + other for at in range(lanes) for other in (0, lanes)]
    return [a.shuffled(b, half) for half in (picks[:lanes], picks[lanes:])]


def _loops_for(_: DType) -> dict[str, Loop]:
    arity = len(_Move._fields)
    return {f"move{size}": Loop(arity, partial(_emit, unsigned(size))) for size in (1, 2, 4, 8)}


_MOVES = Group("moves", _loops_for, warm=["uint8"])
