"""The kernels of a pass: get ready, scan the table on each thread, and join the threads' lists."""

from math import inf, isnan

import numpy as np

from ..blocks import BLOCK
from ..intrinsics import trailing_zeros
from ..jit import helper, kernel
from .addresses import ABSENT, Address, float32_at, int64_at, prefetch, take_turn
from .bounds import classified, code_query, interval, write_terms
from .exact import PARTIAL_SUMS, key_of_nan
from .lanes import LANES, store
from .queries import describe_query, is_excluded, wanted_rows, write_result
from .records import (
    Pass,
    Query,
    Table,
    Taker,
    entry_at,
    pass_at,
    query_at,
    request_at,
    table_at,
    taker_at,
)
from .screen import coded_steps, float_steps, read_block
from .shortlists import ENTRY_BYTES, NOWHERE, SETTLED, beats, clear, offer, prune, settle, sink
from .tiles import (
    GROUP,
    HEAD_BYTES,
    block_bytes,
    codes_by_group,
    codes_by_one,
    floats_by_group,
    floats_by_one,
)

# A shortlist has k entries for its heap, and for doubtful rows this many times k, and some spare.
DOUBTFUL_A_RESULT = 2
# A call returns after about this many multiplications: a fraction of a second, even from a disk.
_MULTIPLICATIONS_A_CALL = 1 << 32
# In those terms: reading an entry from memory, and scoring an entry exactly.
_READING, _SCORING = 16, 8
# A float32 block takes longer than an int8 one by the time to score this many rows, and so many
# more for each query. While the int8 copy is not used, a thread earns a share of that to try again.
_ROWS_A_FLOAT_BLOCK, _ROWS_A_FLOAT_QUERY, _RETRY_SHARE = 20, 3, 1 / 16
# Making a float32 block takes about as long as multiplying it by this many groups of queries.
_READING_GROUPS = 2


@kernel(warm=["int64"])
def prepare(record: Address, vectors: Address, spare: int) -> None:
    plan = pass_at(record, 0)
    table, entries = table_at(plan.table, 0), 0
    int64_at(plan.next_turn)[0] = 0
    for word in range((plan.query_count + GROUP) * plan.operand_bytes // 8):
        int64_at(plan.coded_queries)[word] = int64_at(plan.float_queries)[word] = 0
    for i in range(plan.query_count):
        query, operand = query_at(plan.queries, i), i * plan.operand_bytes
        describe_query(table, query, vectors + 8 * i * (table.width + -table.width % PARTIAL_SUMS))
        code_query(query, table.width, plan.coded_queries + operand, plan.float_queries + operand)
        query.shortlist, query.room = entries, DOUBTFUL_A_RESULT * query.k + spare
        entries += query.k + query.room
        for number in range(plan.taker_count):
            taker = taker_at(plan.takers, number)
            clear(_heap(taker, query), query.k)
            int64_at(taker.doubtful_counts)[i] = 0


@helper
def _heap(taker: Taker, query: Query) -> Address:
    return taker.shortlists + query.shortlist * ENTRY_BYTES


@helper
def _first_block(plan: Pass, turn: int) -> int:
    """Runs come in a scattered order, so that a table sorted by score raises the bar early too."""
    return turn * plan.run_step % plan.runs * plan.run_blocks


@helper
def _make_room(table: Table, query: Query, taker: Taker, heap: Address, doubtful: int) -> int:
    doubtful = prune(heap, query.k, doubtful)
    if 2 * doubtful <= query.room:
        return doubtful
    settle(table, query, taker, heap, doubtful)
    return 0


@kernel(warm=["int64"])
def scan(record: Address, number: int) -> bool:
    """Take runs of blocks for a while, as one of the threads. Gives whether to call again."""
    plan = pass_at(record, 0)
    table, taker = table_at(plan.table, 0), taker_at(plan.takers, number)
    width, count, spent = table.width, plan.query_count, 0
    blocks, groups = (table.rows + BLOCK - 1) // BLOCK, (count + GROUP - 1) // GROUP
    terms, bounds = float32_at(taker.terms), float32_at(taker.bounds)
    doubtful = int64_at(taker.doubtful_counts)
    if taker.turn < 0:
        taker.turn = take_turn(plan.next_turn)
    while taker.turn < plan.runs and spent < _MULTIPLICATIONS_A_CALL:
        start, scored = _first_block(plan, taker.turn), taker.rows_scored
        stop = min(start + plan.run_blocks, blocks)
        taker.turn = take_turn(plan.next_turn)
        is_coded = plan.screen != ABSENT and taker.credit > 0
        if is_coded:
            steps, operands, source = coded_steps(width), plan.coded_queries, plan.screen
            source_bytes, shares = block_bytes(steps), groups
        else:
            steps, operands, source = float_steps(width), plan.float_queries, table.entries
            source_bytes, shares = BLOCK * width * table.item_bytes, groups + _READING_GROUPS
        # Between them, the loops over this block prefetch all of the next.
        stride = -(-source_bytes // max(4 * steps * shares, 1))
        for position in range(start, stop):
            first, rows = position * BLOCK, min(BLOCK, table.rows - position * BLOCK)
            following = position + 1 if position + 1 < stop else _first_block(plan, taker.turn)
            block, ahead = source + position * source_bytes, source + following * source_bytes
            if not is_coded:
                block = taker.float_block
                ahead = read_block(
                    table, first, block, taker.staging, ahead, _READING_GROUPS * stride
                )
            bounded, with_nan = classified(block)
            metric, bias = -1, ABSENT
            for i in range(count):
                if i % GROUP == 0:
                    pitch, queries = plan.operand_bytes, operands + i * plan.operand_bytes
                    tile = steps, pitch, stride, block + HEAD_BYTES, queries, taker.products, ahead
                    ahead += 4 * steps * stride
                    if is_coded and i + 1 < count:
                        codes_by_group(tile)
                    elif is_coded:
                        codes_by_one(tile)
                    elif i + 1 < count:
                        floats_by_group(tile)
                    else:
                        floats_by_one(tile)
                query = query_at(plan.queries, i)
                request, heap = request_at(query.request, 0), _heap(taker, query)
                wanted = wanted_rows(query, first, rows)
                if query.where != ABSENT:
                    prefetch(query.where + following * BLOCK * request.where_row_step)
                if wanted == 0 or query.k == 0:
                    continue
                if request.metric != metric or query.bias != bias:
                    metric, bias = request.metric, query.bias
                    write_terms(query, block, width, first, rows, taker.terms, taker.staging)

                products, root = (
                    float32_at(taker.products + i % GROUP * 4 * BLOCK),
                    entry_at(heap, 0),
                )
                reaching = 0
                for top in range(0, BLOCK, LANES):
                    high = interval(query, is_coded, products, terms, top)[1]
                    reaching |= (high >= root.low) << top
                known = 0 if query.is_unbounded else bounded
                wanted &= reaching | ~known
                if wanted == 0:
                    continue

                nan_rows = -1 if isnan(query.norm) else with_nan
                if not beats(key_of_nan(request), first, root):
                    wanted &= ~nan_rows
                passing = 0
                for top in range(0, BLOCK, LANES):
                    low, high = interval(query, is_coded, products, terms, top)
                    store(bounds, top, low)
                    store(bounds, BLOCK + top, high)
                    passing |= (high > root.low) << top
                # A later row loses a tie. The bar was compared as float32, so it must be one.
                if first > root.row and np.float32(root.low) == root.low:
                    wanted &= passing | ~known
                while wanted:
                    lane = trailing_zeros(wanted)
                    wanted ^= 1 << lane
                    least, most = np.float64(bounds[lane]), np.float64(bounds[BLOCK + lane])
                    if nan_rows >> lane & 1:
                        least, most = np.float64(key_of_nan(request)), np.float64(SETTLED)
                    elif not known >> lane & 1:
                        least, most = np.float64(np.nan), np.float64(inf)
                    if is_excluded(query, first + lane):
                        continue
                    doubtful[i] = offer(heap, query.k, doubtful[i], least, most, first + lane)
                    if doubtful[i] == query.room:
                        doubtful[i] = _make_room(table, query, taker, heap, doubtful[i])

        scored = taker.rows_scored - scored
        saving = (stop - start) * (_ROWS_A_FLOAT_BLOCK + _ROWS_A_FLOAT_QUERY * count)
        taker.credit += saving - scored if is_coded else saving * _RETRY_SHARE
        taker.float_blocks += 0 if is_coded else stop - start
        spent += ((stop - start) * BLOCK * (count + _READING) + scored * _SCORING) * (width + BLOCK)
    return taker.turn < plan.runs


@kernel(warm=["int64"])
def finish(record: Address, number: int, start: int, stop: int) -> None:
    """Write the results of these queries, with the scratch of one of the threads."""
    plan = pass_at(record, 0)
    table, taker = table_at(plan.table, 0), taker_at(plan.takers, number)
    for i in range(start, stop):
        query, joined = query_at(plan.queries, i), taker_at(plan.takers, 0)
        request, heap, k = request_at(query.request, 0), _heap(joined, query), query.k
        doubtful = int64_at(joined.doubtful_counts)[i]
        for other in range(1, plan.taker_count):
            theirs = taker_at(plan.takers, other)
            for at in range(k + int64_at(theirs.doubtful_counts)[i]):
                entry = entry_at(_heap(theirs, query), at)
                doubtful = offer(heap, k, doubtful, entry.low, entry.high, entry.row)
                if doubtful == query.room:
                    doubtful = _make_room(table, query, taker, heap, doubtful)
        settle(table, query, taker, heap, doubtful)
        slot, found = int64_at(request.slots)[query.number], 0
        for size in range(k - 1, -1, -1):
            worst, last = entry_at(heap, 0), entry_at(heap, size)
            write_result(table, request, slot + size, worst.low, worst.row)
            found += worst.row != NOWHERE
            sink(heap, size, 0, last.low, SETTLED, last.row)
        int64_at(request.counts)[query.number] = found
