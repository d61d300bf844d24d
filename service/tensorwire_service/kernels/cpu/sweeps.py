"""Goes down one block of columns, a few rows at a time, with the running results in registers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from .blocks import BLOCK, load_first
from .intrinsics import CACHE_LINE, I64, address, call_llvm, prefetch_at
from .jit import helper

# The running results of this many columns fit the first-level cache.
SWEEP_COLUMNS = 1024
_ROWS_AT_ONCE = 8
_NARROW_AHEAD = 32


class Sweep(NamedTuple):
    """Rows `first` to `end` of one block of columns."""

    first: int
    end: int
    # How many rows ahead to prefetch.
    ahead: int
    # The width of the whole matrix.
    inner: int
    column: int
    # From `column` on. Fewer than BLOCK make a short block.
    columns_left: int


@helper
def rows_at_once(width: int) -> int:
    """Also how far ahead rows are prefetched."""
    return _NARROW_AHEAD if width <= BLOCK else _ROWS_AT_ONCE


def for_rows(
    context: Any,
    builder: Any,
    kinds: Sequence[Any],
    arguments: Sequence[Any],
    running: Sequence[Any],
    body: Callable[..., Sequence[Any]],
) -> None:
    """Emit `results = body(items, at, *results)` for each row; `running` points to the results.

    `arguments` are a flat matrix, a list of its rows (empty for all of them, in order) and a
    `Sweep`.
    """
    matrix, rows = arguments[:2]
    first, end, ahead, inner, column, left = cgutils.unpack_tuple(builder, arguments[2])
    listed = context.make_array(kinds[1])(context, builder, rows)
    data = context.make_array(kinds[0])(context, builder, matrix).data
    vector = ir.VectorType(context.get_data_type(kinds[0].dtype), BLOCK)
    per_line = CACHE_LINE * 8 // kinds[0].dtype.bitwidth
    results = [cgutils.alloca_once_value(builder, builder.load(each, align=1)) for each in running]

    def least(a: Any, b: Any) -> Any:
        return call_llvm(builder, "llvm.smin.i64", I64, a, b)

    def start_of(at: Any) -> Any:
        row = cgutils.alloca_once_value(builder, at)
        with builder.if_then(builder.icmp_signed(">", listed.nitems, I64(0))):
            entry = least(at, builder.sub(listed.nitems, I64(1)))
            builder.store(builder.load(builder.gep(listed.data, [entry])), row)
        return builder.add(builder.mul(builder.load(row), inner), column)

    def sweep(count: Any) -> None:
        with cgutils.for_range(builder, end, first) as loop:
            later = builder.gep(data, [start_of(builder.add(loop.index, ahead))])
            for item in range(0, BLOCK + 1, per_line):
                prefetch_at(
                    builder, builder.gep(later, [least(I64(item), builder.sub(count, I64(1)))])
                )
            line = address(context, builder, kinds[0], matrix, start_of(loop.index), count)
            items = load_first(builder, line, vector, count)
            updated = body(items, loop.index, *map(builder.load, results))
            for value, result in zip(updated, results, strict=True):
                builder.store(value, result)

    with builder.if_else(builder.icmp_signed(">=", left, I64(BLOCK))) as (whole, part):
        with whole:
            sweep(I64(BLOCK))
        with part:
            sweep(left)
    for result, pointer in zip(results, running, strict=True):
        builder.store(builder.load(result), pointer, align=1)
