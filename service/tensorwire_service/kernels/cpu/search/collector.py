"""Collects a query's rows on one thread: `begin`, `offer` for each row, and `end`.

Candidates are kept by their bounds, and scored last. The first k are a heap of the rows with the
best lower bounds. Its root, the worst of them, is the threshold, which k rows surely reach. After
the heap come the pending rows, whose upper bounds beat the threshold. It passes most of those by
the end of the scan, and so they are never read from the table. Top k's heaps cannot serve here,
since each of their entries has one known key.

With groups, a new row may displace any row of the heap. So all rows are first pending, and the heap
and the groups' tallies are made anew when the room runs out. A range search only lists its rows.
"""

from math import inf, isinf, isnan

import numpy as np

from ....resources.tuning import TUNING
from ..jit import always_inline, inline, noinline
from ..simd.addresses import (
    NULL,
    Address,
    atomic_add,
    float32_at,
    float64_at,
    int64_at,
    prefetch,
    record_dtype,
)
from ..simd.emitting import CACHE_LINE
from ..simd.intrinsics import keep_small
from . import groups, records
from .conversion import FLOAT64_CODE
from .exact import score_rows
from .filters import is_excluded
from .records import (
    NO_ROW,
    Candidate,
    Query,
    Scan,
    Table,
    Thread,
    candidate_at,
    params_at,
    progress_at,
    thread_at,
)

CANDIDATE_BYTES = record_dtype(Candidate).itemsize
# A row that has been scored has this upper bound, so it is dropped when it leaves the heap.
EXACT = -inf
# Beside its heap, a query has room for this many pending rows a result, and some spare.
_PENDING_A_RESULT = 2
_MOST_PREFETCHED = 2048


def candidates_for(k: int, has_groups: bool = False) -> int:
    """The room that one query needs on each thread. A tally is as large as a candidate."""
    return _room(k, TUNING.spare_candidates, has_groups)


def _room(k: int, spare: int, has_groups: bool) -> int:
    """With groups, the heap's rows join the pending ones for a while, and the tallies follow."""
    return (1 + _PENDING_A_RESULT) * k + spare + has_groups * ((1 + groups.TALLIES_A_ROW) * k + 1)


_room_in_kernel = inline(_room)


@always_inline
def begin(scan: Scan, query: Query, start: int, spare: int) -> int:
    """Empty a query's heaps, which start at this candidate. Gives the room that they take."""
    params = params_at(query.params, 0)
    if params.overflow_left != NULL:
        query.k, int64_at(params.counts)[query.number] = 1, 0
    query.heap_start, query.room = start, _PENDING_A_RESULT * query.k + spare
    query.threshold = params.floor
    for number in range(scan.thread_count):
        thread = thread_at(scan.threads, number)
        for at in range(query.k):
            _write(candidate_at(heap_of(thread, query), at), params.floor, EXACT, NO_ROW)
        if params.groups != NULL:
            groups.clear(tallies_of(thread, query), query.k)
        own = progress_at(thread.progress, query.place)
        own.pending = own.undecided = own.in_blocks = own.one_by_one = own.scored = 0
    return _room_in_kernel(query.k, spare, params.groups != NULL)


@inline
def tallies_of(thread: Thread, query: Query) -> Address:
    return heap_of(thread, query) + (2 * query.k + query.room) * CANDIDATE_BYTES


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
def _may_enter(query: Query, owner: Thread, high: float, row: int) -> bool:
    """Whether a row with this upper bound may beat the threshold, and that of its group."""
    if not beats(high, row, candidate_at(heap_of(owner, query), 0)):
        return False
    record = params_at(query.params, 0).groups
    if record == NULL:
        return True
    caps = records.groups_at(record, 0)
    tally = groups.tally_of(caps, tallies_of(owner, query), query.k, row)
    return not groups.is_full(caps, tally) or beats(high, row, candidate_at(tally, 0))


@inline
def _regroup(query: Query, owner: Thread, pending: int) -> int:
    """Fill the heap with the best lower bounds within the caps. Gives how many rows follow."""
    params, heap, k = params_at(query.params, 0), heap_of(owner, query), query.k
    rest, tallies = heap + k * CANDIDATE_BYTES, tallies_of(owner, query)
    for at in range(k):
        each = candidate_at(heap, at)
        _write(candidate_at(rest, pending), each.low, each.high, each.row)
        pending += each.row != NO_ROW
        _write(each, params.floor, EXACT, NO_ROW)
    # Negated, the rows make a heap with the best at its root.
    for at in range(pending - 1, -1, -1):
        each = candidate_at(rest, at)
        _sift_down(rest, pending, at, -each.low, each.high, ~each.row)
    groups.clear(tallies, k)
    size, free = pending, k
    while size and free and -candidate_at(rest, 0).low >= params.floor:
        size -= 1
        best, last = candidate_at(rest, 0), candidate_at(rest, size)
        low, high, row = -best.low, best.high, ~best.row
        _sift_down(rest, size, int(np.int64(0)), last.low, last.high, last.row)
        if groups.admit(records.groups_at(params.groups, 0), tallies, k, low, row):
            free -= 1
            _write(candidate_at(heap, free), low, high, row)
            high = EXACT
        _write(last, -low, high, ~row)
    for at in range(pending):
        each = candidate_at(rest, at)
        each.low, each.row = -each.low, ~each.row
    return pending


@noinline
def _prune(query: Query, owner: Thread) -> None:
    """Drop the pending rows that the thresholds have passed."""
    keep_small()
    own, left = progress_at(owner.progress, query.place), 0
    if params_at(query.params, 0).groups != NULL:
        own.pending = _regroup(query, owner, own.pending)
    rest = heap_of(owner, query) + query.k * CANDIDATE_BYTES
    for at in range(own.pending):
        each = candidate_at(rest, at)
        _write(candidate_at(rest, left), each.low, each.high, each.row)
        left += each.high != EXACT and _may_enter(query, owner, each.high, each.row)
    own.pending = left


@noinline
def _score(table: Table, query: Query, thread: Thread, row: int) -> float:
    keep_small()
    one = int(np.int64(1))  # For a literal, Numba would compile it all again.
    int64_at(thread.one_row)[0] = row
    score_rows(table, query, thread.one_row, one, one, thread.one_row + 8, thread.staging)
    progress_at(thread.progress, query.place).scored += 1
    thread.rows_scored += 1
    return float(float64_at(thread.one_row)[1])


@noinline
def _rerank(table: Table, query: Query, thread: Thread, owner: Thread) -> None:
    """Score the candidates exactly. The heap then has the best k so far, and none is pending."""
    keep_small()
    own, heap = progress_at(owner.progress, query.place), heap_of(owner, query)
    k, count, row_bytes = query.k, query.k + own.pending, table.width * table.item_bytes
    has_groups, own.pending = params_at(query.params, 0).groups != NULL, 0
    # The heap is scored first, from its leaves, so that it is in order for the pending rows.
    for number in range(count):
        at = k - 1 - number if number < k else number
        candidate = candidate_at(heap, at)
        if number + 1 < count:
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
            key = _score(table, query, thread, row)
        if at < k:
            _sift_down(heap, k, at, key, EXACT, row)
        elif beats(key, row, candidate_at(heap, 0)):
            if has_groups:
                _write(candidate_at(heap, k + own.pending), key, EXACT, row)
                own.pending += 1
            else:
                _sift_down(heap, k, int(np.int64(0)), key, EXACT, row)
    if has_groups:
        _prune(query, owner)


@noinline
def _add(
    table: Table, query: Query, thread: Thread, owner: Thread, low: float, high: float, row: int
) -> None:
    """Add a row to the owner's candidates. One that may not qualify has a `low` of NaN."""
    keep_small()
    own, heap, k = progress_at(owner.progress, query.place), heap_of(owner, query), query.k
    root = candidate_at(heap, 0)
    if params_at(query.params, 0).groups != NULL:
        is_pending = _may_enter(query, owner, max(low, high), row)
    else:
        if beats(low, row, root):
            pushed_out = root.low, root.high, root.row
            _sift_down(heap, k, int(np.int64(0)), low, high, row)
            low, high, row = pushed_out
        is_pending = beats(high, row, root)
    _write(candidate_at(heap, k + own.pending), low, high, row)
    own.pending += is_pending
    if own.pending == query.room:
        _prune(query, owner)
        if 2 * own.pending > query.room:
            _rerank(table, query, thread, owner)
    if root.low > query.threshold:
        query.threshold = root.low


@noinline
def offer(table: Table, query: Query, thread: Thread, low: float, high: float, row: int) -> None:
    """Offer a row whose key is from `low` to `high`. A `low` of NaN says that it may have none."""
    keep_small()
    params = params_at(query.params, 0)
    is_range = params.overflow_left != NULL
    if not is_range and params.groups == NULL:
        # A pending row is checked against `exclude` only if it comes to be reranked.
        if not (
            beats(low, row, candidate_at(heap_of(thread, query), 0)) and is_excluded(query, row)
        ):
            _add(table, query, thread, thread, low, high, row)
        return
    if is_excluded(query, row):
        return
    if isnan(low) or (is_range and low < params.floor):
        low, high = _score(table, query, thread, row), EXACT
    if isnan(low):
        return
    if not is_range:
        _add(table, query, thread, thread, low, high, row)
        return
    slots = int64_at(params.slots)
    slot = slots[query.number] + atomic_add(params.counts + 8 * query.number, 1)
    if slot < slots[query.number + 1]:
        int64_at(params.positions)[slot] = query.number * table.rows + row
    elif atomic_add(params.overflow_left, -1) <= 0:
        query.k = 0


@always_inline
def end(scan: Scan, query: Query, thread: Thread) -> None:
    """Merge a query's heaps into the first thread's, rerank, and write the results in order."""
    table, params = records.table_at(scan.table, 0), params_at(query.params, 0)
    if params.overflow_left == NULL:
        first, k = thread_at(scan.threads, 0), query.k
        for number in range(1, scan.thread_count):
            other = thread_at(scan.threads, number)
            for at in range(k + progress_at(other.progress, query.place).pending):
                each = candidate_at(heap_of(other, query), at)
                # A pending row may yet turn out to be excluded, so it has no lower bound.
                low = each.low if at < k or params.groups != NULL else np.nan
                if each.row != NO_ROW:
                    _add(table, query, thread, first, low, each.high, each.row)
        if params.groups != NULL:
            _prune(query, first)
        _rerank(table, query, thread, first)
        heap, slot, found = heap_of(first, query), int64_at(params.slots)[query.number], 0
        for size in range(k - 1, -1, -1):
            worst, last = candidate_at(heap, 0), candidate_at(heap, size)
            write_result(table, params, slot + size, worst.low, worst.row)
            found += worst.row != NO_ROW
            _sift_down(heap, size, int(np.int64(0)), last.low, EXACT, last.row)
        int64_at(params.counts)[query.number] = found
    work = records.work_at(params.work, query.number)
    work.in_blocks = work.one_by_one = work.scored = 0
    for number in range(scan.thread_count):
        own = progress_at(thread_at(scan.threads, number).progress, query.place)
        work.in_blocks += own.in_blocks
        work.one_by_one += own.one_by_one
        work.scored += own.scored


@inline
def write_result(table: Table, params: records.Params, slot: int, key: float, row: int) -> None:
    score = np.nan if params.ranks_nan and isinf(key) else params.sign * key
    int64_at(params.positions)[slot] = row
    if table.dtype_code == FLOAT64_CODE:
        float64_at(params.scores)[slot] = score
    else:
        float32_at(params.scores)[slot] = score
