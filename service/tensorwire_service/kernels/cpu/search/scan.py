"""The kernels of a pass: get ready, scan the table on each thread, and join the threads' lists."""

from math import inf

import numpy as np

from ..jit import inline, kernel
from ..simd.blocks import BLOCK
from .addresses import ABSENT, Address, int64_at, take_turn
from .block_scan import scan_block
from .bounds import code_query
from .collector import NOWHERE, SETTLED, clear, offer, settle, shortlist_of, sink
from .exact import PARTIAL_SUMS
from .queries import describe_query, write_result
from .records import Pass, entry_at, pass_at, query_at, request_at, table_at, taker_at
from .tiles import GROUP

# A shortlist has k entries for its heap, and for doubtful rows this many times k, and some spare.
DOUBTFUL_A_RESULT = 2
# A call returns after about this many multiplications: a fraction of a second, even from a disk.
_MULTIPLICATIONS_A_CALL = 1 << 32
# In those terms: reading an entry from memory, and scoring an entry exactly.
_READING, _SCORING = 16, 8
# A float32 block takes longer than an int8 one by the time to score this many rows, and so many
# more for each query. While the int8 copy is not used, a thread earns a share of that to try again.
_ROWS_A_FLOAT_BLOCK, _ROWS_A_FLOAT_QUERY, _RETRY_SHARE = 20, 3, 1 / 16


@kernel(warm=["int64"])
def prepare(record: Address, vectors: Address, spare: int) -> None:
    """Derive all that the scan needs of each query, and empty its shortlists."""
    plan = pass_at(record, 0)
    table, entries = table_at(plan.table, 0), 0
    int64_at(plan.next_turn)[0] = 0
    for word in range((plan.query_count + GROUP) * plan.operand_bytes // 8):
        int64_at(plan.coded_queries)[word] = int64_at(plan.float_queries)[word] = 0
    for i in range(plan.query_count):
        query, operand = query_at(plan.queries, i), i * plan.operand_bytes
        describe_query(table, query, vectors + 8 * i * (table.width + -table.width % PARTIAL_SUMS))
        code_query(table, query, plan.coded_queries + operand, plan.float_queries + operand)
        query.shortlist, query.room = entries, DOUBTFUL_A_RESULT * query.k + spare
        query.bar = -inf
        entries += query.k + query.room
        for number in range(plan.taker_count):
            taker = taker_at(plan.takers, number)
            clear(shortlist_of(taker, query), query.k)
            int64_at(taker.doubtful_counts)[i] = 0


@inline
def _first_block(plan: Pass, turn: int) -> int:
    """Runs come in a scattered order, so that a table sorted by score raises the bar early too."""
    return (turn * plan.run_step + plan.runs - 1) % plan.runs * plan.run_blocks


@kernel(warm=["int64"])
def scan(record: Address, number: int) -> bool:
    """Take runs of blocks for a while, as one of the threads. Gives whether to call again."""
    plan = pass_at(record, 0)
    table, taker = table_at(plan.table, 0), taker_at(plan.takers, number)
    blocks, count, spent = (table.rows + BLOCK - 1) // BLOCK, plan.query_count, 0
    if taker.turn < 0:
        taker.turn = take_turn(plan.next_turn)
    while taker.turn < plan.runs and spent < _MULTIPLICATIONS_A_CALL:
        start, scored = _first_block(plan, taker.turn), taker.rows_scored
        stop = min(start + plan.run_blocks, blocks)
        taker.turn = take_turn(plan.next_turn)
        is_coded = plan.screen != ABSENT and taker.credit > 0
        for position in range(start, stop):
            following = position + 1 if position + 1 < stop else _first_block(plan, taker.turn)
            scan_block(plan, taker, is_coded, position, following)
        scored = taker.rows_scored - scored
        saving = (stop - start) * (_ROWS_A_FLOAT_BLOCK + _ROWS_A_FLOAT_QUERY * count)
        taker.credit += saving - scored if is_coded else saving * _RETRY_SHARE
        products = (stop - start) * BLOCK * (count + _READING) + scored * _SCORING
        spent += products * (table.width + BLOCK)
    return taker.turn < plan.runs


@kernel(warm=["int64"])
def finish(record: Address, number: int, start: int, stop: int) -> None:
    """Write the results of these queries, with the scratch of one of the threads."""
    plan = pass_at(record, 0)
    table, taker = table_at(plan.table, 0), taker_at(plan.takers, number)
    for i in range(start, stop):
        query, joined = query_at(plan.queries, i), taker_at(plan.takers, 0)
        request, heap, k = request_at(query.request, 0), shortlist_of(joined, query), query.k
        doubtful = int64_at(joined.doubtful_counts)[i]
        for other in range(1, plan.taker_count):
            theirs = taker_at(plan.takers, other)
            for at in range(k + int64_at(theirs.doubtful_counts)[i]):
                entry = entry_at(shortlist_of(theirs, query), at)
                # A doubtful row may yet turn out to be excluded.
                low = entry.low if at < k else np.nan
                doubtful = offer(table, query, taker, heap, doubtful, low, entry.high, entry.row)
        settle(table, query, taker, heap, doubtful)
        slot, found = int64_at(request.slots)[query.number], 0
        for size in range(k - 1, -1, -1):
            worst, last = entry_at(heap, 0), entry_at(heap, size)
            write_result(table, request, slot + size, worst.low, worst.row)
            found += worst.row != NOWHERE
            sink(heap, size, 0, last.low, SETTLED, last.row)
        int64_at(request.counts)[query.number] = found
