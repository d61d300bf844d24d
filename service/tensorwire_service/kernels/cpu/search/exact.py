"""The score itself, in the order that docs/search.md lays down: the same bits on any CPU."""

from collections.abc import Callable
from math import inf, isnan, sqrt
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..blocks import load_first
from ..intrinsics import I32, I64, intrinsic
from ..jit import helper
from .addresses import ABSENT, Address, float32_at, float64_at, routine
from .numbers import FLOAT32_KIND, FLOAT64_KIND, convert_losslessly, number_at
from .records import COSINE, SQEUCLIDEAN, Query, Request, Table, request_at

PARTIAL_SUMS = 16
# Squares of float64 numbers outside this range have overflowed, or may have lost digits.
_FEWEST_SQUARES, _MOST_SQUARES = 2.0**-900, 2.0**900
_RESCALING = 2.0**600
# Where NaN is ranked, keys are float32 numbers; this stands for infinity, and infinity for NaN.
BEYOND_FLOAT32 = 2.0**200

_SUMS = ir.VectorType(ir.DoubleType(), PARTIAL_SUMS)


def _summing(term: Callable[[Any, Any, Any, list[str]], Any]) -> Callable[..., float]:
    """Makes `total(row, vector, width)`: the sum of a term for each entry of a float row."""

    @intrinsic
    def total(_: Any, row: Any, _vector: Any, _width: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            entries, vector, width = arguments
            items = ir.VectorType(context.get_data_type(row.dtype), PARTIAL_SUMS)
            # A product of two float32 numbers is exact, so fusing it with a sum changes no bit.
            may_fuse = row.dtype == types.float32 and term is not _squared_difference
            flags = ["contract"] if may_fuse else []
            sums = cgutils.alloca_once(builder, _SUMS)
            builder.store(_SUMS(None), sums)

            def add(start: Any, count: Any) -> None:
                x = load_first(builder, builder.gep(entries, [start]), items, count)
                q = load_first(builder, builder.gep(vector, [start]), _SUMS, I64(PARTIAL_SUMS))
                terms = term(builder, q, builder.fpext(x, _SUMS), flags)
                builder.store(builder.fadd(builder.load(sums), terms, flags=flags), sums)

            whole = builder.and_(width, I64(-PARTIAL_SUMS))
            with cgutils.for_range_slice(builder, I64(0), whole, I64(PARTIAL_SUMS)) as (start, _):
                add(start, I64(PARTIAL_SUMS))
            with builder.if_then(builder.icmp_signed("<", whole, width)):
                add(whole, builder.sub(width, whole))
            return _folded(builder, builder.load(sums))

        return types.float64(row, types.CPointer(types.float64), types.int64), emit

    return total


def _folded(builder: Any, sums: Any) -> Any:
    while half := sums.type.count // 2:
        places = [ir.VectorType(I32, half)(list(range(at, at + half))) for at in (0, half)]
        sums = builder.fadd(*(builder.shuffle_vector(sums, sums, each) for each in places))
    return builder.extract_element(sums, I32(0))


def _squared_difference(builder: Any, q: Any, x: Any, _flags: list[str]) -> Any:
    difference = builder.fsub(q, x)
    return builder.fmul(difference, difference)


products_of = _summing(lambda builder, q, x, flags: builder.fmul(q, x, flags=flags))
_distance = _summing(_squared_difference)
squares_of = _summing(lambda builder, _q, x, flags: builder.fmul(x, x, flags=flags))


@helper
def rescaling(squares: float) -> float:
    """A power of two that brings a float64 vector into range. It does not change a cosine."""
    if squares < _FEWEST_SQUARES:
        return _RESCALING
    return 1 / _RESCALING if squares > _MOST_SQUARES else 1.0


@helper
def _cosine(product: float, norm: float, squares: float) -> float:
    norms = norm * sqrt(squares)
    return 0.0 if norms == 0 else product / norms


@helper
def _float32_score(row: Address, width: int, query: Query, metric: int) -> float:
    x, q = float32_at(row), float64_at(query.vector)
    if metric == SQEUCLIDEAN:
        return _distance(x, q, width)
    product = products_of(x, q, width)
    return _cosine(product, query.norm, squares_of(x, q, width)) if metric == COSINE else product


@helper
def _float64_score(row: Address, width: int, query: Query, metric: int, staging: Address) -> float:
    x, q = float64_at(row), float64_at(query.vector)
    if metric == SQEUCLIDEAN:
        return _distance(x, q, width)
    if metric != COSINE:
        return products_of(x, q, width)
    squares = squares_of(x, q, width)
    factor = rescaling(squares)
    if factor != 1:
        for i in range(width):
            float64_at(staging)[i] = x[i] * factor
        x = float64_at(staging)
        squares = squares_of(x, q, width)
    return _cosine(products_of(x, q, width), query.norm, squares)


@helper
def key_of_nan(request: Request) -> float:
    return request.sign * inf if request.ranks_nan else np.nan


@routine
def exact_key(table: Table, query: Query, row: int, staging: Address) -> float:
    """The row's key; NaN if it does not qualify. `staging` has room for the row as float64."""
    request, width = request_at(query.request, 0), table.width
    entries = table.entries + row * width * table.item_bytes
    if table.kind == FLOAT64_KIND:
        score = _float64_score(entries, width, query, request.metric, staging)
    else:
        if table.kind != FLOAT32_KIND:
            convert_losslessly(entries, table.kind, table.item_bytes, width, staging)
            entries = staging
        score = _float32_score(entries, width, query, request.metric)
    if query.bias != ABSENT:
        score += number_at(query.bias + row * request.bias_row_step, request.bias_kind)
    if table.kind != FLOAT64_KIND:
        score = float(np.float64(np.float32(score)))
    if isnan(score):
        return key_of_nan(request)
    if request.ranks_nan:
        score = min(max(score, -BEYOND_FLOAT32), BEYOND_FLOAT32)
    return request.sign * score
