"""Raises each query's threshold from its listed rows, and ranks those that are left."""

from math import isinf
from typing import Any

import numpy as np

from ..addresses import atomic_add, float32_at, float64_at, int8_at, int32_at, int64_at
from ..counts import is_among, quotient
from ..encoding import FLOAT64_CODE
from ..order import beats
from ..runtime import THREADS, cuda, device_function, kernel, sized
from .conversion import bits_at
from .records import (
    CHOSEN,
    FOUND,
    INFINITY,
    NAN,
    NULL,
    TALLY_BYTES,
    Record,
    pass_at,
    query_at,
    tally_at,
)

# A query has up to twice as many buckets as results, in shared memory.
MOST_RESULTS = sized(4096, 128)
# This is minus infinity, as `_rising` gives it.
_EMPTY = ~int(INFINITY.view(np.int32))
# It is 2^64 over the golden ratio, which spreads neighbouring ids most evenly.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_INT32 = np.dtype(np.int32)


@device_function
def _rising(bits: Any) -> Any:
    """Turns a float32's bits into an integer that rises with it, and back."""
    return np.int32(np.int64(bits) ^ (np.int64(bits) >> 31 & 0x7FFFFFFF))


@device_function
def _has_group(query: Record, row: int) -> Any:
    if query.group == NULL:
        return False
    return query.group_nulls == NULL or int8_at(query.group_nulls)[row] == 0


@device_function
def _group_of(query: Record, row: int) -> Any:
    return bits_at(query.group + row * query.group_step, query.group_dtype)


@device_function
def _bucket(query: Record, place: int, row: int, buckets: int) -> Any:
    """A group's rows go to at most `per_group` buckets, so one row of each is within the caps."""
    if not _has_group(query, row):
        return place & (buckets - 1)
    scattered = np.int64(np.uint64(_group_of(query, row)) * _SCATTER >> np.uint64(32))
    return (scattered * buckets >> 32) + place % query.per_group & (buckets - 1)


@device_function
def _is_reached(bests: Any, start: int, stop: int, step: int, value: Any, needed: int) -> Any:
    reaching = 0
    for at in range(start, stop, step):
        reaching += 1 if bests[at] >= value else 0
    return reaching >= needed


@kernel(shared_items=MOST_RESULTS + 1)
def narrow(record: int, chooses: int) -> None:
    """A block for each query. It chooses the rows that are left, or else empties the list.

    Each bucket keeps the best lower bound of its rows, so a value that k buckets reach is a
    threshold. Each thread finds what some of its own buckets reach, and enough threads reach that.
    """
    bests, own = cuda.shared.array(0, _INT32), cuda.threadIdx.x
    scan, number = pass_at(record, 0), cuda.blockIdx.x
    query, tally = query_at(scan.queries, number), tally_at(scan.tallies, number)
    lows, highs, listed = float64_at(scan.lows), float32_at(scan.highs), int32_at(scan.listed)
    first, end, k = query.first, query.first + min(tally.listed, query.room), query.k
    buckets, threshold = THREADS, query.proved
    while buckets < 2 * k:
        buckets *= 2
    for at in range(own, buckets + 1, THREADS):
        bests[at] = _EMPTY
    cuda.syncthreads()
    for place in range(first + own, end, THREADS):
        if highs[place] >= threshold:
            low, row = np.float32(lows[place]), listed[place]
            if is_among(int64_at(query.excluded), 0, query.excluded_count, row):
                highs[place] = NAN
            elif low > threshold:
                bucket = _bucket(query, place, row, buckets)
                cuda.atomic.max(bests, bucket, _rising(np.float32(low).view(np.int32)))
    cuda.syncthreads()
    each, best = quotient(4 * k + 3 * THREADS - 1, 3 * THREADS), _EMPTY
    for at in range(own, buckets, THREADS):
        if bests[at] > best and _is_reached(bests, own, buckets, THREADS, bests[at], each):
            best = bests[at]
    bests[own] = best
    if own == 0:
        tally.candidates, tally.chosen, tally.found = tally.chosen, 0, 0
        if not chooses:
            tally.listed = 0
    cuda.syncthreads()
    if best > _EMPTY and _is_reached(bests, 0, THREADS, 1, best, quotient(k + each - 1, each)):
        cuda.atomic.max(bests, buckets, np.int32(best))
    cuda.syncthreads()
    if bests[buckets] > _EMPTY:
        threshold = np.int32(_rising(bests[buckets])).view(np.float32)
    if own == 0:
        query.proved = query.threshold = threshold
    for place in range(first + own, end if chooses else first, THREADS):
        if highs[place] >= threshold:
            at = atomic_add(scan.tallies + number * TALLY_BYTES + CHOSEN, 1)
            int32_at(scan.chosen)[first + at] = place


@device_function
def own_choices(scan: Record, blocks_each: int) -> Any:
    """Gives a thread's query, and its range of `chosen`. That is empty if the list overflowed."""
    number = quotient(cuda.blockIdx.x, blocks_each)
    query, tally = query_at(scan.queries, number), tally_at(scan.tallies, number)
    own = (cuda.blockIdx.x - number * blocks_each) * THREADS + cuda.threadIdx.x
    count = tally.chosen if tally.listed <= query.room else 0
    return number, query.first + own, query.first + count, blocks_each * THREADS


@device_function
def _rank(scan: Record, query: Record, end: int, place: int, in_group: bool, most: int) -> Any:
    """Counts up to `most` rows that beat a chosen one: in its own group, or within the caps."""
    keys, listed, rank = float64_at(scan.lows), int32_at(scan.listed), 0
    key, row = keys[place], listed[place]
    for at in range(query.first, end):
        other = int32_at(scan.chosen)[at]
        if beats(keys[other], listed[other], key, row):
            if not in_group:
                rank += 1 if float32_at(scan.highs)[other] >= -INFINITY else 0
            elif _has_group(query, listed[other]):
                rank += 1 if _group_of(query, listed[other]) == _group_of(query, row) else 0
            if rank == most:
                break
    return rank


@kernel()
def cap_groups(record: int, blocks_each: int) -> None:
    scan = pass_at(record, 0)
    number, start, end, step = own_choices(scan, blocks_each)
    query = query_at(scan.queries, number)
    for at in range(start, end, step):
        place, most = int32_at(scan.chosen)[at], query.per_group
        has_group = _has_group(query, int32_at(scan.listed)[place])
        if has_group and _rank(scan, query, end, place, True, most) == most:
            float32_at(scan.highs)[place] = NAN


@kernel()
def rank(record: int, blocks_each: int) -> None:
    scan = pass_at(record, 0)
    number, start, end, step = own_choices(scan, blocks_each)
    query = query_at(scan.queries, number)
    for at in range(start, end, step):
        place = int32_at(scan.chosen)[at]
        if not float32_at(scan.highs)[place] >= -INFINITY:
            continue
        better, key = _rank(scan, query, end, place, False, query.k), float64_at(scan.lows)[place]
        if better < query.k:
            atomic_add(scan.tallies + number * TALLY_BYTES + FOUND, 1)
            int64_at(scan.positions)[query.slot + better] = int32_at(scan.listed)[place]
            score = np.nan if query.ranks_nan and isinf(key) else query.sign * key
            if scan.dtype == FLOAT64_CODE:
                float64_at(scan.scores)[query.slot + better] = score
            else:
                float32_at(scan.scores)[query.slot + better] = score
