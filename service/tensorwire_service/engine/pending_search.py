"""Runs the search that a step has asked for, and then finishes that step."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.values import Value

from ..kernels.layout import identity_of
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from ..search import planner
from ..search.params import Locator, SearchRequest, SearchResult
from ..search.planner import RemoteScanner, SharedScan
from ..search.tasks import SearchTask

# A step gives its outputs by name, or asks for a search from whose result it will make them.
Outcome: TypeAlias = dict[str, Value] | SearchRequest[dict[str, Value]]


class Scans(NamedTuple):
    """Where a request's scans go. Without this, each of its searches runs alone."""

    # The future is done when all of the task's queries are answered.
    submit: Callable[[SharedScan, SearchTask, ExecContext], Future[None]]
    remote: RemoteScanner | None


class PendingSearch:
    """Remembers how far a step has come, so that an interruption never runs its op again."""

    def __init__(self, request: SearchRequest[dict[str, Value]], ctx: ExecContext) -> None:
        self._request, self._ctx = request, ctx
        self._task: SearchTask | None = None
        self._result: SearchResult | None = None
        # The bytes that stay in use across an interruption.
        self.held = ctx.budget.held

    @property
    def report(self) -> dict[str, Any]:
        return self._task.report if self._task else {}

    def advance(self, scans: Scans | None, columns: Iterable[StoredColumn]) -> dict[str, Value]:
        """Returns the step's outputs. `columns` are those that the request has read."""
        if self._result is None:
            self._result = self._search(scans, columns)
            self.held = self._ctx.budget.held
        return self._request.finish(self._result)

    def _search(self, scans: Scans | None, columns: Iterable[StoredColumn]) -> SearchResult:
        ctx, (table, column, params, _) = self._ctx, self._request
        if not scans or (scan := planner.shared_scan(self._request, scans.remote)) is None:
            return planner.search_alone(ctx, table, column, params)
        if (task := self._task) is None:
            if scan.remote:
                params = params.with_columns(_locators(columns))
            task = self._task = planner.shared_task(ctx, scan, params)
            self.held = ctx.budget.held
        ctx.time_slice.wait_for(task, lambda: scans.submit(scan, task, ctx))
        ctx.device = task.report.get("device", ctx.device)
        return task.collector.result(ctx)


def _locators(columns: Iterable[StoredColumn]) -> dict[object, Locator]:
    """Locates the columns that could be a search's filter."""
    return {
        identity_of(each.value): each.locator
        for each in columns
        if type(each.value) is np.ndarray and each.value.ndim == 1
    }
