"""The kernels of a pass: prepare the queries, take runs of blocks on each thread, and finish.

Each run is read in the way that its filters make cheapest: only the kept rows, or the blocks that
have any. Every way gives the same answer, since all end in the same exact scores.
"""

import numpy as np

from ..jit import always_inline, inline, kernel
from ..simd.addresses import NULL, Address, atomic_add, int64_at
from ..simd.blocks import BLOCK
from ..simd.intrinsics import bit_count, trailing_zeros, without_lowest_bit
from . import collector, costs
from .block_scan import scan_block
from .bounds import quantize_query, shares_terms
from .exact import PARTIAL_SUMS, list_rows, load_query
from .filters import where_mask
from .records import Query, Scan, Thread, progress_at, query_at, scan_at, table_at, thread_at
from .tiles import GROUP, greatest_query_code
from .undecided import score_listed
from .underflow import with_gradual_underflow

# A run's blocks are the bits of one number.
LONGEST_RUN = 64
# A call returns after about this many multiplications: a fraction of a second, even from a disk.
_MULTIPLICATIONS_A_CALL = 1 << 32
# Reading an entry from memory, and scoring it exactly, each cost so many multiplications.
_READING, _SCORING = 16, 8
# A float32 block takes longer than an int8 one by the time to score this many rows, and so many
# more for each query. A thread that does without the index earns a share of that as credit.
_ROWS_A_FLOAT_BLOCK, _ROWS_A_FLOAT_QUERY, _RETRY_SHARE = 20, 3, 1 / 16
# If float32 blocks leave as many rows to score, a thread goes back to the index for so many runs.
_RUNS_BETWEEN_TRIES = 64

_kept_rows_cost, _blocks_cost = inline(costs.kept_rows_cost), inline(costs.blocks_cost)


@with_gradual_underflow
@kernel(warm=["int64"])
def begin_scan(record: Address, vectors: Address, spare: int) -> None:
    """Derive all that the scan needs of each query, and empty its heaps."""
    scan = scan_at(record, 0)
    table, candidates = table_at(scan.table, 0), 0
    int64_at(scan.next_run)[0] = 0
    for word in range((scan.query_count + GROUP) * scan.operand_bytes // 8):
        int64_at(scan.coded_queries)[word] = int64_at(scan.float_queries)[word] = 0
    for i in range(scan.query_count):
        query, operand = query_at(scan.queries, i), i * scan.operand_bytes
        load_query(table, query, vectors + 8 * i * (table.width + -table.width % PARTIAL_SUMS))
        coded, floats = scan.coded_queries + operand, scan.float_queries + operand
        quantize_query(table, query, greatest_query_code(), coded, floats)
        previous = query_at(scan.queries, max(i - 1, 0))
        query.place, query.terms = i, previous.terms if shares_terms(query, previous) else i
        candidates += collector.begin(scan, query, candidates, spare)


@inline
def _first_block(scan: Scan, run: int) -> int:
    """Runs come in a scattered order, so that the threshold rises early in a sorted table too."""
    return (run * scan.run_step + scan.runs - 1) % scan.runs * scan.run_blocks


@inline
def _mask(scan: Scan, query: Query, block: int) -> int:
    return where_mask(
        query, block * BLOCK, min(BLOCK, table_at(scan.table, 0).rows - block * BLOCK)
    )


@always_inline
def _survey(scan: Scan, is_quantized: bool, start: int, stop: int) -> tuple[int, bool]:
    """Gives a bit for each block that a query wants, and whether the kept rows cost less."""
    table, blocks = table_at(scan.table, 0), stop - start
    width, size = table.width, table.item_bytes
    most = _blocks_cost(width, size, is_quantized, blocks, blocks * scan.query_count)
    wanted = by_tile = own = kept = rows = scores = products = 0
    cost = 0.0
    for i in range(scan.query_count):
        query, previous = query_at(scan.queries, i), query_at(scan.queries, max(i - 1, 0))
        if i == 0 or query.params != previous.params or query.where != previous.where:
            own = kept = 0
            for block in range(start, stop):
                mask = _mask(scan, query, block)
                own, kept = own | int(mask != 0) << block - start, kept + bit_count(mask)
            rows += kept
        wanted, by_tile, scores = wanted | own, by_tile | own, scores + kept
        if i % GROUP == GROUP - 1 or i == scan.query_count - 1:
            products, by_tile = products + (i % GROUP + 1) * bit_count(by_tile), 0
        cost = scan.kept_rows_factor * _kept_rows_cost(
            width, size, min(rows, blocks * BLOCK), scores
        )
        if cost > most and bit_count(wanted) == blocks:
            return wanted, False
    return wanted, cost < _blocks_cost(width, size, is_quantized, bit_count(wanted), products)


@always_inline
def _scan_kept_rows(scan: Scan, thread: Thread, start: int, wanted: int) -> None:
    for i in range(scan.query_count):
        query, count = query_at(scan.queries, i), int(np.int64(0))
        left = wanted if query.k else 0
        while left:
            block, left = start + trailing_zeros(left), without_lowest_bit(left)
            count = list_rows(_mask(scan, query, block), block * BLOCK, thread.rows, count)
        progress_at(thread.progress, i).one_by_one += count
        score_listed(table_at(scan.table, 0), thread, query, count)


@inline
def _settle_credit(
    thread: Thread, is_quantized: bool, count: int, blocks: int, scored: int
) -> None:
    """A thread gives up the index while the closer bounds of float32 blocks pay for themselves."""
    saving = blocks * (_ROWS_A_FLOAT_BLOCK + _ROWS_A_FLOAT_QUERY * count)
    if is_quantized:
        thread.credit += saving - scored
        thread.scored_a_block = scored / blocks
    elif scored + saving > blocks * thread.scored_a_block:
        thread.credit = (scored + saving) * _RUNS_BETWEEN_TRIES
    else:
        thread.credit += saving * _RETRY_SHARE


@with_gradual_underflow
@kernel(warm=["int64"])
def scan_runs(record: Address, number: int) -> bool:
    """Take runs of blocks for a while, as one of the threads. Gives whether to call again."""
    scan = scan_at(record, 0)
    table, thread = table_at(scan.table, 0), thread_at(scan.threads, number)
    blocks, count, spent = (table.rows + BLOCK - 1) // BLOCK, scan.query_count, 0
    if thread.run < 0:
        thread.run = atomic_add(scan.next_run, 1)
    while thread.run < scan.runs and spent < _MULTIPLICATIONS_A_CALL:
        start, scored = _first_block(scan, thread.run), thread.rows_scored
        stop = min(start + scan.run_blocks, blocks)
        thread.run = atomic_add(scan.next_run, 1)
        is_quantized = scan.blocks != NULL and thread.credit > 0
        wanted, reads_rows = _survey(scan, is_quantized, start, stop)
        read = bit_count(wanted)
        if reads_rows:
            _scan_kept_rows(scan, thread, start, wanted)
        while wanted and not reads_rows:
            block, wanted = start + trailing_zeros(wanted), without_lowest_bit(wanted)
            following = start + trailing_zeros(wanted) if wanted else _first_block(scan, thread.run)
            scan_block(scan, thread, is_quantized, block, following)
        scored = thread.rows_scored - scored
        if read and not (is_quantized and reads_rows):
            _settle_credit(thread, is_quantized, count, read, 0 if reads_rows else scored)
        products = (stop - start) * BLOCK * (count + _READING) + scored * _SCORING
        spent += products * (table.width + BLOCK)
    return thread.run < scan.runs


@with_gradual_underflow
@kernel(warm=["int64"])
def end_scan(record: Address, number: int, start: int, stop: int) -> None:
    """Write the results of these queries, using the scratch of one of the threads."""
    scan = scan_at(record, 0)
    for i in range(start, stop):
        collector.end(scan, query_at(scan.queries, i), thread_at(scan.threads, number))
