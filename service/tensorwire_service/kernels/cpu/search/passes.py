"""Runs passes over a table: lays out their memory, and shares them among the threads."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import gcd

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.work import Share, Work
from ..simd.blocks import BLOCK
from ..simd.emitting import CACHE_LINE
from . import scan
from .addresses import ABSENT, Address, address_of, record_dtype
from .bounds import TERMS_BYTES
from .collector import ENTRY_BYTES
from .exact import PARTIAL_SUMS
from .parts import Part
from .quantizer import Screen, described, find_centre, float_block_bytes, staging_bytes
from .records import Pass, Query, Taker
from .tiles import GROUP

# More queries in a pass would save no time on each, and keep the first of them waiting longer.
MOST_QUERIES = 256
# A thread takes so many blocks at a time. Long runs are read faster, which counts with few queries.
# Short ones share out evenly, and raise the bar sooner in a table that is sorted by score.
SHORTEST_RUN, _LONGEST_RUN, _RUNS_A_THREAD = 8, 64, 16
# Room for doubtful rows that any shortlist has. With less, rows are scored that need not be.
SPARE_ENTRIES = 256
# Unless one query needs more, a pass has no more scratch than this for each thread,
_MOST_SCRATCH = 8 << 20
# and its shortlists name no more table entries than can be scored in a fraction of a second.
MOST_SCORED = 1 << 28
# In bytes moved: what one does in the time of this many multiplications, and what a result costs.
_CODES_A_BYTE, _FLOATS_A_BYTE, _RESULT_COST = 16, 4, 4096
# At first the bar is low, and in a sorted table it stays so for about this many whole runs.
_RUNS_ON_CREDIT = 2
_NO_TURN = -1
_GOLDEN_SECTION = 0.618
# About how many rows are scored at the end for each that is wanted.
_SCORED_A_RESULT = 4


def search_cost(rows: int, width: int, item_bytes: int, queries: int, k: int) -> float:
    """Of searching without the int8 copy."""
    each = rows * (width + BLOCK) / _FLOATS_A_BYTE + k * (_RESULT_COST + width * item_bytes)
    return rows * width * item_bytes + queries * each


def _entries(k: int) -> int:
    return (1 + scan.DOUBTFUL_A_RESULT) * k + SPARE_ENTRIES


def _operand_bytes(width: int) -> int:
    """An odd number of lines, so that a group's queries do not compete for a place in the cache."""
    return (4 * (width + 4) // CACHE_LINE + 1 | 1) * CACHE_LINE


def _vector_bytes(width: int) -> int:
    return 8 * (width + -width % PARTIAL_SUMS)


def _query_bytes(width: int) -> int:
    return record_dtype(Query).itemsize + _vector_bytes(width) + 2 * _operand_bytes(width)


def _taker_scratch(width: int) -> list[int]:
    """The sizes of a `Taker`'s last six fields."""
    products, bounds, keys = 4 * GROUP * BLOCK, 4 * 2 * BLOCK, 8 * (BLOCK + 1)
    return [float_block_bytes(width), staging_bytes(width), products, TERMS_BYTES, bounds, keys]


def _capacity(width: int, k: int) -> int:
    """How many such queries one pass takes."""
    by_memory = _MOST_SCRATCH // (_query_bytes(width) + _entries(k) * ENTRY_BYTES)
    return max(min(MOST_QUERIES, by_memory, MOST_SCORED // (_entries(k) * (width + 1))), 1)


def scratch_bytes(width: int, queries: int, k: int, threads: int) -> int:
    """The most that passes for these queries hold at once."""
    queries = min(queries, _capacity(width, k))
    for_queries = (queries + GROUP + 1) * _query_bytes(width) + queries * _entries(k) * ENTRY_BYTES
    return threads * (for_queries + sum(_taker_scratch(width)))


def answer(work: Work, table: Tensor, screen: Screen | None, shares: list[Share[Part]]) -> None:
    """Answer these queries, in one pass unless they are too many or want too many results."""
    for queries in _batches(table.shape[1], shares):
        _one_pass(work, table, screen, queries)


def _batches(width: int, shares: list[Share[Part]]) -> Iterator[list[tuple[Part, int]]]:
    batch: list[tuple[Part, int]] = []
    filled = 0.0
    for part, start, stop in shares:
        weight = 1 / (_capacity(width, part.k) + 0.5)
        for number in range(start, stop):
            if filled + weight > 1:
                yield batch
                batch, filled = [], 0.0
            batch.append((part, number))
            filled += weight
    if batch:
        yield batch


def _carved(sizes: Sequence[int]) -> tuple[Tensor, list[Address]]:
    """One allocation, and where pieces of these sizes start in it, each on a line of its own."""
    starts = list(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))
    memory = np.empty(starts.pop() + CACHE_LINE, np.uint8)
    first = address_of(memory)
    first += -first % CACHE_LINE
    return memory, [first + start for start in starts]


def _runs(rows: int, run_blocks: int) -> int:
    return -(-rows // (run_blocks * BLOCK))


def _scattering_step(runs: int) -> int:
    """Its multiples reach every run once, and any number of them lie evenly over the table."""
    step = int(runs * _GOLDEN_SECTION)
    while gcd(step, runs) != 1:
        step += 1
    return step


class _Layout:
    """The records and scratch of one pass. Kernels know them by address, so this must be held."""

    def __init__(
        self,
        table: Tensor,
        screen: Screen | None,
        queries: list[tuple[Part, int]],
        run_blocks: int,
        threads: int,
    ) -> None:
        (rows, width), count = table.shape, len(queries)
        self._queries = np.zeros(count, record_dtype(Query))
        self._queries["request"] = [part.request for part, _ in queries]
        self._queries["number"] = [number for _, number in queries]

        entries, pitch = sum(_entries(part.k) for part, _ in queries), _operand_bytes(width)
        own = [entries * ENTRY_BYTES, 8 * count, *_taker_scratch(width)]
        # A last group that is short reads on past the last query.
        operands, vectors = (count + GROUP) * pitch, count * _vector_bytes(width)
        self._memory, places = _carved([8, operands, operands, pitch, vectors, *own * threads])
        next_turn, coded_queries, float_queries, centre, self.vectors, *owns = places

        credit = entries + _RUNS_ON_CREDIT * run_blocks * BLOCK * count
        starts = range(0, len(owns), len(own))
        takers = [(_NO_TURN, credit, 0, *owns[at : at + len(own)]) for at in starts]
        self.takers = np.array(takers, record_dtype(Taker))
        self._table = described(table, centre if screen is None else address_of(screen.centre))
        self.table, runs = address_of(self._table), _runs(rows, run_blocks)
        record = Pass(
            table=self.table,
            screen=ABSENT if screen is None else address_of(screen.blocks),
            queries=address_of(self._queries),
            query_count=count,
            coded_queries=coded_queries,
            float_queries=float_queries,
            operand_bytes=pitch,
            run_blocks=run_blocks,
            runs=runs,
            run_step=_scattering_step(runs),
            next_turn=next_turn,
            takers=address_of(self.takers),
            taker_count=threads,
        )
        self._record = np.array([record], record_dtype(Pass))
        self.record = address_of(self._record)


def _one_pass(
    work: Work, table: Tensor, screen: Screen | None, queries: list[tuple[Part, int]]
) -> None:
    (rows, width), count = table.shape, len(queries)
    even = rows // (BLOCK * _RUNS_A_THREAD * work.pool.threads)
    run_blocks = max(min(_LONGEST_RUN // -(-count // GROUP), even), SHORTEST_RUN)
    scoring_cost = sum(part.k for part, _ in queries) * (_RESULT_COST + width * table.itemsize)
    if screen is None:
        cost = scoring_cost + search_cost(rows, width, table.itemsize, count, 0)
    else:
        cost = scoring_cost + screen.blocks.size * (1 + count / _CODES_A_BYTE)
    threads = (
        min(work.pool.threads, _runs(rows, run_blocks)) if work.is_worth_splitting(cost) else 1
    )
    layout = _Layout(table, screen, queries, run_blocks, threads)

    def take_runs(start: int, stop: int) -> None:
        for taker in range(start, stop):
            while scan.scan(work, layout.record, taker):
                work.deadline.check()

    def finish(start: int, stop: int) -> None:
        scan.finish(work, layout.record, start, count * start // threads, count * stop // threads)

    work.deadline.check()
    if screen is None:
        find_centre(work, layout.table, layout.takers["staging"].item(0))
    scan.prepare(work, layout.record, layout.vectors, SPARE_ENTRIES)
    work.split(take_runs, threads, cost)
    work.split(finish, threads, _SCORED_A_RESULT * scoring_cost)
