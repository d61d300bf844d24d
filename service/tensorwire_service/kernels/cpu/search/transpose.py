"""Turns rows, as a table has them, into the strips of a float32 block."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..simd.emitting import CACHE_LINE, I32, I64, call_llvm, load_at, spread, store_at
from ..simd.floats import LANES
from ..simd.intrinsics import intrinsic
from .tiles import DISTANCE, SQUARES, STRIP_STEP_BYTES, add_product, fetch_ahead, moved

_F32 = ir.FloatType()
_LEAST_NORMAL = 2.0**-126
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
        corner = moved(builder, source, (builder.mul(top, width), 4))
        # Each has two sums, so that one addition need not wait for the last.
        squares, distances = (
            [cgutils.alloca_once_value(builder, zeros) for _ in range(2)] for _ in range(2)
        )
        bits = cgutils.alloca_once_value(builder, _EIGHT_WORDS(None))

        def move(start: Any, is_last: bool) -> None:
            fetch_ahead(builder, cursor, stride, _HALF * 16 // CACHE_LINE)
            places = [moved(builder, corner, (width, 4 * row), (start, 4)) for row in range(_HALF)]
            rows = [load_at(builder, place, ir.VectorType(_F32, 4)) for place in places]
            for i, column in enumerate(_four_columns(builder, rows)):
                step = builder.add(start, I64(i))
                if is_last:
                    column = builder.select(builder.icmp_signed("<", step, width), column, zeros)
                middle = load_at(builder, moved(builder, centre, (step, 4)), _F32)
                centred = builder.fsub(column, spread(builder, middle, _EIGHT_FLOATS))
                store_at(
                    builder, centred, moved(builder, strip, (step, STRIP_STEP_BYTES), (top, 4))
                )
                for total, each in ((squares[i % 2], column), (distances[i % 2], centred)):
                    builder.store(add_product(builder, builder.load(total), each, each), total)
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
            store_at(builder, numbers, moved(builder, header, (I64(field), 4), (top, 4)))


@intrinsic
def transpose(_: Any, _arguments: Any) -> Any:
    """Takes the tuple (width, stride, source, centre, strip, header, ahead)."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_transpose(builder, *cgutils.unpack_tuple(builder, arguments[0]))

    return types.void(types.UniTuple(types.int64, 7)), emit
