"""The kernels of a pass: get ready, scan the table on each thread, and join the threads' lists."""

from math import inf

import numpy as np

from ..jit import inline, kernel
from ..simd.blocks import BLOCK
from .addresses import ABSENT, Address, int64_at, take_turn
from .block_scan import scan_block
from .bounds import quantize_query
from .collector import EXACT, NO_ROW, add_candidate, clear, heap_of, rerank, sift_down
from .exact import PARTIAL_SUMS
from .queries import load_query, write_result
from .records import Scan, candidate_at, params_at, query_at, scan_at, table_at, thread_at
from .tiles import GROUP

# A shortlist has k entries for its heap, and for doubtful rows this many times k, and some spare.
PENDING_A_RESULT = 2
# A call returns after about this many multiplications: a fraction of a second, even from a disk.
_MULTIPLICATIONS_A_CALL = 1 << 32
# In those terms: reading an entry from memory, and scoring an entry exactly.
_READING, _SCORING = 16, 8
# A float32 block takes longer than an int8 one by the time to score this many rows, and so many
# more for each query. While the int8 copy is not used, a thread earns a share of that to try again.
_ROWS_A_FLOAT_BLOCK, _ROWS_A_FLOAT_QUERY, _RETRY_SHARE = 20, 3, 1 / 16


@kernel(warm=["int64"])
def begin_scan(record: Address, vectors: Address, spare: int) -> None:
    """Derive all that the scan needs of each query, and empty its shortlists."""
    scan = scan_at(record, 0)
    table, candidates = table_at(scan.table, 0), 0
    int64_at(scan.next_run)[0] = 0
    for word in range((scan.query_count + GROUP) * scan.operand_bytes // 8):
        int64_at(scan.coded_queries)[word] = int64_at(scan.float_queries)[word] = 0
    for i in range(scan.query_count):
        query, operand = query_at(scan.queries, i), i * scan.operand_bytes
        load_query(table, query, vectors + 8 * i * (table.width + -table.width % PARTIAL_SUMS))
        quantize_query(table, query, scan.coded_queries + operand, scan.float_queries + operand)
        query.heap_start, query.room = candidates, PENDING_A_RESULT * query.k + spare
        query.threshold = -inf
        candidates += query.k + query.room
        for number in range(scan.thread_count):
            thread = thread_at(scan.threads, number)
            clear(heap_of(thread, query), query.k)
            int64_at(thread.pending_counts)[i] = 0


@inline
def _first_block(scan: Scan, run: int) -> int:
    """Runs come in a scattered order, so that a table sorted by score raises the bar early too."""
    return (run * scan.run_step + scan.runs - 1) % scan.runs * scan.run_blocks


@kernel(warm=["int64"])
def scan_runs(record: Address, number: int) -> bool:
    """Take runs of blocks for a while, as one of the threads. Gives whether to call again."""
    scan = scan_at(record, 0)
    table, thread = table_at(scan.table, 0), thread_at(scan.threads, number)
    blocks, count, spent = (table.rows + BLOCK - 1) // BLOCK, scan.query_count, 0
    if thread.run < 0:
        thread.run = take_turn(scan.next_run)
    while thread.run < scan.runs and spent < _MULTIPLICATIONS_A_CALL:
        start, scored = _first_block(scan, thread.run), thread.rows_scored
        stop = min(start + scan.run_blocks, blocks)
        thread.run = take_turn(scan.next_run)
        is_quantized = scan.blocks != ABSENT and thread.credit > 0
        for position in range(start, stop):
            following = position + 1 if position + 1 < stop else _first_block(scan, thread.run)
            scan_block(scan, thread, is_quantized, position, following)
        scored = thread.rows_scored - scored
        saving = (stop - start) * (_ROWS_A_FLOAT_BLOCK + _ROWS_A_FLOAT_QUERY * count)
        thread.credit += saving - scored if is_quantized else saving * _RETRY_SHARE
        products = (stop - start) * BLOCK * (count + _READING) + scored * _SCORING
        spent += products * (table.width + BLOCK)
    return thread.run < scan.runs


@kernel(warm=["int64"])
def end_scan(record: Address, number: int, start: int, stop: int) -> None:
    """Write the results of these queries, with the scratch of one of the threads."""
    scan = scan_at(record, 0)
    table, thread = table_at(scan.table, 0), thread_at(scan.threads, number)
    for i in range(start, stop):
        query, joined = query_at(scan.queries, i), thread_at(scan.threads, 0)
        params, heap, k = params_at(query.params, 0), heap_of(joined, query), query.k
        pending = int64_at(joined.pending_counts)[i]
        for other in range(1, scan.thread_count):
            theirs = thread_at(scan.threads, other)
            for at in range(k + int64_at(theirs.pending_counts)[i]):
                candidate = candidate_at(heap_of(theirs, query), at)
                # A doubtful row may yet turn out to be excluded.
                low = candidate.low if at < k else np.nan
                pending = add_candidate(
                    table, query, thread, heap, pending, low, candidate.high, candidate.row
                )
        rerank(table, query, thread, heap, pending)
        slot, found = int64_at(params.slots)[query.number], 0
        for size in range(k - 1, -1, -1):
            worst, last = candidate_at(heap, 0), candidate_at(heap, size)
            write_result(table, params, slot + size, worst.low, worst.row)
            found += worst.row != NO_ROW
            sift_down(heap, size, 0, last.low, EXACT, last.row)
        int64_at(params.counts)[query.number] = found
