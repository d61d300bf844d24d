"""Decides how a search runs: in another process, in a shared scan, alone, or by sorting."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorwire._core.dtypes import Tensor

from ..kernels.cpu.pointwise.drivers import contiguous
from ..kernels.cpu.search import brute_force, passes
from ..kernels.cpu.search.conversion import TABLE_DTYPES as TABLE_DTYPES
from ..kernels.cpu.search.passes import search_cost as search_cost
from ..kernels.cpu.search.quantizer import WIDEST as WIDEST
from ..kernels.cpu.search.quantizer import QuantizedIndex
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .merge import MERGE_BYTES
from .params import Locator, SearchColumn, SearchParams, SearchRequest, SearchResult
from .tasks import SearchTask

# Sorting all rows beats a heap if k is over the first of these, or over one row in the second.
_MOST_IN_A_HEAP, _SORTED_SHARE = 1 << 16, 16
# With few rows and many queries, threads divide the queries, so that each query has only one heap.
_FEW_ROWS, _QUERIES_A_THREAD = 1 << 14, 16


# The results, with None for a search that the scanner declines, and its notes for `explain`.
RemoteResults: TypeAlias = tuple[Sequence[SearchResult | None], dict[str, Any]]


class RemoteScanner(Protocol):
    """Scans stored columns in other processes: on shards, or on a GPU."""

    def takes(self, table: Tensor, k: int) -> bool: ...

    def scan(
        self, ctx: ExecContext, column: Locator, table: Tensor, searches: Sequence[SearchParams]
    ) -> RemoteResults: ...


class SharedScan(NamedTuple):
    """A scan of a stored column that other requests' searches can join."""

    table: Tensor
    column: SearchColumn
    # The most queries in one pass.
    capacity: int
    remote: RemoteScanner | None = None

    @property
    def queue(self) -> Hashable:
        """All versions of a column wait in one queue, or else each write would split a batch."""
        return self.column.subject, self.capacity, self.remote is None

    def run(self, ctx: ExecContext, batch: Mapping[SearchTask, range]) -> None:
        """Answer these queries of each task in one pass. The same batch may be run again."""
        left = dict(batch)
        if self.remote:
            searches = [task.params.for_queries(numbers) for task, numbers in batch.items()]
            results, report = self.remote.scan(ctx, self.column.locator, self.table, searches)
            for task, result in zip(batch, results, strict=True):
                if result is not None:
                    task.collector.store(left.pop(task), result)
                    task.report = report
        if left:
            queries = [task.queries(numbers) for task, numbers in left.items()]
            passes.scan(ctx, self.table, _index(ctx, self.table, self.column), queries)


def is_large(rows: int, width: int) -> bool:
    """Whether a stored column of this shape shares its scans."""
    return (
        rows * width >= TUNING.min_shared_entries
        and rows >= TUNING.min_shared_rows
        and width <= WIDEST
    )


def shared_scan(request: SearchRequest[Any], remote: RemoteScanner | None) -> SharedScan | None:
    """The scan that a search should join, or None if it should run alone."""
    table, column, params, _ = request
    if column is None or not params.k * params.queries.size:
        return None
    if remote and remote.takes(table, params.k):
        # Searches for many results have their own queue, and go one query at a time.
        capacity = TUNING.max_pass_queries if params.k <= TUNING.max_shared_k else 1
        return SharedScan(table, column, capacity, remote)
    if is_large(*table.shape) and _can_share(table, params.k):
        return SharedScan(table, column, TUNING.max_pass_queries)
    return None


def shared_task(ctx: ExecContext, scan: SharedScan, params: SearchParams) -> SearchTask:
    """A pass belongs to no request, so each caller reserves the memory for its own queries."""
    task = SearchTask(ctx, params)
    if scan.remote:
        ctx.budget.reserve(min(task.query_count, scan.capacity) * task.params.k * MERGE_BYTES)
    if scan.capacity > 1:  # A remote scanner may decline, and then the scan runs here.
        _reserve_scratch(ctx, scan.table, task)
    return task


def search_alone(
    ctx: ExecContext, table: Tensor, column: SearchColumn | None, params: SearchParams
) -> SearchResult:
    """Runs on the request's own thread, and on any idle ones."""
    (rows, width), count = table.shape, len(params.queries)
    ctx.time_slice.ensure_room(search_cost(rows, width, table.itemsize, count, params.k))
    task = SearchTask(ctx, params)
    _run_alone(ctx, table, column, task)
    return task.collector.result(ctx)


def search_together(
    ctx: ExecContext, table: Tensor, column: SearchColumn, searches: Sequence[SearchParams]
) -> list[SearchResult]:
    """Runs a batch that another process has sent. All the searches that can do so share a pass."""
    tasks = [SearchTask(ctx, each._replace(k=min(each.k, len(table)))) for each in searches]
    shared = [task for task in tasks if task.params.k and _can_share(table, task.params.k)]
    passes.scan(ctx, table, _index(ctx, table, column), [task.queries() for task in shared])
    for task in tasks:
        if task not in shared:
            _run_alone(ctx, table, column, task)
    return [task.collector.result(ctx) for task in tasks]


def _run_alone(
    ctx: ExecContext, table: Tensor, column: SearchColumn | None, task: SearchTask
) -> None:
    (rows, width), count, k = table.shape, task.query_count, task.params.k
    if not k:
        task.collector.counts[:] = 0
        return
    table = contiguous(ctx, table)
    if _is_sorted_whole(table, k):
        brute_force.search_by_sorting(ctx, table, task.queries(), task.collector.slots)
        return
    index = _index(ctx, table, column)
    _reserve_scratch(ctx, table, task)
    if rows > _FEW_ROWS or count < _QUERIES_A_THREAD * ctx.pool.threads:
        passes.scan(ctx, table, index, [task.queries()])
        return
    size = min(-(-count // ctx.pool.threads), TUNING.max_pass_queries)

    def scan_groups(start: int, stop: int) -> None:
        numbers = range(start * size, min(stop * size, count))
        passes.scan(ctx.for_tile(), table, index, [task.queries(numbers)])

    ctx.split(scan_groups, -(-count // size), search_cost(rows, width, table.itemsize, count, k))


def _reserve_scratch(ctx: ExecContext, table: Tensor, task: SearchTask) -> None:
    sizes = table.shape[1], task.query_count, task.params.k
    ctx.budget.reserve(passes.scratch_bytes(*sizes, ctx.pool.threads))


def _can_share(table: Tensor, k: int) -> bool:
    return k <= TUNING.max_shared_k and not _is_sorted_whole(table, k)


def _is_sorted_whole(table: Tensor, k: int) -> bool:
    rows, width = table.shape
    most = min(max(rows // _SORTED_SHARE, TUNING.small_search_k), _MOST_IN_A_HEAP)
    return k > most or width > WIDEST or k * width > passes.MOST_SCORED


def _index(ctx: ExecContext, table: Tensor, column: SearchColumn | None) -> QuantizedIndex | None:
    is_indexed = is_large(*table.shape) and table.shape[1] >= TUNING.min_quantized_width
    return column.get_index(ctx) if column and is_indexed else None
