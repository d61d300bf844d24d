"""The score itself: the operations of cpu/search/exact.py in their order, and so the same bits."""

from math import isinf, sqrt
from typing import Any

import numpy as np

from ...cpu.search.exact import (
    BEYOND_FLOAT32,
    FEWEST_SQUARES,
    MOST_SQUARES,
    PARTIAL_SUMS,
    RESCALING,
)
from ...cpu.search.records import COSINE, SQEUCLIDEAN
from ..addresses import float32_at, float64_at, int32_at, int64_at, load_four
from ..encoding import FLOAT64_CODE, SIZE
from ..runtime import cuda, device_function, kernel
from .conversion import as_number, bits_at
from .ptx import rounded_product
from .records import NULL, Record, pass_at, query_at
from .selection import own_choices

_BOTH_SUMS = 2 * PARTIAL_SUMS


@device_function
def _totals(scan: Record, metric: int, vector: int, row: int, factor: float) -> Any:
    """Gives the sum of the metric's terms, and for a cosine that of the row's squares."""
    sums, size = cuda.local.array(_BOTH_SUMS, np.float64), scan.dtype & SIZE
    width, dtype, last = scan.width, scan.dtype, row + (scan.width - 1) * size
    sums[:] = 0.0
    for first in range(0, width, 4):
        a = row + first * size
        items = load_four(
            size, a, min(a + size, last), min(a + 2 * size, last), min(a + 3 * size, last)
        )
        for i in range(min(4, width - first)):
            x = rounded_product(as_number(items[i], dtype), factor)
            q, at = float64_at(vector)[first + i], (first + i) % PARTIAL_SUMS
            if metric == SQEUCLIDEAN:
                q = x = q - x
            sums[at] += rounded_product(q, x)
            if metric == COSINE:
                sums[PARTIAL_SUMS + at] += rounded_product(x, x)
    half = PARTIAL_SUMS // 2
    while half:
        for at in range(half):
            sums[at] += sums[at + half]
            sums[PARTIAL_SUMS + at] += sums[PARTIAL_SUMS + at + half]
        half //= 2
    return sums[0], sums[PARTIAL_SUMS]


@device_function
def _similarity(scan: Record, query: Record, vector: int, row: int) -> Any:
    total, squares = _totals(scan, query.metric, vector, row, 1.0)
    if query.metric != COSINE:
        return total
    if scan.dtype == FLOAT64_CODE and (squares < FEWEST_SQUARES or squares > MOST_SQUARES):
        factor = RESCALING if squares < FEWEST_SQUARES else 1 / RESCALING
        total, squares = _totals(scan, query.metric, vector, row, factor)
    norms = rounded_product(query.norm, sqrt(squares))
    cosine = 0.0 if norms == 0 else total / norms
    return 1.0 if cosine > 1 else -1.0 if cosine < -1 else cosine


@device_function
def _key(scan: Record, query: Record, score: float, row: int) -> Any:
    """It is NaN if the row does not qualify."""
    if query.weight != NULL:
        bits = bits_at(query.weight + row * query.weight_step, query.weight_dtype)
        score = rounded_product(score, as_number(bits, query.weight_dtype))
    if query.bias != NULL:
        bits = bits_at(query.bias + row * query.bias_step, query.bias_dtype)
        score += as_number(bits, query.bias_dtype)
    if scan.dtype != FLOAT64_CODE:
        score = np.float64(np.float32(score))
    if query.ranks_nan and isinf(score):
        score = BEYOND_FLOAT32 if score > 0 else -BEYOND_FLOAT32
    if query.sign * score >= query.floor:
        return query.sign * score
    return query.sign * np.inf if query.ranks_nan else np.nan


@kernel()
def score(record: int, blocks_each: int, entries: int, starts: int) -> None:
    """A thread scores a row. With `starts`, `entries` has only each query's chosen rows."""
    scan = pass_at(record, 0)
    number, start, end, step = own_choices(scan, blocks_each)
    query, vector = query_at(scan.queries, number), scan.vectors + 8 * number * scan.width
    for at in range(start, end, step):
        place = int32_at(scan.chosen)[at]
        row = int32_at(scan.listed)[place]
        position = row if starts == NULL else int64_at(starts)[number] + at - query.first
        address = entries + position * scan.width * (scan.dtype & SIZE)
        key = _key(scan, query, _similarity(scan, query, vector, address), row)
        # Rounding keeps order, so a threshold from rounded keys drops none of the best rows.
        float64_at(scan.lows)[place], float32_at(scan.highs)[place] = key, key
