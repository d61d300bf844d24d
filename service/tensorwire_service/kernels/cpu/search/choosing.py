"""Chooses how a search runs: in shared passes, in passes of its own, or by sorting."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.work import Scan, Share, Work
from ...layout import even_offsets, running_offsets
from ..elementwise import contiguous
from . import passes
from .parts import Part, Question
from .ranking import rank_all
from .screen import WIDEST, Screen

# A column with fewer entries or rows is scanned sooner than a request can change threads.
LARGE_COLUMN, MANY_ROWS = 1 << 19, 1024
# The int8 copy of narrower rows would be no smaller than they are.
NARROWEST_SCREENED = 8
# A search for more results than this runs alone, since it would hold up its company.
MOST_SHARED_RESULTS = 4096
# Between these two values of k, to want more than one row in so many is faster by sorting.
ALWAYS_SHORTLISTED, MOST_SHORTLISTED, SORTED_SHARE = 256, 1 << 16, 16
# With few rows and enough queries, threads share out the queries, and so keep one shortlist each.
_FEW_ROWS, _QUERIES_A_THREAD = 1 << 14, 16


class Resident(NamedTuple):
    """A table that outlasts the request."""

    # Searches with equal keys share their scans.
    key: Hashable
    # Gives the int8 copy, if that is ready.
    screen: Callable[[Work], Screen | None]


def best_rows(
    work: Work,
    table: Tensor,
    column: Resident | None,
    k: int,
    count: int,
    ask: Callable[[], Question],
) -> tuple[Ragged, Ragged]:
    """The scores and positions of the best k rows for each of `count` queries.

    `ask` is called once, whereas a served step that waits for a shared scan runs twice.
    """
    (rows, width), k = table.shape, min(k, len(table))
    column = column if is_large(rows, width) and count * k else None

    def prepare() -> Part:
        part = Part(work, ask(), even_offsets(work, count, k), k)
        work.budget.reserve(passes.scratch_bytes(width, count, k, work.pool.threads))
        return part

    if column and k <= MOST_SHARED_RESULTS and not _is_sorted_whole(table, k):
        run = partial(_run, table, column)
        scan: Scan[Part] = Scan(column.key, run, passes.MOST_QUERIES)
        return work.shared_scan(scan, count, prepare).results(work)
    work.lane.foresee(passes.search_cost(rows, width, table.itemsize, count, k))
    question = ask()
    part = Part(work, question, *_slots(work, question, k))
    if not part.k:
        part.counts[:] = 0
    elif _is_sorted_whole(table, part.k):
        rank_all(work, contiguous(work, table), part)
    else:
        _run_alone(work, contiguous(work, table), column, part)
    return part.results(work)


def is_large(rows: int, width: int) -> bool:
    """Whether a column of this shape has an int8 copy, and shares its scans."""
    return rows * width >= LARGE_COLUMN and rows >= MANY_ROWS and width <= WIDEST


def _is_sorted_whole(table: Tensor, k: int) -> bool:
    rows, width = table.shape
    most = min(max(rows // SORTED_SHARE, ALWAYS_SHORTLISTED), MOST_SHORTLISTED)
    return k > most or width > WIDEST or k * width > passes.MOST_SCORED


def _slots(work: Work, question: Question, k: int) -> tuple[Tensor, int]:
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


def _run(table: Tensor, column: Resident, work: Work, shares: list[Share[Part]]) -> None:
    passes.answer(work, table, _screen(work, table, column), shares)


def _run_alone(work: Work, table: Tensor, column: Resident | None, part: Part) -> None:
    (rows, width), count, screen = table.shape, len(part.counts), _screen(work, table, column)
    work.budget.reserve(passes.scratch_bytes(width, count, part.k, work.pool.threads))
    if rows > _FEW_ROWS or count < _QUERIES_A_THREAD * work.pool.threads:
        passes.answer(work, table, screen, [Share(part, 0, count)])
        return
    cost = passes.search_cost(rows, width, table.itemsize, count, part.k)
    size = min(-(-count // work.pool.threads), passes.MOST_QUERIES)

    def task(start: int, stop: int) -> None:
        share = Share(part, start * size, min(stop * size, count))
        passes.answer(work.for_tile(), table, screen, [share])

    work.split(task, -(-count // size), cost)


def _screen(work: Work, table: Tensor, column: Resident | None) -> Screen | None:
    return column.screen(work) if column and table.shape[1] >= NARROWEST_SCREENED else None
