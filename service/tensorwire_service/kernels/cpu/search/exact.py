"""The score itself, in the order that docs/internals.md gives: the same bits on any CPU."""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..jit import always_inline, inline, noinline
from ..simd.addresses import NULL, Address, float32_at, float64_at, int64_at
from ..simd.blocks import BLOCK, load_first
from ..simd.emitting import CACHE_LINE, I32, I64, prefetch_at
from ..simd.intrinsics import (
    int64_intrinsic,
    intrinsic,
    keep_small,
    trailing_zeros,
    without_lowest_bit,
)
from .conversion import FLOAT32_CODE, FLOAT64_CODE, convert_losslessly, number_at
from .records import COSINE, SQEUCLIDEAN, Params, Query, Table, params_at

PARTIAL_SUMS = 16
# Squares of float64 numbers outside this range have overflowed, or may have lost digits.
FEWEST_SQUARES, MOST_SQUARES = 2.0**-900, 2.0**900
RESCALING = 2.0**600
# Where NaN is ranked, keys are float32 numbers; this stands for infinity, and infinity for NaN.
BEYOND_FLOAT32 = 2.0**200
# About so many bytes of rows are on their way from memory at once.
_PREFETCHED_BYTES = 4096

_SUMS = ir.VectorType(ir.DoubleType(), PARTIAL_SUMS)


def _summing(term: Callable[[Any, Any, Any, list[str]], Any]) -> Callable[..., Any]:
    """Makes `totals(rows, vector, width)`: for each of a tuple of rows, the sum of its terms."""

    @intrinsic
    def totals(_: Any, rows: Any, _vector: Any, _width: Any) -> Any:
        item, result = rows.dtype.dtype, types.UniTuple(types.float64, len(rows))

        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            firsts = cgutils.unpack_tuple(builder, arguments[0])
            vector, width = arguments[1:]
            items = ir.VectorType(context.get_data_type(item), PARTIAL_SUMS)
            # A product of two float32 numbers is exact, so fusing it with a sum changes no bit.
            may_fuse = item == types.float32 and term is not _squared_difference
            flags = ["contract"] if may_fuse else []
            sums = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in firsts]

            def add(start: Any, count: Any) -> None:
                q = load_first(builder, builder.gep(vector, [start]), _SUMS, I64(PARTIAL_SUMS))
                for first, total in zip(firsts, sums, strict=True):
                    x = load_first(builder, builder.gep(first, [start]), items, count)
                    terms = term(builder, q, builder.fpext(x, _SUMS), flags)
                    builder.store(builder.fadd(builder.load(total), terms, flags=flags), total)

            whole = builder.and_(width, I64(-PARTIAL_SUMS))
            with cgutils.for_range_slice(builder, I64(0), whole, I64(PARTIAL_SUMS)) as (start, _):
                add(start, I64(PARTIAL_SUMS))
            with builder.if_then(builder.icmp_signed("<", whole, width)):
                add(whole, builder.sub(width, whole))
            folded = [_folded(builder, builder.load(total)) for total in sums]
            return context.make_tuple(builder, result, folded)

        return result(rows, types.CPointer(types.float64), types.int64), emit

    return totals


def _folded(builder: Any, sums: Any) -> Any:
    while half := sums.type.count // 2:
        places = [ir.VectorType(I32, half)(list(range(at, at + half))) for at in (0, half)]
        sums = builder.fadd(*(builder.shuffle_vector(sums, sums, each) for each in places))
    return builder.extract_element(sums, I32(0))


def _squared_difference(builder: Any, q: Any, x: Any, _flags: list[str]) -> Any:
    difference = builder.fsub(q, x)
    return builder.fmul(difference, difference)


products_of = _summing(lambda builder, q, x, flags: builder.fmul(q, x, flags=flags))
_distances = _summing(_squared_difference)
squares_of = _summing(lambda builder, _q, x, flags: builder.fmul(x, x, flags=flags))


@inline
def rescaling(squares: float) -> float:
    """A power of two that brings a float64 vector into range. It does not change a cosine."""
    if squares < FEWEST_SQUARES:
        return RESCALING
    return 1 / RESCALING if squares > MOST_SQUARES else 1.0


@inline
def cosine_of(product: float, norm: float, squares: float) -> float:
    """Rounding can take the quotient just past 1, where `arccos` has no value. NaN is kept."""
    norms = norm * sqrt(squares)
    cosine = 0.0 if norms == 0 else product / norms
    return 1.0 if cosine > 1 else -1.0 if cosine < -1 else cosine


@always_inline
def _float32_scores(
    row: Address, other: Address, width: int, query: Query, metric: int
) -> tuple[float, float]:
    """Two rows take hardly longer than one, whose additions have to wait for each other."""
    rows, q = (float32_at(row), float32_at(other)), float64_at(query.vector)
    if metric == SQEUCLIDEAN:
        first, second = _distances(rows, q, width)
        return first, second
    first, second = products_of(rows, q, width)
    if metric == COSINE:
        squares = squares_of(rows, q, width)
        return cosine_of(first, query.norm, squares[0]), cosine_of(second, query.norm, squares[1])
    return first, second


@always_inline
def _float64_score(row: Address, width: int, query: Query, metric: int, staging: Address) -> float:
    x, q, squares = float64_at(row), float64_at(query.vector), 0.0
    if metric == SQEUCLIDEAN:
        return float(_distances((x,), q, width)[0])
    if metric == COSINE:
        squares = squares_of((x,), q, width)[0]
        factor = rescaling(squares)
        if factor != 1:
            for i in range(width):
                float64_at(staging)[i] = x[i] * factor
            x = float64_at(staging)
            squares = squares_of((x,), q, width)[0]
    product: float = products_of((x,), q, width)[0]
    return cosine_of(product, query.norm, squares) if metric == COSINE else product


@inline
def key_of_nan(params: Params) -> float:
    return params.sign * inf if params.ranks_nan else np.nan


@noinline
def _round_to_keys(params: Params, is_float32: bool, count: int, scores: Address) -> None:
    """This stands apart so that LLVM vectorises it."""
    keys, sign, floor, nan_key = float64_at(scores), params.sign, params.floor, key_of_nan(params)
    greatest = BEYOND_FLOAT32 if params.ranks_nan else inf
    for at in range(count):
        key = sign * (np.float64(np.float32(keys[at])) if is_float32 else keys[at])
        key = greatest if key > greatest else -greatest if key < -greatest else key
        keys[at] = key if key >= floor else nan_key


@noinline
def to_keys(table: Table, query: Query, rows: Address, count: int, scores: Address) -> None:
    """Turn these rows' similarities or distances into their keys, in place."""
    keep_small()
    params, keys, listed = params_at(query.params, 0), float64_at(scores), int64_at(rows)
    for at in range(0 if query.weight == NULL else count):
        weight = query.weight + listed[at] * params.weight_row_step
        keys[at] *= number_at(weight, params.weight_dtype_code)
    for at in range(0 if query.bias == NULL else count):
        bias = query.bias + listed[at] * params.bias_row_step
        keys[at] += number_at(bias, params.bias_dtype_code)
    _round_to_keys(params, table.dtype_code != FLOAT64_CODE, count, scores)


@int64_intrinsic
def _fetch(builder: Any, address: Any) -> None:
    """Rows are read about a tenth faster if they are prefetched into the first-level cache."""
    prefetch_at(builder, builder.inttoptr(address, cgutils.voidptr_t), level=1)


@noinline
def score_rows(
    table: Table,
    query: Query,
    rows: Address,
    count: int,
    fetched: int,
    out: Address,
    staging: Address,
) -> None:
    """Write the key of each of these int64 rows, as float64. It is NaN if the row does not qualify.

    The rows from number `fetched` on are prefetched. `staging` has room for a row as float64.
    """
    keep_small()
    metric, width = params_at(query.params, 0).metric, table.width
    listed, keys, row_bytes = int64_at(rows), float64_at(out), width * table.item_bytes
    ahead = 2 + _PREFETCHED_BYTES // (row_bytes + CACHE_LINE)
    step = 1 if table.dtype_code == FLOAT64_CODE else 2
    for at in range(0, count, step):
        while fetched < min(at + step + ahead, count):
            start = table.entries + listed[fetched] * row_bytes
            for line in range(
                start & -CACHE_LINE, start + min(row_bytes, _PREFETCHED_BYTES), CACHE_LINE
            ):
                _fetch(line)
            fetched += 1
        last = min(at + step, count) - 1
        row, other = (
            table.entries + listed[at] * row_bytes,
            table.entries + listed[last] * row_bytes,
        )
        if table.dtype_code == FLOAT64_CODE:
            keys[at] = _float64_score(row, width, query, metric, staging)
            continue
        if table.dtype_code != FLOAT32_CODE:
            for i in range(2):
                target = staging + 4 * i * (width + BLOCK)
                convert_losslessly(
                    other if i else row, table.dtype_code, table.item_bytes, width, target
                )
            row, other = staging, staging + 4 * (width + BLOCK)
        keys[at], keys[last] = _float32_scores(row, other, width, query, metric)
    to_keys(table, query, rows, count, out)


@inline
def list_rows(mask: int, first: int, rows: Address, count: int) -> int:
    """Add the row of each bit of a block's mask to a list of this length. Gives the new length."""
    while mask:
        int64_at(rows)[count] = first + trailing_zeros(mask)
        mask, count = without_lowest_bit(mask), count + 1
    return count


@noinline
def load_query(table: Table, query: Query, vector: Address) -> None:
    """Fill in all that `score_rows` needs of a query, and write its entries at `vector`."""
    keep_small()
    params, number, width = params_at(query.params, 0), query.number, table.width
    query.k = int64_at(params.slots)[number + 1] - int64_at(params.slots)[number]
    query.weight = params.weight + number * params.weight_query_step
    query.where = params.where + number * params.where_query_step
    query.bias = params.bias + number * params.bias_query_step
    query.vector, entries = vector, float64_at(vector)
    for i in range(width):
        if table.dtype_code == FLOAT64_CODE:
            entries[i] = float64_at(params.queries)[number * width + i]
        else:
            entries[i] = float32_at(params.queries)[number * width + i]
    for i in range(width, width + -width % PARTIAL_SUMS):
        entries[i] = 0.0
    if params.metric == COSINE:
        factor = rescaling(squares_of((entries,), entries, width)[0])
        for i in range(width):
            entries[i] *= factor
    query.norm = sqrt(squares_of((entries,), entries, width)[0])
