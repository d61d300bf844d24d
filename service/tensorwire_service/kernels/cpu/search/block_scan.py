"""Sifts one block of rows for every query of a pass."""

from math import inf, isnan

import numpy as np

from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from ..simd.intrinsics import trailing_zeros
from .addresses import Address, float32_at, float64_at, int64_at, prefetch
from .bounds import classified, interval, shares_terms, write_terms
from .collector import NOWHERE, SETTLED, beats, offer, shortlist_of
from .compiling import section
from .exact import key_of_nan, score_rows
from .filters import is_excluded
from .lanes import LANES, bit_count, store
from .quantizer import coded_steps, float_steps, read_block
from .queries import prefetch_filters, wanted_rows
from .records import Pass, Query, Table, Taker, entry_at, query_at, request_at, table_at
from .tiles import GROUP, HEAD_BYTES, block_bytes, multiply

# Making a float32 block takes about as long as multiplying it by this many groups of queries.
_READING_GROUPS = 2
# How many bytes ahead a single stream is prefetched.
_STREAM_AHEAD = 3072
# With so many of a float32 block's rows left for a query, they are scored at once.
_MANY_CANDIDATES = 16


@section
def scan_block(plan: Pass, taker: Taker, is_coded: bool, position: int, following: int) -> None:
    """Between them, the loops over this block prefetch all of the following one."""
    table, count, first = table_at(plan.table, 0), plan.query_count, position * BLOCK
    groups, pitch = (count + GROUP - 1) // GROUP, plan.operand_bytes
    if is_coded:
        steps, queries = coded_steps(table.width), plan.coded_queries
        size = block_bytes(steps)
        block, ahead = plan.screen + position * size, plan.screen + following * size
        stride = -(-size // max(4 * steps * groups, 1))
        if groups == 1:  # The wait for memory is all that counts, and it is least for one stream.
            for line in range(0, HEAD_BYTES, CACHE_LINE):
                prefetch(block + _STREAM_AHEAD + line)
            ahead, stride = block + _STREAM_AHEAD + HEAD_BYTES, CACHE_LINE
    else:
        steps, queries, block = float_steps(table.width), plan.float_queries, taker.float_block
        size = BLOCK * table.width * table.item_bytes
        stride = -(-size // max(4 * steps * (groups + _READING_GROUPS), 1))
        ahead = table.entries + following * size
        ahead = read_block(table, first, block, taker.staging, ahead, _READING_GROUPS * stride)

    rows, terms_of = min(BLOCK, table.rows - first), query_at(plan.queries, 0)
    write_terms(terms_of, block, table.width, first, rows, taker.terms, taker.staging)
    bounded, with_nan = classified(block)
    for i in range(count):
        if i % GROUP == 0:
            tile = (
                steps,
                pitch,
                stride,
                block + HEAD_BYTES,
                queries + i * pitch,
                taker.products,
                ahead,
            )
            multiply(is_coded, i + 1 < count, tile)
            ahead += 4 * steps * stride
        query = query_at(plan.queries, i)
        prefetch_filters(query, following * BLOCK)
        wanted = wanted_rows(query, first, rows)
        if wanted == 0 or query.k == 0:
            continue
        if not shares_terms(query, terms_of):
            terms_of = query
            write_terms(query, block, table.width, first, rows, taker.terms, taker.staging)
        products = taker.products + i % GROUP * 4 * BLOCK
        reaching = 0
        for top in range(0, BLOCK, LANES):
            reaching |= (
                interval(query, is_coded, products, taker.terms, top)[1] >= query.bar
            ) << top
        known = 0 if query.is_unbounded else bounded
        wanted &= reaching | ~known
        if wanted:
            masks = wanted, known, -1 if isnan(query.norm) else with_nan
            _shortlist_rows(table, taker, query, i, is_coded, products, first, masks)


@section
def _shortlist_rows(
    table: Table,
    taker: Taker,
    query: Query,
    place: int,
    is_coded: bool,
    products: Address,
    first: int,
    masks: tuple[int, int, int],
) -> None:
    """`masks` are the rows to consider, those that have bounds, and those whose score is NaN."""
    wanted, known, with_nan = masks
    heap, bounds = shortlist_of(taker, query), float32_at(taker.bounds)
    root, nan_key, passing = entry_at(heap, 0), key_of_nan(request_at(query.request, 0)), 0
    if not beats(nan_key, first, root):
        wanted &= ~with_nan
    if not wanted:
        return
    for top in range(0, BLOCK, LANES):
        lows, highs = interval(query, is_coded, products, taker.terms, top)
        store(bounds, top, lows)
        store(bounds, BLOCK + top, highs)
        passing |= (highs > root.low) << top
    # A later row loses a tie. The bar was compared as float32, so it must be one.
    if first > root.row and np.float32(root.low) == root.low:
        wanted &= passing | ~known
    # Where the bounds tell little, the rows are best scored now, while they are in the cache.
    scored = wanted & ~with_nan
    count = bit_count(scored)
    if is_coded or count < _MANY_CANDIDATES or root.row == NOWHERE:
        scored = 0
    else:
        score_rows(table, query, first, scored, taker.keys, taker.staging)
        taker.rows_scored += count
    doubtful = int64_at(taker.doubtful_counts)[place]
    while wanted:
        lane = trailing_zeros(wanted)
        wanted ^= 1 << lane
        low, high = float(np.float64(bounds[lane])), float(np.float64(bounds[BLOCK + lane]))
        if scored >> lane & 1:
            low, high = float64_at(taker.keys)[lane], SETTLED
            if not low >= root.low:
                continue
        elif with_nan >> lane & 1:
            low, high = nan_key, SETTLED
        elif not known >> lane & 1:
            low, high = np.nan, inf
        # A doubtful row is looked up only if it comes to be scored.
        if not (beats(low, first + lane, root) and is_excluded(query, first + lane)):
            doubtful = offer(table, query, taker, heap, doubtful, low, high, first + lane)
    int64_at(taker.doubtful_counts)[place] = doubtful
    if root.low > query.bar:
        query.bar = root.low
