"""The inner loops: a block of rows times a few queries, in int8 or in float32.

A block starts with a header, which has four float32 numbers for each of its BLOCK rows. Then come
its steps, which have four bytes of each row: one float32 entry, or four int8 codes with 128 added.
A quantized block has whole steps in order, on every CPU, since memory is read fastest that way. A
float32 block is written LANES rows at a time, so it has all the steps of one such strip, then the
next strip.

A query is four bytes with which its sums start, and then four bytes for each step.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..jit import inline
from ..simd.addresses import Address, Pointer, float32_at
from ..simd.blocks import BLOCK
from ..simd.emitting import I32, I64, call_llvm, load_at, prefetch_at, spread, store_at
from ..simd.floats import LANES
from ..simd.intrinsics import intrinsic
from ..simd.vectors import features_of

# The numbers start here in the header of a strip of LANES rows. `bounds` says what they mean.
SQUARES, DISTANCE, SCALE, ERROR = range(0, 4 * LANES, LANES)
HEADER_BYTES = 4 * 4 * BLOCK
STEP_BYTES, STRIP_STEP_BYTES = 4 * BLOCK, 4 * LANES
CODE_OFFSET = 128
# Each vector of rows that is loaded serves this many queries.
GROUP = 4

_I8, _I16, _F32 = ir.IntType(8), ir.IntType(16), ir.FloatType()


class Instructions(NamedTuple):
    # A register has so many 32-bit lanes, and so many registers may hold sums.
    lanes: int
    registers: int
    # Adds to each 32-bit sum four products of an unsigned and a signed byte.
    add_products: Callable[[Any, Any, Any, Any], Any]
    # A query's greatest code. Where two products are first added in 16 bits, 2 * 255 * 64 fits.
    greatest_code: int


def _by_vnni(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, rows, query)


def _by_avx2(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    shorts = ir.VectorType(_I16, 16)
    operands = [builder.bitcast(each, ir.VectorType(_I8, 32)) for each in (rows, query)]
    pairs = call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *operands)
    fours = call_llvm(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16))
    return builder.add(sums, fours)


def _portably(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    def halves(numbers: Any, shift_right: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
        bits = numbers.type([numbers.type.element.width // 2] * numbers.type.count)
        return shift_right(builder.shl(numbers, bits), bits), shift_right(numbers, bits)

    shorts = ir.VectorType(_I16, 2 * sums.type.count)
    codes = halves(builder.bitcast(rows, shorts), builder.lshr)
    factors = halves(builder.bitcast(query, shorts), builder.ashr)
    pairs = builder.add(*map(builder.mul, codes, factors))
    return builder.add(sums, builder.add(*halves(builder.bitcast(pairs, sums.type), builder.ashr)))


def instructions_for(features: str) -> Instructions:
    available = features.split(",")
    if "+avx512vnni" in available:
        return Instructions(16, 16, _by_vnni, 127)
    if "+avx2" in available:
        return Instructions(8, 8, _by_avx2, 64)
    return Instructions(4, 8, _portably, 64)


@intrinsic
def greatest_query_code(_: Any) -> Any:
    def emit(context: Any, *_: Any) -> Any:
        return I64(instructions_for(features_of(context)).greatest_code)

    return types.int64(), emit


@inline
def header_of(block: Address, top: int) -> Pointer:
    """The header of the LANES rows from `top`."""
    return float32_at(block + HEADER_BYTES // BLOCK * top)


@inline
def block_bytes(steps: int) -> int:
    return HEADER_BYTES + steps * STEP_BYTES


def moved(builder: Any, base: Any, *terms: tuple[Any, int]) -> Any:
    """Moves a byte pointer on by each number times its factor."""
    for number, factor in terms:
        base = builder.gep(base, [builder.mul(number, I64(factor))])
    return base


def fetch_ahead(builder: Any, cursor: Any, stride: Any, times: int) -> None:
    """Prefetches into the second-level cache, since the block at hand needs the first."""
    ahead = builder.load(cursor)
    for _ in range(times):
        prefetch_at(builder, ahead, level=2)
        ahead = builder.gep(ahead, [stride])
    builder.store(ahead, cursor)


def add_product(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, rows, query, sums)


def emit_tile(builder: Any, features: str, is_quantized: bool, count: int, *arguments: Any) -> None:
    """Write the float32 products of `count` queries, `pitch` bytes apart, with a block's body.

    Meanwhile it prefetches four times a step, from `ahead` on, every `stride` bytes. That spreads
    the wait for the next block over all the work on this one.
    """
    steps, pitch, stride = arguments[:3]
    body, queries, out, ahead = (builder.inttoptr(e, cgutils.voidptr_t) for e in arguments[3:])
    lanes, registers, add_products, _ = instructions_for(features)
    if not is_quantized and "+avx512f" in features.split(","):
        lanes, registers = 16, 16
    add, item = (add_products, I32) if is_quantized else (add_product, _F32)
    vector, height = ir.VectorType(item, lanes), min(registers // count * lanes, BLOCK)
    firsts, cursor = range(0, height, lanes), cgutils.alloca_once_value(builder, ahead)

    def factor(query: int, place: Any) -> Any:
        pointer = moved(builder, queries, (pitch, query), (place, 4))
        return spread(builder, load_at(builder, pointer, item), vector)

    def line(row: Any) -> Any:
        if is_quantized:
            return moved(builder, body, (row, 4))
        strip, offset = builder.udiv(row, I64(LANES)), builder.urem(row, I64(LANES))
        return moved(builder, body, (builder.mul(strip, steps), STRIP_STEP_BYTES), (offset, 4))

    step_bytes = STEP_BYTES if is_quantized else STRIP_STEP_BYTES
    with cgutils.for_range(builder, I64(BLOCK // height)) as outer:
        top = builder.mul(outer.index, I64(height))
        lines = [line(builder.add(top, I64(first))) for first in firsts]
        sums = [
            [cgutils.alloca_once_value(builder, factor(q, I64(0))) for _ in firsts]
            for q in range(count)
        ]
        with cgutils.for_range(builder, steps) as loop:
            fetch_ahead(builder, cursor, stride, max(height // LANES, 1))
            rows = [
                load_at(builder, moved(builder, e, (loop.index, step_bytes)), vector) for e in lines
            ]
            for query in range(count):
                entry = factor(query, builder.add(loop.index, I64(1)))
                for total, each in zip(sums[query], rows, strict=True):
                    builder.store(add(builder, builder.load(total), each, entry), total)
        for query, (place, first) in product(range(count), enumerate(firsts)):
            total = builder.load(sums[query][place])
            total = builder.sitofp(total, ir.VectorType(_F32, lanes)) if is_quantized else total
            store_at(builder, total, moved(builder, out, (top, 4), (I64(query * BLOCK + first), 4)))


@intrinsic
def multiply(_: Any, _is_coded: Any, _is_group: Any, _arguments: Any) -> Any:
    """For a group or one query. The tuple is (steps, pitch, stride, body, queries, out, ahead)."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        numbers = cgutils.unpack_tuple(builder, arguments[2])
        with builder.if_else(arguments[0]) as by_dtype:
            for is_quantized, dtype_case in zip((True, False), by_dtype, strict=True):
                with dtype_case, builder.if_else(arguments[1]) as by_count:
                    for count, count_case in zip((GROUP, 1), by_count, strict=True):
                        with count_case:
                            emit_tile(builder, features_of(context), is_quantized, count, *numbers)

    return types.void(types.boolean, types.boolean, types.UniTuple(types.int64, 7)), emit
