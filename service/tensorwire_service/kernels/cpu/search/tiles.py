"""The inner loops: a block of rows times a few queries, and the transposition into a block.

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
from ..simd.emitting import CACHE_LINE, I32, I64, call_llvm, load_at, prefetch_at, spread, store_at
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
_LEAST_NORMAL = 2.0**-126
_HALF = LANES // 2
_EIGHT_FLOATS, _EIGHT_WORDS = ir.VectorType(_F32, _HALF), ir.VectorType(I32, _HALF)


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


def _moved(builder: Any, base: Any, *terms: tuple[Any, int]) -> Any:
    """Moves a byte pointer on by each number times its factor."""
    for number, factor in terms:
        base = builder.gep(base, [builder.mul(number, I64(factor))])
    return base


def _fetch_ahead(builder: Any, cursor: Any, stride: Any, times: int) -> None:
    """Prefetches into the second-level cache, since the block at hand needs the first."""
    ahead = builder.load(cursor)
    for _ in range(times):
        prefetch_at(builder, ahead, level=2)
        ahead = builder.gep(ahead, [stride])
    builder.store(ahead, cursor)


def _add_product(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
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
    add, item = (add_products, I32) if is_quantized else (_add_product, _F32)
    vector, height = ir.VectorType(item, lanes), min(registers // count * lanes, BLOCK)
    firsts, cursor = range(0, height, lanes), cgutils.alloca_once_value(builder, ahead)

    def factor(query: int, place: Any) -> Any:
        pointer = _moved(builder, queries, (pitch, query), (place, 4))
        return spread(builder, load_at(builder, pointer, item), vector)

    def line(row: Any) -> Any:
        if is_quantized:
            return _moved(builder, body, (row, 4))
        strip, offset = builder.udiv(row, I64(LANES)), builder.urem(row, I64(LANES))
        return _moved(builder, body, (builder.mul(strip, steps), STRIP_STEP_BYTES), (offset, 4))

    step_bytes = STEP_BYTES if is_quantized else STRIP_STEP_BYTES
    with cgutils.for_range(builder, I64(BLOCK // height)) as outer:
        top = builder.mul(outer.index, I64(height))
        lines = [line(builder.add(top, I64(first))) for first in firsts]
        sums = [
            [cgutils.alloca_once_value(builder, factor(q, I64(0))) for _ in firsts]
            for q in range(count)
        ]
        with cgutils.for_range(builder, steps) as loop:
            _fetch_ahead(builder, cursor, stride, max(height // LANES, 1))
            rows = [
                load_at(builder, _moved(builder, e, (loop.index, step_bytes)), vector)
                for e in lines
            ]
            for query in range(count):
                entry = factor(query, builder.add(loop.index, I64(1)))
                for total, each in zip(sums[query], rows, strict=True):
                    builder.store(add(builder, builder.load(total), each, entry), total)
        for query, (place, first) in product(range(count), enumerate(firsts)):
            total = builder.load(sums[query][place])
            total = builder.sitofp(total, ir.VectorType(_F32, lanes)) if is_quantized else total
            store_at(
                builder, total, _moved(builder, out, (top, 4), (I64(query * BLOCK + first), 4))
            )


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


def _four_columns(builder: Any, rows: list[Any]) -> list[Any]:
    """Four entries of eight rows become four columns, by shuffles that stay within 128 bits."""

    def mixed(x: Any, y: Any, places: list[int]) -> Any:
        return builder.shuffle_vector(x, y, _EIGHT_WORDS([*places, *(at + 4 for at in places)]))

    a, b, c, d = (mixed(rows[i], rows[i + 4], [0, 1, 2, 3]) for i in range(4))
    pairs = [(mixed(a, b, at), mixed(c, d, at)) for at in ([0, 8, 1, 9], [2, 10, 3, 11])]
    return [mixed(*pair, at) for pair in pairs for at in ([0, 1, 8, 9], [2, 3, 10, 11])]


def emit_transpose(builder: Any, *arguments: Any) -> None:
    """Write LANES contiguous float32 rows, less the centre, as a strip, and their norms.

    A norm is zero only for a row of zeros. The strip has a multiple of four steps, so this reads up
    to three numbers past the last row. It prefetches once for every LANES numbers.
    """
    width, stride = arguments[:2]
    source, centre, strip, header, ahead = (
        builder.inttoptr(e, cgutils.voidptr_t) for e in arguments[2:]
    )
    cursor, zeros = cgutils.alloca_once_value(builder, ahead), _EIGHT_FLOATS(None)
    with cgutils.for_range_slice(builder, I64(0), I64(LANES), I64(_HALF)) as (top, _):
        corner = _moved(builder, source, (builder.mul(top, width), 4))
        # Each has two sums, so that one addition need not wait for the last.
        squares, distances = (
            [cgutils.alloca_once_value(builder, zeros) for _ in range(2)] for _ in range(2)
        )
        bits = cgutils.alloca_once_value(builder, _EIGHT_WORDS(None))

        def move(start: Any, is_last: bool) -> None:
            _fetch_ahead(builder, cursor, stride, _HALF * 16 // CACHE_LINE)
            places = [_moved(builder, corner, (width, 4 * row), (start, 4)) for row in range(_HALF)]
            rows = [load_at(builder, place, ir.VectorType(_F32, 4)) for place in places]
            for i, column in enumerate(_four_columns(builder, rows)):
                step = builder.add(start, I64(i))
                if is_last:
                    column = builder.select(builder.icmp_signed("<", step, width), column, zeros)
                middle = load_at(builder, _moved(builder, centre, (step, 4)), _F32)
                centred = builder.fsub(column, spread(builder, middle, _EIGHT_FLOATS))
                store_at(
                    builder, centred, _moved(builder, strip, (step, STRIP_STEP_BYTES), (top, 4))
                )
                for total, each in ((squares[i % 2], column), (distances[i % 2], centred)):
                    builder.store(_add_product(builder, builder.load(total), each, each), total)
                seen = builder.or_(builder.load(bits), builder.bitcast(column, _EIGHT_WORDS))
                builder.store(seen, bits)

        whole = builder.and_(width, I64(-4))
        with cgutils.for_range_slice(builder, I64(0), whole, I64(4)) as (start, _):
            move(start, False)
        with builder.if_then(builder.icmp_signed("<", whole, width)):
            move(whole, True)
        unsigned = builder.shl(builder.load(bits), _EIGHT_WORDS([1] * _HALF))
        is_zero = builder.icmp_signed("==", unsigned, _EIGHT_WORDS(None))
        # This is more than all that the squares can have lost by underflow.
        least = builder.select(is_zero, zeros, _EIGHT_FLOATS([_LEAST_NORMAL] * _HALF))
        square, distance = (
            builder.fadd(least, builder.fadd(*map(builder.load, pair)))
            for pair in (squares, distances)
        )
        distance = call_llvm(builder, f"llvm.sqrt.v{_HALF}f32", _EIGHT_FLOATS, distance)
        for field, numbers in ((SQUARES, square), (DISTANCE, distance)):
            store_at(builder, numbers, _moved(builder, header, (I64(field), 4), (top, 4)))


@intrinsic
def transpose(_: Any, _arguments: Any) -> Any:
    """Takes the tuple (width, stride, source, centre, strip, header, ahead)."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_transpose(builder, *cgutils.unpack_tuple(builder, arguments[0]))

    return types.void(types.UniTuple(types.int64, 7)), emit
