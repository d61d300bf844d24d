"""The rows that may still be among a query's best, kept by their bounds and scored last.

The first k entries are a heap of the rows with the best lower bounds. Its root, the worst of them,
is the bar: k rows surely do as well. After the heap come the doubtful rows, whose upper bounds beat
the bar. Most of those have fallen behind it by the end, and so are never read from the table.
"""

from math import inf, isinf, isnan

import numpy as np

from ..jit import inline, noinline
from ..simd.addresses import Address, float32_at, float64_at, int64_at, prefetch, record_dtype
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from ..simd.intrinsics import keep_small
from .conversion import FLOAT64_CODE
from .exact import score_rows
from .filters import is_excluded
from .records import Candidate, Params, Query, Table, Thread, candidate_at

CANDIDATE_BYTES = record_dtype(Candidate).itemsize
# The row of an entry that is still empty, which any real one beats.
NO_ROW = 2**63 - 1
# The upper bound of a row that has been scored. Pushed out of the heap, it is then not doubtful.
EXACT = -inf
_MOST_PREFETCHED = 2048


@inline
def heap_of(thread: Thread, query: Query) -> Address:
    return thread.heaps + query.heap_start * CANDIDATE_BYTES


@inline
def beats(key: float, row: int, candidate: Candidate) -> bool:
    return (key > candidate.low) | ((key == candidate.low) & (row < candidate.row))


@inline
def _write(candidate: Candidate, low: float, high: float, row: int) -> None:
    candidate.low, candidate.high, candidate.row = low, high, row


@noinline
def sift_down(heap: Address, size: int, at: int, low: float, high: float, row: int) -> None:
    """Put a row in place of entry `at`, and move it down to where it belongs."""
    keep_small()
    child = 2 * at + 1
    while child < size:
        left, right = candidate_at(heap, child), candidate_at(heap, min(child + 1, size - 1))
        child += beats(left.low, left.row, right)
        worse = candidate_at(heap, child)
        if not beats(low, row, worse):
            break
        _write(candidate_at(heap, at), worse.low, worse.high, worse.row)
        at, child = child, 2 * child + 1
    _write(candidate_at(heap, at), low, high, row)


@inline
def clear(heap: Address, k: int) -> None:
    for at in range(k):
        _write(candidate_at(heap, at), -inf, EXACT, NO_ROW)


@inline
def _prune(heap: Address, k: int, pending: int) -> int:
    """Drop the doubtful rows that the bar has passed; gives how many are left."""
    left = 0
    for at in range(k, k + pending):
        candidate = candidate_at(heap, at)
        _write(candidate_at(heap, k + left), candidate.low, candidate.high, candidate.row)
        left += beats(candidate.high, candidate.row, candidate_at(heap, 0))
    return left


@noinline
def rerank(table: Table, query: Query, thread: Thread, heap: Address, pending: int) -> None:
    """Score what is unsettled. The heap then has the best k so far, and no row is doubtful."""
    keep_small()
    k, row_bytes = query.k, table.width * table.item_bytes
    # The heap first and from its leaves, so that it is in order again before the doubtful rows.
    for number in range(k + pending):
        at = k - 1 - number if number < k else number
        candidate = candidate_at(heap, at)
        if number + 1 < k + pending:
            following = candidate_at(heap, k - 2 - number if number + 1 < k else number + 1)
            if following.high != EXACT:
                for byte in range(0, min(row_bytes, _MOST_PREFETCHED), CACHE_LINE):
                    prefetch(table.entries + following.row * row_bytes + byte)
        key, row = candidate.low, candidate.row
        if at >= k and not beats(candidate.high, row, candidate_at(heap, 0)):
            continue
        if candidate.high != EXACT:
            if at >= k and is_excluded(query, row):
                continue
            only = int(np.int64(1))  # For a literal, Numba would compile it all again.
            score_rows(table, query, row, only, thread.keys + 8 * BLOCK, thread.staging)
            key = float64_at(thread.keys)[BLOCK]
            thread.rows_scored += 1
        if at < k or (not isnan(key) and beats(key, row, candidate_at(heap, 0))):
            sift_down(heap, k, at if at < k else 0, key, EXACT, row)


@inline
def add_candidate(
    table: Table,
    query: Query,
    thread: Thread,
    heap: Address,
    pending: int,
    low: float,
    high: float,
    row: int,
) -> int:
    """Gives the new number of doubtful rows. A row that may not even qualify has a `low` of NaN."""
    root, k = candidate_at(heap, 0), query.k
    if beats(low, row, root):
        pushed_out = root.low, root.high, root.row
        sift_down(heap, k, 0, low, high, row)
        low, high, row = pushed_out
    _write(candidate_at(heap, k + pending), low, high, row)
    pending += beats(high, row, root)
    if pending == query.room:
        pending = _prune(heap, k, pending)
        if 2 * pending > query.room:
            rerank(table, query, thread, heap, pending)
            return 0
    return pending


@inline
def write_result(table: Table, params: Params, slot: int, key: float, row: int) -> None:
    score = np.nan if params.ranks_nan and isinf(key) else params.sign * key
    int64_at(params.positions)[slot] = row
    if table.dtype_code == FLOAT64_CODE:
        float64_at(params.scores)[slot] = score
    else:
        float32_at(params.scores)[slot] = score
