"""float32 products of a few queries with a table's rows, which are read once, where they lie.

BLAS first copies both operands into its own layout, which here takes as long as multiplying.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core import cgutils

from tensorwire._core.dtypes import FLOAT32, DType, Tensor

from ....resources.context import ExecContext
from ..jit import Items, ItemsOut, kernel
from ..simd.blocks import aligned, load_first, store_first
from ..simd.emitting import CACHE_LINE, I64, address, least, prefetch_at
from ..simd.intrinsics import intrinsic
from ..simd.vectors import Variable, Vector, zeros

# The totals of STRIP_ROWS rows by LANES queries fill twelve vector registers.
STRIP_ROWS = 6
LANES = 32 if llvm.get_host_cpu_features().get("avx512f") else 16
GROUP_BYTES = LANES * FLOAT32.itemsize
# This many rows stay in the cache while every group of queries passes over them.
ROWS_KEPT = 8 * STRIP_ROWS
# Each score is one running total, whose rounding error grows with the depth.
DEEPEST = 4096


class _Strip(NamedTuple):
    rows: int
    # This group has so many queries.
    lanes: int
    depth: int
    # The rows of the result are so many items apart.
    pitch: int


def packed_queries(x: Tensor) -> Tensor:
    """Lays (M, K) out as groups of (K, LANES), and pads the last with zeros."""
    groups, depth = -(-len(x) // LANES), x.shape[1]
    whole = np.zeros((groups * LANES, depth), FLOAT32)
    whole[: len(x)] = x
    packed = aligned(whole.size, FLOAT32)
    packed.reshape(groups, depth, LANES)[...] = whole.reshape(groups, LANES, depth).swapaxes(1, 2)
    return packed


def is_ready(rows: Tensor) -> bool:
    """Whether `multiply_strip` can read them where they lie."""
    return rows.dtype == FLOAT32 and rows.flags.c_contiguous and rows.flags.aligned


def scores(ctx: ExecContext, rows: Tensor, packed: Tensor, queries: int) -> Tensor:
    """Gives rows @ x.T, from `packed_queries(x)`. No size is zero."""
    out = aligned(len(rows) * queries, FLOAT32)
    flat = np.require(rows, None, ["C", "A"]).ravel()
    score_rows(ctx, flat, rows.shape[1], packed, queries, out, 0, len(rows))
    return out.reshape(len(rows), queries)


class StripOperands(NamedTuple):
    """Up to STRIP_ROWS rows and one group of queries, as LLVM pointers and int64."""

    dtype: DType
    table: Any
    rows: Any
    queries: Any
    lanes: Any
    depth: Any
    # What is needed next is prefetched from this pointer on, so many items for each column.
    later: Any
    later_step: Any
    # If the queries are not packed: the items between two rows, and between two entries of a query.
    pitches: tuple[Any, Any] | None = None


def _row_numbers(builder: Any, rows: Any) -> list[Any]:
    """A short strip does its last row several times over."""
    return [least(builder, I64(i), builder.sub(rows, I64(1))) for i in range(STRIP_ROWS)]


def multiply_strip(builder: Any, strip: StripOperands, use: Callable[[list[Vector]], None]) -> None:
    """Emits use(totals), with a vector for each row and a lane for each query."""
    dtype, table, rows, queries, lanes, depth, later, later_step, pitches = strip
    group = GROUP_BYTES // dtype.itemsize
    row_pitch, pitch = pitches or (depth, I64(group))
    lines = [builder.gep(table, [builder.mul(n, row_pitch)]) for n in _row_numbers(builder, rows)]

    def multiply(width: int) -> None:
        zero = zeros(builder, dtype, width)
        totals = [Variable(zero) for _ in lines]
        with cgutils.for_range(builder, depth) as loop:
            ahead = builder.gep(later, [builder.mul(loop.index, later_step)])
            prefetch_at(builder, ahead)
            if pitches and width * dtype.itemsize > CACHE_LINE:
                prefetch_at(builder, builder.gep(ahead, [I64(CACHE_LINE // dtype.itemsize)]))
            at = builder.gep(queries, [builder.mul(loop.index, pitch)])
            count = lanes if pitches else I64(width)
            column = zero.holding(load_first(builder, at, zero.value.type, count))
            for line, total in zip(lines, totals, strict=True):
                entry = zero.filled(builder.load(builder.gep(line, [loop.index])))
                total.set(entry.times_plus(column, total.get()))
        use([total.get() for total in totals])

    with builder.if_else(builder.icmp_signed("<=", lanes, I64(group // 2))) as branches:
        for branch, width in zip(branches, (group // 2, group), strict=True):
            with branch:
                multiply(width)


@intrinsic
def _score_strip(_: Any, table_rows: Any, group: Any, out: Any, strip: Any) -> Any:
    """Multiply the first rows of `table_rows` by one group of queries."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        rows, lanes, depth, pitch = cgutils.unpack_tuple(builder, arguments[3])
        items = builder.mul(rows, depth)
        table = address(context, builder, table_rows, arguments[0], I64(0), items)
        size = builder.mul(depth, I64(LANES))
        queries = address(context, builder, group, arguments[1], I64(0), size)
        later = builder.gep(table, [builder.mul(depth, I64(ROWS_KEPT))])

        def store(totals: list[Vector]) -> None:
            for number, total in zip(_row_numbers(builder, rows), totals, strict=True):
                at = address(context, builder, out, arguments[2], builder.mul(number, pitch), lanes)
                store_first(builder, total.value, at, lanes)

        strip = StripOperands(FLOAT32, table, rows, queries, lanes, depth, later, I64(STRIP_ROWS))
        multiply_strip(builder, strip, store)

    return types.void(table_rows, group, out, strip), emit


@kernel(warm=["float32"])
def score_rows(
    rows: Items, depth: int, packed: Items, queries: int, out: ItemsOut, start: int, stop: int
) -> None:
    for top in range(start, stop, ROWS_KEPT):
        for lane in range(0, queries, LANES):
            for row in range(top, min(top + ROWS_KEPT, stop), STRIP_ROWS):
                rows_here, lanes = min(STRIP_ROWS, stop - row), min(LANES, queries - lane)
                strip = _Strip(rows_here, lanes, depth, pitch=queries)
                target = out[row * queries + lane :]
                _score_strip(rows[row * depth :], packed[lane * depth :], target, strip)
