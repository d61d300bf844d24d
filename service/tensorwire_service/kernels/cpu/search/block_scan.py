"""Multiplies one block with a pass's queries, and offers the rows that reach their thresholds."""

from math import inf, isnan

import numpy as np

from ..jit import always_inline, inline, noinline
from ..simd.addresses import NULL, Address, float32_at, prefetch
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from ..simd.floats import LANES, load, store
from ..simd.intrinsics import bit_count, keep_small, trailing_zeros
from . import collector, groups, records
from .bounds import classify_rows, interval, write_terms
from .collector import EXACT, beats, heap_of
from .exact import key_of_nan
from .filters import prefetch_filters, where_mask
from .quantizer import coded_steps, float_steps, read_block
from .records import DOT, NO_ROW, Query, Scan, Table, Thread, progress_at, query_at, table_at
from .tiles import GROUP, HEADER_BYTES, block_bytes, multiply
from .undecided import score_undecided

# Making a float32 block takes about as long as multiplying it by this many groups of queries.
_READING_GROUPS = 2
# A single stream is prefetched this many bytes ahead.
_STREAM_AHEAD = 3072
# If the bounds leave this many of a block's rows undecided for a query, they are scored at once.
_MANY_UNDECIDED = 16


@always_inline
def scan_block(
    scan: Scan, thread: Thread, is_quantized: bool, position: int, following: int
) -> None:
    """Scan one block for every query. Its loops also prefetch all of the following block."""
    table, count, first = table_at(scan.table, 0), scan.query_count, position * BLOCK
    tiles, pitch = (count + GROUP - 1) // GROUP, scan.operand_bytes
    if is_quantized:
        steps, queries = coded_steps(table.width), scan.coded_queries
        size = block_bytes(steps)
        block, ahead = scan.blocks + position * size, scan.blocks + following * size
        stride = -(-size // max(4 * steps * tiles, 1))
        if tiles == 1:  # Memory is then the limit, and it is fastest as one stream.
            for line in range(0, HEADER_BYTES, CACHE_LINE):
                prefetch(block + _STREAM_AHEAD + line)
            ahead, stride = block + _STREAM_AHEAD + HEADER_BYTES, CACHE_LINE
    else:
        steps, queries, block = float_steps(table.width), scan.float_queries, thread.float_block
        size = BLOCK * table.width * table.item_bytes
        stride = -(-size // max(4 * steps * (tiles + _READING_GROUPS), 1))
        ahead = table.entries + following * size
        ahead = read_block(table, first, block, thread.staging, ahead, _READING_GROUPS * stride)

    rows, terms, multiplied, nan_weights = min(BLOCK, table.rows - first), -1, -1, 0
    (bounded_for_dot, bounded, with_nan), has_undecided = classify_rows(block), False
    for i in range(count):
        query = query_at(scan.queries, i)
        prefetch_filters(query, following * BLOCK)
        allowed = where_mask(query, first, rows)
        if allowed == 0 or query.k == 0:
            continue
        if multiplied != i - i % GROUP:
            multiplied = i - i % GROUP
            body, operands = block + HEADER_BYTES, queries + multiplied * pitch
            tile = steps, pitch, stride, body, operands, thread.products, ahead
            multiply(is_quantized, multiplied + 1 < count, tile)
            ahead += 4 * steps * stride
        progress_at(thread.progress, i).in_blocks += rows
        if query.terms != terms:
            terms, out = query.terms, thread.terms
            nan_weights = write_terms(query, block, table.width, first, rows, out, thread.staging)
        products = thread.products + i % GROUP * 4 * BLOCK
        known = bounded_for_dot if records.params_at(query.params, 0).metric == DOT else bounded
        reaching, known = 0, 0 if query.is_unbounded else known & ~nan_weights
        for top in range(0, BLOCK, LANES):
            _, highs, overflows = interval(query, is_quantized, products, thread.terms, top)
            reaching |= (highs >= query.threshold) << top
            known &= ~(overflows << top)
        allowed &= reaching | ~known
        if allowed:
            masks = allowed, known, -1 if isnan(query.norm) else with_nan | nan_weights
            _collect_rows(table, thread, query, is_quantized, products, first, masks)
            has_undecided |= progress_at(thread.progress, i).undecided != 0
    if has_undecided:
        score_undecided(scan, thread, first, following * BLOCK)


@noinline
def _collect_rows(
    table: Table,
    thread: Thread,
    query: Query,
    is_quantized: bool,
    products: Address,
    first: int,
    masks: tuple[int, int, int],
) -> None:
    """`masks` are the rows to consider, those that have bounds, and those whose score is NaN."""
    keep_small()
    allowed, known, with_nan = masks
    params, bounds = records.params_at(query.params, 0), float32_at(thread.bounds)
    root, nan_key = records.candidate_at(heap_of(thread, query), 0), key_of_nan(params)
    passing = sure = 0
    if not beats(nan_key, first, root):
        allowed &= ~with_nan
    if not allowed:
        return
    for top in range(0, BLOCK, LANES):
        lows, highs, _ = interval(query, is_quantized, products, thread.terms, top)
        store(bounds, top, lows)
        store(bounds, BLOCK + top, highs)
        passing, sure = passing | (highs > root.low) << top, sure | (lows > root.low) << top
    # A later row loses a tie. This is exact only if the threshold is a float32 number.
    if first > root.row and np.float32(root.low) == root.low:
        allowed &= passing | ~known
    if params.groups != NULL and first + BLOCK <= table.rows:
        allowed &= ~_beaten_in_their_groups(thread, query, first, allowed & known)
    if bit_count(allowed & ~(with_nan | sure & known)) >= _MANY_UNDECIDED and root.row != NO_ROW:
        progress_at(thread.progress, query.place).undecided = allowed & ~with_nan
        allowed &= with_nan
    while allowed:
        bit = trailing_zeros(allowed)
        allowed ^= 1 << bit
        low, high = float(np.float64(bounds[bit])), float(np.float64(bounds[BLOCK + bit]))
        if with_nan >> bit & 1:
            low, high = nan_key, EXACT
        elif not known >> bit & 1:
            low, high = np.nan, inf
        collector.offer(table, query, thread, low, high, first + bit)


@inline
def _beaten_in_their_groups(thread: Thread, query: Query, first: int, rows: int) -> int:
    """One full group may have many rows that reach the threshold, so they are dropped together."""
    caps = records.groups_at(records.params_at(query.params, 0).groups, 0)
    beaten, bounds = 0, float32_at(thread.bounds)
    while rows:
        row = first + trailing_zeros(rows)
        tally = groups.tally_of(caps, collector.tallies_of(thread, query), query.k, row)
        if not groups.is_full(caps, tally):
            rows ^= 1 << row - first
            continue
        same, reaching = rows & groups.rows_of_group(caps, first, row), 0
        for top in range(0, BLOCK, LANES):
            reaching |= (load(bounds, BLOCK + top) >= records.tally_at(tally, 0).low) << top
        beaten, rows = beaten | same & ~reaching, rows ^ same
    return beaten
