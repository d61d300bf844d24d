"""Collects a query's top k on one thread: `begin`, `add_candidate` for each row, and `end`.

Candidates are kept by their bounds, and scored last. The first k are a heap of the rows with the
best lower bounds. Its root, the worst of them, is the threshold, which k rows surely reach. After
the heap come the pending rows, whose upper bounds beat the threshold. It passes most of those by
the end of the scan, and so they are never read from the table.
"""

from math import inf, isinf, isnan

import numpy as np

from ....resources.tuning import TUNING
from ..jit import always_inline, inline, noinline
from ..simd.addresses import Address, float32_at, float64_at, int64_at, prefetch, record_dtype
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from ..simd.intrinsics import keep_small
from . import records
from .conversion import FLOAT64_CODE
from .exact import score_rows
from .filters import is_excluded
from .records import Candidate, Query, Scan, Table, Thread, candidate_at, query_at, thread_at

CANDIDATE_BYTES = record_dtype(Candidate).itemsize
# An empty place in a heap has this row, which any real row beats.
NO_ROW = 2**63 - 1
# A row that has been scored has this upper bound, so it is dropped when it leaves the heap.
EXACT = -inf
# Beside its heap, a query has room for this many pending rows a result, and some spare.
_PENDING_A_RESULT = 2
_MOST_PREFETCHED = 2048


def candidates_for(k: int) -> int:
    """The room that one query needs on each thread."""
    return (1 + _PENDING_A_RESULT) * k + TUNING.spare_candidates


@always_inline
def begin(scan: Scan, place: int, start: int, spare: int) -> int:
    """Empty a query's heaps, which start at this candidate. Gives the room that they take."""
    query = query_at(scan.queries, place)
    query.heap_start, query.room = start, _PENDING_A_RESULT * query.k + spare
    query.threshold = -inf
    for number in range(scan.thread_count):
        thread = thread_at(scan.threads, number)
        for at in range(query.k):
            _write(candidate_at(heap_of(thread, query), at), -inf, EXACT, NO_ROW)
        int64_at(thread.pending_counts)[place] = 0
    return query.k + query.room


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
def _sift_down(heap: Address, size: int, at: int, low: float, high: float, row: int) -> None:
    """Put a row in place of candidate `at`, and move it down to where it belongs."""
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
def _prune(heap: Address, k: int, pending: int) -> int:
    """Drop the pending rows that the threshold has passed. Gives how many are left."""
    left = 0
    for at in range(k, k + pending):
        candidate = candidate_at(heap, at)
        _write(candidate_at(heap, k + left), candidate.low, candidate.high, candidate.row)
        left += beats(candidate.high, candidate.row, candidate_at(heap, 0))
    return left


@noinline
def _rerank(table: Table, query: Query, thread: Thread, heap: Address, pending: int) -> None:
    """Score the candidates exactly. The heap then has the best k so far, and none is pending."""
    keep_small()
    k, row_bytes = query.k, table.width * table.item_bytes
    # The heap is scored first, from its leaves, so that it is in order for the pending rows.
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
            _sift_down(heap, k, at if at < k else 0, key, EXACT, row)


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
    """Gives the new number of pending rows. A row that may not qualify has a `low` of NaN."""
    root, k = candidate_at(heap, 0), query.k
    if beats(low, row, root):
        pushed_out = root.low, root.high, root.row
        _sift_down(heap, k, 0, low, high, row)
        low, high, row = pushed_out
    _write(candidate_at(heap, k + pending), low, high, row)
    pending += beats(high, row, root)
    if pending == query.room:
        pending = _prune(heap, k, pending)
        if 2 * pending > query.room:
            _rerank(table, query, thread, heap, pending)
            return 0
    return pending


@always_inline
def end(scan: Scan, place: int, thread: Thread) -> None:
    """Merge a query's heaps into the first thread's, rerank, and write the results in order."""
    table, query = records.table_at(scan.table, 0), query_at(scan.queries, place)
    params, first = records.params_at(query.params, 0), thread_at(scan.threads, 0)
    heap, k, pending = heap_of(first, query), query.k, int64_at(first.pending_counts)[place]
    for number in range(1, scan.thread_count):
        other = thread_at(scan.threads, number)
        for at in range(k + int64_at(other.pending_counts)[place]):
            each = candidate_at(heap_of(other, query), at)
            # A pending row may yet turn out to be excluded, so it has no lower bound.
            low = each.low if at < k else np.nan
            pending = add_candidate(table, query, thread, heap, pending, low, each.high, each.row)
    _rerank(table, query, thread, heap, pending)
    slot, found = int64_at(params.slots)[query.number], 0
    for size in range(k - 1, -1, -1):
        worst, last = candidate_at(heap, 0), candidate_at(heap, size)
        write_result(table, params, slot + size, worst.low, worst.row)
        found += worst.row != NO_ROW
        _sift_down(heap, size, 0, last.low, EXACT, last.row)
    int64_at(params.counts)[query.number] = found


@inline
def write_result(table: Table, params: records.Params, slot: int, key: float, row: int) -> None:
    score = np.nan if params.ranks_nan and isinf(key) else params.sign * key
    int64_at(params.positions)[slot] = row
    if table.dtype_code == FLOAT64_CODE:
        float64_at(params.scores)[slot] = score
    else:
        float32_at(params.scores)[slot] = score
