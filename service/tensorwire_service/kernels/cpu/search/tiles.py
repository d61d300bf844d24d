"""The inner loops: a block of rows times a few queries, in int8 or in float32.

A block starts with a head, which has three float32 numbers for each of its BLOCK rows. Then come its
steps, which have four bytes of each row: one float32 entry, or four int8 codes with 128 added. The
int8 copy has whole steps in turn, on every CPU, since memory is read fastest in order. A float32
block is written LANES rows at a time, so it has all the steps of such a strip, then the next strip.

A query is four bytes with which its sums start, and then four bytes for each step.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..blocks import BLOCK, spread
from ..intrinsics import CACHE_LINE, I32, I64, call_llvm, intrinsic, prefetch_at
from ..jit import helper
from .lanes import LANES

# Where each array of the head starts, in float32 numbers. `bounds` says what they mean.
SQUARES, SCALE, ERROR = 0, BLOCK, 2 * BLOCK
HEAD_BYTES = 3 * 4 * BLOCK
STEP_BYTES, STRIP_STEP_BYTES = 4 * BLOCK, 4 * LANES
CODE_OFFSET = 128
# Each vector of rows that is loaded serves this many queries.
GROUP = 4

_I8, _I16, _F32 = ir.IntType(8), ir.IntType(16), ir.FloatType()
_LEAST_NORMAL = 2.0**-126


class Instructions(NamedTuple):
    # 32-bit numbers in a register, and how many registers may hold sums.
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


def _features(context: Any) -> str:
    return str(context.codegen().magic_tuple()[2])


@intrinsic
def greatest_query_code(_: Any) -> Any:
    def emit(context: Any, *_: Any) -> Any:
        return I64(instructions_for(_features(context)).greatest_code)

    return types.int64(), emit


@helper
def block_bytes(steps: int) -> int:
    return HEAD_BYTES + steps * STEP_BYTES


def _at(builder: Any, base: Any, *terms: tuple[Any, int]) -> Any:
    """A byte pointer, moved on by each number times its factor."""
    for number, factor in terms:
        base = builder.gep(base, [builder.mul(number, I64(factor))])
    return base


def _load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _variable(builder: Any, value: Any) -> Any:
    builder.store(value, slot := cgutils.alloca_once(builder, value.type))
    return slot


def _fetch_ahead(builder: Any, cursor: Any, stride: Any, times: int) -> None:
    ahead = builder.load(cursor)
    for _ in range(times):
        prefetch_at(builder, ahead)
        ahead = builder.gep(ahead, [stride])
    builder.store(ahead, cursor)


def _add_floats(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, rows, query, sums)


def emit_tile(builder: Any, features: str, is_coded: bool, count: int, *arguments: Any) -> None:
    """Write the float32 products of `count` queries, `pitch` bytes apart, with a block's body.

    Meanwhile it prefetches four times a step, from `ahead` on, every `stride` bytes. That spreads
    the wait for the next block over all the work on this one.
    """
    steps, pitch, stride = arguments[:3]
    body, queries, out, ahead = (builder.inttoptr(e, cgutils.voidptr_t) for e in arguments[3:])
    lanes, registers, add_products, _ = instructions_for(features)
    if not is_coded and "+avx512f" in features.split(","):
        lanes, registers = 16, 16
    add, item = (add_products, I32) if is_coded else (_add_floats, _F32)
    vector, height = ir.VectorType(item, lanes), min(registers // count * lanes, BLOCK)
    firsts, cursor = range(0, height, lanes), _variable(builder, ahead)

    def factor(query: int, place: Any) -> Any:
        pointer = _at(builder, queries, (pitch, query), (place, 4))
        return spread(builder, _load(builder, pointer, item), vector)

    def line(row: Any) -> Any:
        if is_coded:
            return _at(builder, body, (row, 4))
        strip, lane = builder.udiv(row, I64(LANES)), builder.urem(row, I64(LANES))
        return _at(builder, body, (builder.mul(strip, steps), STRIP_STEP_BYTES), (lane, 4))

    step_bytes = STEP_BYTES if is_coded else STRIP_STEP_BYTES
    with cgutils.for_range(builder, I64(BLOCK // height)) as outer:
        top = builder.mul(outer.index, I64(height))
        lines = [line(builder.add(top, I64(first))) for first in firsts]
        sums = [[_variable(builder, factor(q, I64(0))) for _ in firsts] for q in range(count)]
        with cgutils.for_range(builder, steps) as loop:
            _fetch_ahead(builder, cursor, stride, max(height // LANES, 1))
            rows = [
                _load(builder, _at(builder, e, (loop.index, step_bytes)), vector) for e in lines
            ]
            for query in range(count):
                entry = factor(query, builder.add(loop.index, I64(1)))
                for total, each in zip(sums[query], rows, strict=True):
                    builder.store(add(builder, builder.load(total), each, entry), total)
        for query, (place, first) in product(range(count), enumerate(firsts)):
            total = builder.load(sums[query][place])
            total = builder.sitofp(total, ir.VectorType(_F32, lanes)) if is_coded else total
            _store(builder, total, _at(builder, out, (top, 4), (I64(query * BLOCK + first), 4)))


def _tile(is_coded: bool, count: int) -> Callable[..., None]:
    @intrinsic
    def multiply(_: Any, _arguments: Any) -> Any:
        """Takes the tuple (steps, pitch, stride, body, queries, out, ahead)."""

        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
            numbers = cgutils.unpack_tuple(builder, arguments[0])
            emit_tile(builder, _features(context), is_coded, count, *numbers)

        return types.void(types.UniTuple(types.int64, 7)), emit

    return multiply


codes_by_one, codes_by_group = _tile(True, 1), _tile(True, GROUP)
floats_by_one, floats_by_group = _tile(False, 1), _tile(False, GROUP)

_HALF = LANES // 2
_EIGHT_FLOATS, _EIGHT_WORDS = ir.VectorType(_F32, _HALF), ir.VectorType(I32, _HALF)


def _four_columns(builder: Any, rows: list[Any]) -> list[Any]:
    """Four entries of eight rows become four columns, by shuffles that stay within 128 bits."""

    def mixed(x: Any, y: Any, places: list[int]) -> Any:
        return builder.shuffle_vector(x, y, _EIGHT_WORDS([*places, *(at + 4 for at in places)]))

    a, b, c, d = (mixed(rows[i], rows[i + 4], [0, 1, 2, 3]) for i in range(4))
    pairs = [(mixed(a, b, at), mixed(c, d, at)) for at in ([0, 8, 1, 9], [2, 10, 3, 11])]
    return [mixed(*pair, at) for pair in pairs for at in ([0, 1, 8, 9], [2, 3, 10, 11])]


def emit_transpose(builder: Any, *arguments: Any) -> None:
    """Turn LANES contiguous float32 rows into a strip, and write each row's sum of squares.

    That sum is zero only for a row of zeros. The strip has a multiple of four steps, so this reads
    up to three numbers past the last row. It prefetches once for every LANES numbers.
    """
    width, stride = arguments[:2]
    source, strip, squares, ahead = (builder.inttoptr(e, cgutils.voidptr_t) for e in arguments[2:])
    cursor = _variable(builder, ahead)
    with cgutils.for_range_slice(builder, I64(0), I64(LANES), I64(_HALF)) as (top, _):
        corner = _at(builder, source, (builder.mul(top, width), 4))
        sums = [_variable(builder, _EIGHT_FLOATS(None)) for _ in range(4)]
        bits = _variable(builder, _EIGHT_WORDS(None))

        def move(start: Any, is_last: bool) -> None:
            _fetch_ahead(builder, cursor, stride, _HALF * 16 // CACHE_LINE)
            places = [_at(builder, corner, (width, 4 * row), (start, 4)) for row in range(_HALF)]
            rows = [_load(builder, place, ir.VectorType(_F32, 4)) for place in places]
            for i, column in enumerate(_four_columns(builder, rows)):
                step = builder.add(start, I64(i))
                if is_last:
                    is_there = builder.icmp_signed("<", step, width)
                    column = builder.select(is_there, column, _EIGHT_FLOATS(None))
                _store(builder, column, _at(builder, strip, (step, STRIP_STEP_BYTES), (top, 4)))
                builder.store(_add_floats(builder, builder.load(sums[i]), column, column), sums[i])
                seen = builder.or_(builder.load(bits), builder.bitcast(column, _EIGHT_WORDS))
                builder.store(seen, bits)

        whole = builder.and_(width, I64(-4))
        with cgutils.for_range_slice(builder, I64(0), whole, I64(4)) as (start, _):
            move(start, False)
        with builder.if_then(builder.icmp_signed("<", whole, width)):
            move(whole, True)
        unsigned = builder.shl(builder.load(bits), _EIGHT_WORDS([1] * _HALF))
        is_zero = builder.icmp_signed("==", unsigned, _EIGHT_WORDS(None))
        total = builder.select(is_zero, _EIGHT_FLOATS(None), _EIGHT_FLOATS([_LEAST_NORMAL] * _HALF))
        for each in sums:
            total = builder.fadd(total, builder.load(each))
        _store(builder, total, _at(builder, squares, (top, 4)))


@intrinsic
def transpose(_: Any, _arguments: Any) -> Any:
    """Takes the tuple (width, stride, source, strip, squares, ahead)."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_transpose(builder, *cgutils.unpack_tuple(builder, arguments[0]))

    return types.void(types.UniTuple(types.int64, 6)), emit
