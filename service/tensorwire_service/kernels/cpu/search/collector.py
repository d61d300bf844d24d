"""The rows that may still be among a query's best, kept by their bounds and scored last.

The first k entries are a heap of the rows with the best lower bounds. Its root, the worst of them,
is the bar: k rows surely do as well. After the heap come the doubtful rows, whose upper bounds beat
the bar. Most of those have fallen behind it by the end, and so are never read from the table.
"""

from math import inf, isnan

import numpy as np

from ..jit import inline
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from .addresses import Address, float64_at, prefetch, record_dtype
from .compiling import keep_small, routine
from .exact import score_rows
from .filters import is_excluded
from .records import Entry, Query, Table, Taker, entry_at

ENTRY_BYTES = record_dtype(Entry).itemsize
# The row of an entry that is still empty, which any real one beats.
NOWHERE = 2**63 - 1
# The upper bound of a row that has been scored. Pushed out of the heap, it is then not doubtful.
SETTLED = -inf
_MOST_PREFETCHED = 2048


@inline
def shortlist_of(taker: Taker, query: Query) -> Address:
    return taker.shortlists + query.shortlist * ENTRY_BYTES


@inline
def beats(key: float, row: int, entry: Entry) -> bool:
    return (key > entry.low) | ((key == entry.low) & (row < entry.row))


@inline
def _write(entry: Entry, low: float, high: float, row: int) -> None:
    entry.low, entry.high, entry.row = low, high, row


@routine
def sink(heap: Address, size: int, at: int, low: float, high: float, row: int) -> None:
    """Put a row in place of entry `at`, and move it down to where it belongs."""
    keep_small()
    child = 2 * at + 1
    while child < size:
        left, right = entry_at(heap, child), entry_at(heap, min(child + 1, size - 1))
        child += beats(left.low, left.row, right)
        worse = entry_at(heap, child)
        if not beats(low, row, worse):
            break
        _write(entry_at(heap, at), worse.low, worse.high, worse.row)
        at, child = child, 2 * child + 1
    _write(entry_at(heap, at), low, high, row)


@inline
def clear(heap: Address, k: int) -> None:
    for at in range(k):
        _write(entry_at(heap, at), -inf, SETTLED, NOWHERE)


@inline
def _prune(heap: Address, k: int, doubtful: int) -> int:
    """Drop the doubtful rows that the bar has passed; gives how many are left."""
    left = 0
    for at in range(k, k + doubtful):
        entry = entry_at(heap, at)
        _write(entry_at(heap, k + left), entry.low, entry.high, entry.row)
        left += beats(entry.high, entry.row, entry_at(heap, 0))
    return left


@routine
def settle(table: Table, query: Query, taker: Taker, heap: Address, doubtful: int) -> None:
    """Score what is unsettled. The heap then has the best k so far, and no row is doubtful."""
    keep_small()
    k, row_bytes = query.k, table.width * table.item_bytes
    # The heap first and from its leaves, so that it is in order again before the doubtful rows.
    for turn in range(k + doubtful):
        at = k - 1 - turn if turn < k else turn
        entry = entry_at(heap, at)
        if turn + 1 < k + doubtful:
            following = entry_at(heap, k - 2 - turn if turn + 1 < k else turn + 1)
            if following.high != SETTLED:
                for byte in range(0, min(row_bytes, _MOST_PREFETCHED), CACHE_LINE):
                    prefetch(table.entries + following.row * row_bytes + byte)
        key, row = entry.low, entry.row
        if at >= k and not beats(entry.high, row, entry_at(heap, 0)):
            continue
        if entry.high != SETTLED:
            if at >= k and is_excluded(query, row):
                continue
            only = int(np.int64(1))  # For a literal, Numba would compile it all again.
            score_rows(table, query, row, only, taker.keys + 8 * BLOCK, taker.staging)
            key = float64_at(taker.keys)[BLOCK]
            taker.rows_scored += 1
        if at < k or (not isnan(key) and beats(key, row, entry_at(heap, 0))):
            sink(heap, k, at if at < k else 0, key, SETTLED, row)


@inline
def offer(
    table: Table,
    query: Query,
    taker: Taker,
    heap: Address,
    doubtful: int,
    low: float,
    high: float,
    row: int,
) -> int:
    """Gives the new number of doubtful rows. A row that may not even qualify has a `low` of NaN."""
    root, k = entry_at(heap, 0), query.k
    if beats(low, row, root):
        pushed_out = root.low, root.high, root.row
        sink(heap, k, 0, low, high, row)
        low, high, row = pushed_out
    _write(entry_at(heap, k + doubtful), low, high, row)
    doubtful += beats(high, row, root)
    if doubtful == query.room:
        doubtful = _prune(heap, k, doubtful)
        if 2 * doubtful > query.room:
            settle(table, query, taker, heap, doubtful)
            return 0
    return doubtful
