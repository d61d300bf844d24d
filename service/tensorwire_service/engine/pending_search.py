"""Runs the search that a step has asked for, and then finishes that step."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.values import Value

from ..kernels.recording import NeedsEntries
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from ..search import planner
from ..search.params import SearchRequest, SearchResult
from ..search.planner import RemoteScanner, SharedScan
from ..search.tasks import SearchTask
from .locators import locators_of, with_formulas

# A step gives its outputs by name, or asks for a search from whose result it will make them. It
# may then ask for another search instead.
Outcome: TypeAlias = dict[str, Value] | SearchRequest[Any]


class Scans(NamedTuple):
    """Where a request's scans go. Without this, each of its searches runs alone."""

    # The future is done when all of the task's queries are answered.
    submit: Callable[[SharedScan, SearchTask, ExecContext], Future[None]]
    remote: RemoteScanner | None


class PendingSearch:
    """Remembers how far a step has come, so that an interruption never runs its op again."""

    def __init__(self, request: SearchRequest[Any], ctx: ExecContext) -> None:
        self._request, self._ctx = request, ctx
        self._shared: tuple[SharedScan, SearchTask] | None = None
        self._result: SearchResult | None = None
        # The bytes that stay in use across an interruption.
        self.held = ctx.budget.held
        # These are for `explain`: `SearchResult.work`, and the rows of a full scan.
        self._work, self._rows, self._remote_report = np.zeros(3, int), 0, dict[str, Any]()

    def report(self) -> dict[str, Any]:
        in_blocks, one_by_one, scored = self._work.tolist()
        way = "skipping blocks" if in_blocks > one_by_one else "kept rows"
        way = "full scan" if in_blocks + one_by_one >= self._rows else way
        search = {"way": way, "rows_read": in_blocks + one_by_one, "rows_scored": scored}
        return {"search": search, **self._remote_report}

    def advance(self, scans: Scans | None, columns: Iterable[StoredColumn]) -> dict[str, Value]:
        """Returns the step's outputs. `columns` are those that the request has read."""
        while True:
            if self._result is None:
                self._result = self._search(scans, columns)
                self._work += self._result.work
                self._rows += len(self._request.table) * len(self._request.params.queries)
                self._shared, self.held = None, self._ctx.budget.held
            outcome: Outcome = self._request.finish(self._result)
            if isinstance(outcome, dict):
                return outcome
            self._request, self._result, self.held = outcome, None, self._ctx.budget.held

    def _search(self, scans: Scans | None, columns: Iterable[StoredColumn]) -> SearchResult:
        ctx, (table, column, params, _) = self._ctx, self._request
        if self._shared is None:
            task = SearchTask(ctx, table, with_formulas(params, columns))
            if not (scan := scans and planner.shared_scan(ctx, task, column, scans.remote)):
                planner.search_alone(ctx, task, column)
                return planner.result_of(ctx, task, column)
            if scan.remote and params.per_row:
                task.params = task.params.with_columns(locators_of(columns))
            self._shared, self.held = (scan, task), ctx.budget.held
        assert scans
        scan, task = self._shared
        ctx.time_slice.wait_for(task, lambda: scans.submit(scan, task, ctx))
        if task.needs_entries:
            raise NeedsEntries
        self._remote_report, ctx.device = task.report, task.report.get("device", ctx.device)
        return planner.result_of(ctx, task, column)
