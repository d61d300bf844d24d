"""Fills in a query's record, tells which rows its filters leave, and writes its results."""

from math import isinf, sqrt
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..jit import inline
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE, I64
from ..simd.intrinsics import intrinsic
from .addresses import ABSENT, Address, float32_at, float64_at, int8_at, int64_at, prefetch
from .compiling import keep_small, routine
from .conversion import FLOAT64_CODE
from .exact import PARTIAL_SUMS, rescaling, squares_of
from .records import COSINE, Params, Query, Table, params_at


@routine
def load_query(table: Table, query: Query, vector: Address) -> None:
    """All that `score_rows` needs. It writes the query at `vector`."""
    keep_small()
    params, number, width = params_at(query.params, 0), query.number, table.width
    query.k = int64_at(params.slots)[number + 1] - int64_at(params.slots)[number]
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


@inline
def write_result(table: Table, params: Params, slot: int, key: float, row: int) -> None:
    score = np.nan if params.ranks_nan and isinf(key) else params.sign * key
    int64_at(params.positions)[slot] = row
    if table.dtype_code == FLOAT64_CODE:
        float64_at(params.scores)[slot] = score
    else:
        float32_at(params.scores)[slot] = score


@intrinsic
def _true_flags(_: Any, _address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), BLOCK)
        flags = builder.load(builder.inttoptr(arguments[0], vector.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_signed("!=", flags, vector(None)), I64)

    return types.int64(types.int64), emit


@inline
def where_mask(query: Query, first: int, rows: int) -> int:
    """A mask of those of up to BLOCK rows that `where` leaves."""
    if query.where == ABSENT:
        return -1 if rows == BLOCK else (1 << rows) - 1
    step = params_at(query.params, 0).where_row_step
    if step == 1 and rows == BLOCK:
        return int(_true_flags(query.where + first))
    mask = 0
    for row in range(rows):
        mask |= int(int8_at(query.where)[(first + row) * step] != 0) << row
    return mask


@inline
def prefetch_filters(query: Query, first: int) -> None:
    """With a row of them for each query, there are more streams than the hardware follows."""
    params = params_at(query.params, 0)
    if query.where != ABSENT:
        prefetch(query.where + first * params.where_row_step)
        prefetch(query.where + (first + BLOCK - 1) * params.where_row_step)
    if query.bias != ABSENT:
        for byte in range(0, BLOCK * params.bias_item_bytes + 1, CACHE_LINE):
            prefetch(query.bias + first * params.bias_row_step + byte)
