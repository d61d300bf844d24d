"""Runs passes over a table: lays out their memory, and shares them among the threads."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import ceil, gcd

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..simd.addresses import NULL, Address, address_of, record_dtype
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from .bounds import TERMS_BYTES
from .collector import CANDIDATE_BYTES, candidates_for
from .costs import results_cost, search_cost
from .exact import PARTIAL_SUMS
from .quantizer import QuantizedIndex, find_centre, float_block_bytes, staging_bytes, table_record
from .records import Progress, Queries, Query, Scan, Thread, as_array, query_records
from .runs import LONGEST_RUN, begin_scan, end_scan, scan_runs
from .tiles import GROUP

# A thread takes so many blocks at a time. Long runs are read faster, which counts with few queries.
# Short ones share out evenly, and raise the threshold sooner in a table sorted by score.
_RUNS_A_THREAD = 16
# A pass has no more scratch than this for each thread, unless one query needs more.
_MOST_SCRATCH = 8 << 20
# A pass's candidates have at most this many entries, which take a fraction of a second to score.
MOST_SCORED = 1 << 28
# The threshold starts low, and in a sorted table it stays low for about this many runs.
_RUNS_ON_CREDIT = 2
_GOLDEN_SECTION = 0.618
# About this many rows are reranked for each result.
_SCORED_A_RESULT = 4


@lru_cache
def _operand_bytes(width: int) -> int:
    """An odd number of cache lines keeps a group's queries from competing for one set."""
    return (4 * (width + 4) // CACHE_LINE + 1 | 1) * CACHE_LINE


def _vector_bytes(width: int) -> int:
    return 8 * (width + -width % PARTIAL_SUMS)


@lru_cache
def _query_bytes(width: int) -> int:
    return record_dtype(Query).itemsize + _vector_bytes(width) + 2 * _operand_bytes(width)


@lru_cache
def _thread_scratch(width: int) -> tuple[int, ...]:
    """The sizes of a `Thread`'s last eight fields."""
    products, bounds, run = 4 * GROUP * BLOCK, 4 * 2 * BLOCK, 8 * LONGEST_RUN * BLOCK
    block, staging = float_block_bytes(width), staging_bytes(width)
    return block, staging, products, TERMS_BYTES, bounds, 16, run, run


def _heap_bytes(queries: Queries) -> int:
    return candidates_for(queries.k, queries.has_groups) * CANDIDATE_BYTES


def _capacity(width: int, queries: Queries) -> int:
    """How many such queries one pass takes."""
    by_memory = _MOST_SCRATCH // (_query_bytes(width) + _heap_bytes(queries))
    by_time = MOST_SCORED // (candidates_for(queries.k) * (width + 1))
    return max(min(TUNING.max_pass_queries, by_memory, by_time), 1)


def scratch_bytes(width: int, queries: Queries, thread_count: int) -> int:
    """The most that passes for these queries hold at once."""
    count = min(len(queries.numbers), _capacity(width, queries))
    for_queries = (count + GROUP + 1) * _query_bytes(width) + count * _heap_bytes(queries)
    return thread_count * (for_queries + sum(_thread_scratch(width)))


def scan(
    ctx: ExecContext, table: Tensor, index: QuantizedIndex | None, batch: Sequence[Queries]
) -> None:
    """Answer these queries, in one pass unless they are too many or want too many results."""
    if len(batch) == 1 == len(batch[0].numbers):
        Pass(ctx, table, index, batch).run()
        return
    fitting: list[Queries] = []
    filled = 0.0
    for queries in batch:
        numbers, weight = queries.numbers, 1 / (_capacity(table.shape[1], queries) + 0.5)
        while numbers:
            if taken := numbers[: int((1 - filled) / weight)]:
                fitting.append(queries._replace(numbers=taken))
                filled += weight * len(taken)
            if numbers := numbers[len(taken) :]:
                Pass(ctx, table, index, fitting).run()
                fitting, filled = [], 0.0
    if fitting:
        Pass(ctx, table, index, fitting).run()


def _scattering_step(runs: int) -> int:
    """Its multiples reach every run once, and any number of them lie evenly over the table."""
    step = int(runs * _GOLDEN_SECTION)
    while gcd(step, runs) != 1:
        step += 1
    return step


class Pass:
    """One reading of the table. It owns the records and scratch that kernels know by address."""

    def __init__(
        self,
        ctx: ExecContext,
        table: Tensor,
        index: QuantizedIndex | None,
        batch: Sequence[Queries],
    ) -> None:
        self._ctx, self._queries = ctx, query_records(batch)
        (rows, width), count = table.shape, len(self._queries)
        even = rows // (BLOCK * _RUNS_A_THREAD * ctx.pool.threads)
        tiles = -(-count // GROUP)
        # Narrow filters need long runs, so that each has enough rows to prefetch.
        busy_tiles = ceil(sum(each.share * len(each.numbers) for each in batch) / GROUP)
        run_blocks = max(min(LONGEST_RUN // max(busy_tiles, 1), even), TUNING.min_run_blocks)
        runs = -(-rows // (run_blocks * BLOCK))
        results = sum(each.k * len(each.numbers) for each in batch)
        self._scoring_cost = results_cost(width, table.itemsize, results)
        scanning = search_cost(rows, width, table.itemsize, count, 0, index is not None)
        self._cost = self._scoring_cost + scanning * min(sum(each.share for each in batch), 1)
        thread_count = min(ctx.pool.threads, runs) if ctx.is_worth_splitting(self._cost) else 1

        heaps = sum(_heap_bytes(each) * len(each.numbers) for each in batch)
        own = [heaps, count * record_dtype(Progress).itemsize, *_thread_scratch(width)]
        # A last group that is short reads on past the last query.
        pitch = _operand_bytes(width)
        operands, vectors = (count + GROUP) * pitch, count * _vector_bytes(width)
        places = self._allocate([8, operands, operands, pitch, vectors, *own * thread_count])
        next_run, coded_queries, float_queries, centre, vectors, *owns = places
        credit = heaps // CANDIDATE_BYTES + _RUNS_ON_CREDIT * run_blocks * BLOCK * tiles
        threads = [
            (-1, credit, 0, 0, *owns[i : i + len(own)]) for i in range(0, len(owns), len(own))
        ]
        self.threads = np.array(threads, record_dtype(Thread))
        self._table = table_record(table, centre if index is None else address_of(index.centre))
        self._scan = Scan(
            table=address_of(self._table),
            blocks=NULL if index is None else address_of(index.blocks),
            queries=address_of(self._queries),
            query_count=count,
            coded_queries=coded_queries,
            float_queries=float_queries,
            operand_bytes=pitch,
            run_blocks=run_blocks,
            runs=runs,
            run_step=_scattering_step(runs),
            next_run=next_run,
            kept_rows_factor=TUNING.kept_rows_factor,
            threads=address_of(self.threads),
            thread_count=thread_count,
        )
        self._record = as_array(self._scan)
        ctx.deadline.check()
        if index is None:
            find_centre(ctx, self._scan.table, self.threads["staging"].item(0))
        begin_scan(ctx, address_of(self._record), vectors, TUNING.spare_candidates)

    def _allocate(self, sizes: Sequence[int]) -> list[Address]:
        """Gives the addresses of pieces of these sizes, each on a cache line of its own."""
        starts = [0, *accumulate([size + -size % CACHE_LINE for size in sizes])]
        self._memory = np.empty(starts.pop() + CACHE_LINE, np.uint8)
        first = address_of(self._memory)
        return [first + -first % CACHE_LINE + start for start in starts]

    def run(self) -> None:
        self._ctx.split(self.scan_on_threads, len(self.threads), self._cost)
        self._ctx.split(self._end, len(self.threads), _SCORED_A_RESULT * self._scoring_cost)

    def scan_on_threads(self, start: int, stop: int) -> None:
        try:
            for thread in range(start, stop):
                while scan_runs(self._ctx, address_of(self._record), thread):
                    self._ctx.deadline.check()
        except KeyboardInterrupt:  # The other threads then find no more runs to take.
            ctypes.c_int64.from_address(self._scan.next_run).value = self._scan.runs
            raise

    def _end(self, start: int, stop: int) -> None:
        first, last = (len(self._queries) * each // len(self.threads) for each in (start, stop))
        end_scan(self._ctx, address_of(self._record), start, first, last)
