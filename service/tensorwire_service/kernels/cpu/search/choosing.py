"""Chooses how a search runs: elsewhere, in shared passes, in passes of its own, or by sorting."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.work import Scan, Share, Versioned, Work
from ...layout import even_offsets, running_offsets
from ...scanning import Ask, DelegatingWork, Locator, Scanner, SearchParams, SearchResult
from ..pointwise.drivers import contiguous
from . import passes
from .brute_force import search_by_sorting
from .delegating import MERGE_BYTES, DelegatedPart, asks_of
from .parts import SearchTask
from .quantizer import WIDEST, QuantizedIndex

# A column with fewer entries or rows is scanned sooner than a request can change threads.
LARGE_COLUMN, MANY_ROWS = 1 << 19, 1024
# The int8 copy of narrower rows would be no smaller than they are.
NARROWEST_QUANTIZED = 8
# A search for more results than this runs alone, since it would hold up its company.
MOST_SHARED_RESULTS = 4096
# Between these two values of k, to want more than one row in so many is faster by sorting.
ALWAYS_IN_A_HEAP, MOST_IN_A_HEAP, SORTED_SHARE = 256, 1 << 16, 16
# With few rows and enough queries, threads share out the queries, and so keep one shortlist each.
_FEW_ROWS, _QUERIES_A_THREAD = 1 << 14, 16


class Resident(NamedTuple):
    """A table that outlasts the request."""

    # Searches with equal keys share their scans.
    key: Versioned
    # Gives the int8 copy, if that is ready.
    screen: Callable[[Work], QuantizedIndex | None]
    # For a `Scanner`.
    locator: Locator | None = None


def best_rows(
    work: Work,
    table: Tensor,
    column: Resident | None,
    k: int,
    count: int,
    ask: Callable[[], SearchParams],
) -> tuple[Ragged, Ragged]:
    """The scores and positions of the best k rows for each of `count` queries.

    `ask` is called once, whereas a served step that waits for a shared scan runs twice.
    """
    (rows, width), k = table.shape, min(k, len(table))
    has_work = count * k * width > 0
    if type(work) is DelegatingWork and column and has_work and work.scanner.takes(table, k):
        return _delegate(work, table, column, k, count, ask)
    column = column if is_large(rows, width) and count * k else None

    def prepare() -> SearchTask:
        part = SearchTask(work, ask(), even_offsets(work, count, k), k)
        work.budget.reserve(passes.scratch_bytes(width, count, k, work.pool.threads))
        return part

    if column and _can_share(table, k):
        run = partial(_run, table, column)
        scan: Scan[SearchTask] = Scan(column.key, run, passes.MOST_QUERIES)
        return work.shared_scan(scan, count, prepare).results(work)
    work.lane.foresee(passes.search_cost(rows, width, table.itemsize, count, k))
    question = ask()
    part = SearchTask(work, question, *_slots(work, question, k))
    _answer_alone(work, table, column, part)
    return part.results(work)


def _answer_alone(work: Work, table: Tensor, column: Resident | None, part: SearchTask) -> None:
    if not part.k:
        part.counts[:] = 0
    elif _is_sorted_whole(table, part.k):
        search_by_sorting(work, contiguous(work, table), part)
    else:
        _run_alone(work, contiguous(work, table), column, part)


def _delegate(
    work: DelegatingWork,
    table: Tensor,
    column: Resident,
    k: int,
    count: int,
    ask: Callable[[], SearchParams],
) -> tuple[Ragged, Ragged]:
    # Those who want many results have a line of their own, and go a query at a time.
    capacity = passes.MOST_QUERIES if k <= MOST_SHARED_RESULTS else 1
    key = Versioned((column.key.subject, "elsewhere", capacity), column.key.version)

    def prepare() -> DelegatedPart:
        question, at_once = ask(), min(count, capacity)
        part = DelegatedPart(work, question, *_slots(work, question, k))
        work.budget.reserve(at_once * part.k * MERGE_BYTES)
        if capacity > 1:  # It may be scanned here after all.
            work.budget.reserve(passes.scratch_bytes(table.shape[1], count, k, work.pool.threads))
        return part

    run = partial(_run_elsewhere, work.scanner, table, column)
    scan: Scan[DelegatedPart] = Scan(key, run, capacity, is_remote=True)
    part = work.shared_scan(scan, count, prepare)
    work.report = part.report
    work.device = str(part.report.get("device", work.device))
    return part.results(work)


def _run_elsewhere(
    scanner: Scanner,
    table: Tensor,
    column: Resident,
    work: Work,
    shares: list[Share[DelegatedPart]],
) -> None:
    assert column.locator
    answers, report = scanner.scan(work, column.locator, table, asks_of(shares))
    left: list[Share[SearchTask]] = []
    for (part, start, stop), found in zip(shares, answers, strict=True):
        if found is None:
            left.append(Share(part, start, stop))
        else:
            part.take(start, found)
            part.report = report
    if left:
        _run(table, column, work, left)


def answer_asks(
    work: Work, table: Tensor, column: Resident, asks: Sequence[Ask]
) -> list[SearchResult]:
    """For a scan that another process has handed over. All that can, share one pass."""
    parts = [
        SearchTask(work, question, *_slots(work, question, min(k, len(table))))
        for question, k, *_ in asks
    ]
    shared = [part for part in parts if part.k and _can_share(table, part.k)]
    _run(table, column, work, [Share(part, 0, len(part.counts)) for part in shared])
    for part in parts:
        if part not in shared:
            _answer_alone(work, table, column, part)
    results = (part.results(work) for part in parts)
    return [SearchResult(scores.values, rows.values, rows.offsets) for scores, rows in results]


def is_large(rows: int, width: int) -> bool:
    """Whether a column of this shape has an int8 copy, and shares its scans."""
    return rows * width >= LARGE_COLUMN and rows >= MANY_ROWS and width <= WIDEST


def _can_share(table: Tensor, k: int) -> bool:
    return k <= MOST_SHARED_RESULTS and not _is_sorted_whole(table, k)


def _is_sorted_whole(table: Tensor, k: int) -> bool:
    rows, width = table.shape
    most = min(max(rows // SORTED_SHARE, ALWAYS_IN_A_HEAP), MOST_IN_A_HEAP)
    return k > most or width > WIDEST or k * width > passes.MOST_SCORED


def _slots(work: Work, question: SearchParams, k: int) -> tuple[Tensor, int]:
    """Where each query's results go, and the most that one has. A huge k may mean all rows."""
    count, where = len(question.queries), question.where
    if where is None or k <= MOST_SHARED_RESULTS or not count:
        return even_offsets(work, count, k), k * bool(count)
    flags, room = np.atleast_2d(where), work.budget.empty((count,), INT64)

    def task(start: int, stop: int) -> None:
        room[start:stop] = [min(np.count_nonzero(each), k) for each in flags[start:stop]]

    work.split(task, len(flags), flags.size)
    room[len(flags) :] = room[0]
    return running_offsets(work, room), int(room.max())


def _run(table: Tensor, column: Resident, work: Work, shares: list[Share[SearchTask]]) -> None:
    passes.answer(work, table, _screen(work, table, column), shares)


def _run_alone(work: Work, table: Tensor, column: Resident | None, part: SearchTask) -> None:
    (rows, width), count, index = table.shape, len(part.counts), _screen(work, table, column)
    work.budget.reserve(passes.scratch_bytes(width, count, part.k, work.pool.threads))
    if rows > _FEW_ROWS or count < _QUERIES_A_THREAD * work.pool.threads:
        passes.answer(work, table, index, [Share(part, 0, count)])
        return
    cost = passes.search_cost(rows, width, table.itemsize, count, part.k)
    size = min(-(-count // work.pool.threads), passes.MOST_QUERIES)

    def task(start: int, stop: int) -> None:
        share = Share(part, start * size, min(stop * size, count))
        passes.answer(work.for_tile(), table, index, [share])

    work.split(task, -(-count // size), cost)


def _screen(work: Work, table: Tensor, column: Resident | None) -> QuantizedIndex | None:
    has_copy = is_large(*table.shape) and table.shape[1] >= NARROWEST_QUANTIZED
    return column.screen(work) if column and has_copy else None
