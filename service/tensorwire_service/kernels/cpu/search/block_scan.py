"""The kernels of a pass: prepare the queries, and scan blocks on each thread."""

from math import inf, isnan

import numpy as np

from ..jit import always_inline, inline, kernel
from ..simd.addresses import NULL, Address, atomic_add, float32_at, float64_at, int64_at, prefetch
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from ..simd.floats import LANES, store
from ..simd.intrinsics import bit_count, trailing_zeros
from . import collector, records
from .bounds import classify_rows, interval, quantize_query, shares_terms, write_terms
from .collector import EXACT, NO_ROW, beats, heap_of
from .exact import PARTIAL_SUMS, key_of_nan, load_query, score_rows
from .filters import is_excluded, prefetch_filters, where_mask
from .quantizer import coded_steps, float_steps, read_block
from .records import Query, Scan, Table, Thread, query_at, scan_at, table_at, thread_at
from .tiles import GROUP, HEADER_BYTES, block_bytes, multiply
from .underflow import with_gradual_underflow

# Making a float32 block takes about as long as multiplying it by this many groups of queries.
_READING_GROUPS = 2
# A single stream is prefetched this many bytes ahead.
_STREAM_AHEAD = 3072
# If a float32 block has this many candidates for a query, they are scored at once.
_MANY_CANDIDATES = 16
# A call returns after about this many multiplications: a fraction of a second, even from a disk.
_MULTIPLICATIONS_A_CALL = 1 << 32
# Reading an entry from memory, and scoring it exactly, each cost so many multiplications.
_READING, _SCORING = 16, 8
# A float32 block takes longer than an int8 one by the time to score this many rows, and so many
# more for each query. A thread that reads float32 blocks earns a share of that as credit.
_ROWS_A_FLOAT_BLOCK, _ROWS_A_FLOAT_QUERY, _RETRY_SHARE = 20, 3, 1 / 16


@always_inline
def scan_block(
    scan: Scan, thread: Thread, is_quantized: bool, position: int, following: int
) -> None:
    """Scan one block for every query. Its loops also prefetch all of the following block."""
    table, count, first = table_at(scan.table, 0), scan.query_count, position * BLOCK
    groups, pitch = (count + GROUP - 1) // GROUP, scan.operand_bytes
    if is_quantized:
        steps, queries = coded_steps(table.width), scan.coded_queries
        size = block_bytes(steps)
        block, ahead = scan.blocks + position * size, scan.blocks + following * size
        stride = -(-size // max(4 * steps * groups, 1))
        if groups == 1:  # Memory is then the limit, and it is fastest as one stream.
            for line in range(0, HEADER_BYTES, CACHE_LINE):
                prefetch(block + _STREAM_AHEAD + line)
            ahead, stride = block + _STREAM_AHEAD + HEADER_BYTES, CACHE_LINE
    else:
        steps, queries, block = float_steps(table.width), scan.float_queries, thread.float_block
        size = BLOCK * table.width * table.item_bytes
        stride = -(-size // max(4 * steps * (groups + _READING_GROUPS), 1))
        ahead = table.entries + following * size
        ahead = read_block(table, first, block, thread.staging, ahead, _READING_GROUPS * stride)

    rows, terms_of = min(BLOCK, table.rows - first), query_at(scan.queries, 0)
    write_terms(terms_of, block, table.width, first, rows, thread.terms, thread.staging)
    bounded, with_nan = classify_rows(block)
    for i in range(count):
        if i % GROUP == 0:
            body, operands = block + HEADER_BYTES, queries + i * pitch
            tile = steps, pitch, stride, body, operands, thread.products, ahead
            multiply(is_quantized, i + 1 < count, tile)
            ahead += 4 * steps * stride
        query = query_at(scan.queries, i)
        prefetch_filters(query, following * BLOCK)
        allowed = where_mask(query, first, rows)
        if allowed == 0 or query.k == 0:
            continue
        if not shares_terms(query, terms_of):
            terms_of = query
            write_terms(query, block, table.width, first, rows, thread.terms, thread.staging)
        products = thread.products + i % GROUP * 4 * BLOCK
        reaching = 0
        for top in range(0, BLOCK, LANES):
            _, highs = interval(query, is_quantized, products, thread.terms, top)
            reaching |= (highs >= query.threshold) << top
        known = 0 if query.is_unbounded else bounded
        allowed &= reaching | ~known
        if allowed:
            masks = allowed, known, -1 if isnan(query.norm) else with_nan
            _collect_rows(table, thread, query, i, is_quantized, products, first, masks)


@always_inline
def _collect_rows(
    table: Table,
    thread: Thread,
    query: Query,
    place: int,
    is_quantized: bool,
    products: Address,
    first: int,
    masks: tuple[int, int, int],
) -> None:
    """`masks` are the rows to consider, those that have bounds, and those whose score is NaN."""
    allowed, known, with_nan = masks
    heap, bounds = heap_of(thread, query), float32_at(thread.bounds)
    root, nan_key, passing = (
        records.candidate_at(heap, 0),
        key_of_nan(records.params_at(query.params, 0)),
        0,
    )
    if not beats(nan_key, first, root):
        allowed &= ~with_nan
    if not allowed:
        return
    for top in range(0, BLOCK, LANES):
        lows, highs = interval(query, is_quantized, products, thread.terms, top)
        store(bounds, top, lows)
        store(bounds, BLOCK + top, highs)
        passing |= (highs > root.low) << top
    # A later row loses a tie. This is exact only if the threshold is a float32 number.
    if first > root.row and np.float32(root.low) == root.low:
        allowed &= passing | ~known
    # Where the bounds tell little, the rows are best scored now, while they are in the cache.
    scored = allowed & ~with_nan
    count = bit_count(scored)
    if is_quantized or count < _MANY_CANDIDATES or root.row == NO_ROW:
        scored = 0
    else:
        score_rows(table, query, first, scored, thread.keys, thread.staging)
        thread.rows_scored += count
    pending = int64_at(thread.pending_counts)[place]
    while allowed:
        bit = trailing_zeros(allowed)
        allowed ^= 1 << bit
        low, high = float(np.float64(bounds[bit])), float(np.float64(bounds[BLOCK + bit]))
        if scored >> bit & 1:
            low, high = float64_at(thread.keys)[bit], EXACT
            if not low >= root.low:
                continue
        elif with_nan >> bit & 1:
            low, high = nan_key, EXACT
        elif not known >> bit & 1:
            low, high = np.nan, inf
        # A pending row is checked against `exclude` only if it comes to be reranked.
        if not (beats(low, first + bit, root) and is_excluded(query, first + bit)):
            pending = collector.add_candidate(
                table, query, thread, heap, pending, low, high, first + bit
            )
    int64_at(thread.pending_counts)[place] = pending
    if root.low > query.threshold:
        query.threshold = root.low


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
        quantize_query(table, query, scan.coded_queries + operand, scan.float_queries + operand)
        candidates += collector.begin(scan, i, candidates, spare)


@inline
def _first_block(scan: Scan, run: int) -> int:
    """Runs come in a scattered order, so that the threshold rises early in a sorted table too."""
    return (run * scan.run_step + scan.runs - 1) % scan.runs * scan.run_blocks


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
        for position in range(start, stop):
            following = position + 1 if position + 1 < stop else _first_block(scan, thread.run)
            scan_block(scan, thread, is_quantized, position, following)
        scored = thread.rows_scored - scored
        saving = (stop - start) * (_ROWS_A_FLOAT_BLOCK + _ROWS_A_FLOAT_QUERY * count)
        thread.credit += saving - scored if is_quantized else saving * _RETRY_SHARE
        products = (stop - start) * BLOCK * (count + _READING) + scored * _SCORING
        spent += products * (table.width + BLOCK)
    return thread.run < scan.runs


@with_gradual_underflow
@kernel(warm=["int64"])
def end_scan(record: Address, number: int, start: int, stop: int) -> None:
    """Write the results of these queries, using the scratch of one of the threads."""
    scan = scan_at(record, 0)
    for i in range(start, stop):
        collector.end(scan, i, thread_at(scan.threads, number))
