"""Decides how a search runs: in another process, in a shared scan, alone, or by sorting.

Within a scan, the kernel chooses for each run of blocks whether to read them or the kept rows.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorwire._core.dtypes import Tensor

from ..kernels.cpu.pointwise.drivers import contiguous
from ..kernels.cpu.search import brute_force, passes
from ..kernels.cpu.search.conversion import TABLE_DTYPES as TABLE_DTYPES
from ..kernels.cpu.search.costs import search_cost as search_cost
from ..kernels.cpu.search.quantizer import WIDEST as WIDEST
from ..kernels.cpu.search.quantizer import QuantizedIndex
from ..kernels.recording import NeedsEntries
from ..resources.context import ExecContext
from ..resources.time_slice import LIGHT_COST
from ..resources.tuning import TUNING
from .collectors import RangeCollector, TopKCollector
from .merge import MERGE_BYTES
from .params import Locator, SearchColumn, SearchParams, SearchResult
from .ranges import finish_range
from .tasks import SearchTask

# Sorting all rows beats a heap if k is over the first of these, or over one row in the second.
_MOST_IN_A_HEAP, _SORTED_SHARE = 1 << 16, 16
# With few rows and many queries, threads divide the queries, so that each query has only one heap.
_FEW_ROWS, _QUERIES_A_THREAD = 1 << 14, 16


# The results, with None for a search that the scanner declines, and its notes for `explain`.
RemoteResults: TypeAlias = tuple[Sequence[SearchResult | None], dict[str, Any]]


class RemoteScanner(Protocol):
    """Scans stored columns in other processes: on shards, or on a GPU."""

    def takes(self, task: SearchTask) -> bool: ...

    def takes_formulas(self, rows: int, width: int) -> bool:
        """Whether it would compute the filters, weights and biases for a table of this shape."""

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
    # Narrow searches have passes of their own, so that they never wait for a full scan.
    is_narrow: bool = False

    @property
    def queue(self) -> Hashable:
        """All versions of a column wait in one queue, or else each write would split a batch."""
        return self.column.subject, self.capacity, self.remote is None, self.is_narrow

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
                elif task.params.formulas:
                    task.needs_entries = True
                    del left[task]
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


def shared_scan(
    ctx: ExecContext, task: SearchTask, column: SearchColumn | None, remote: RemoteScanner | None
) -> SharedScan | None:
    """The scan that a search should join, or None if it should run alone.

    A pass belongs to no request, so each caller reserves the memory for its own queries here.
    """
    table, capacity = task.table, TUNING.max_pass_queries
    if column is None or not task.k * task.params.queries.size:
        return None
    if remote and remote.takes(task):
        # Searches for many results have their own queue, and go one query at a time.
        capacity = capacity if task.k <= TUNING.max_shared_k else 1
        ctx.budget.reserve(min(task.query_count, capacity) * task.k * MERGE_BYTES)
    elif task.params.formulas:
        raise NeedsEntries
    elif is_large(*table.shape) and _can_share(task) and _gains_by_sharing(ctx, task):
        remote = None
    else:
        return None
    # A remote scanner may decline, and then the scan runs here.
    if capacity > 1 and not task.params.formulas:
        _reserve_scratch(ctx, task)
    return SharedScan(table, column, capacity, remote, not remote and task.is_narrow)


def search_alone(
    ctx: ExecContext,
    task: SearchTask,
    column: SearchColumn | None,
    numbers: Sequence[int] | None = None,
) -> None:
    """Answers these queries or all, on the request's own thread and on any idle ones."""
    queries = task.queries(numbers)
    (rows, width), count, numbers = task.table.shape, len(queries.numbers), queries.numbers
    if not task.k * count:
        return
    if isinstance(collector := task.collector, TopKCollector) and _is_sorted_whole(task):
        table, groups = contiguous(ctx, task.table), getattr(collector.groups, "record", None)
        brute_force.search_by_sorting(ctx, table, queries, collector.slots, groups)
        return
    index = _index(ctx, task.table, column)
    cost = search_cost(rows, width, task.table.itemsize, count, task.k, index is not None)
    ctx.time_slice.ensure_room(cost := cost * min(task.share, 1))
    table = contiguous(ctx, task.table)
    _reserve_scratch(ctx, task)
    if rows > _FEW_ROWS or count < _QUERIES_A_THREAD * ctx.pool.threads:
        passes.scan(ctx, table, index, [queries])
        return
    size = min(-(-count // ctx.pool.threads), TUNING.max_pass_queries)

    def scan_some(start: int, stop: int) -> None:
        some = queries._replace(numbers=numbers[start * size : stop * size])
        passes.scan(ctx.for_tile(), table, index, [some])

    ctx.split(scan_some, -(-count // size), cost)


def search_together(
    ctx: ExecContext, table: Tensor, column: SearchColumn, searches: Sequence[SearchParams]
) -> list[SearchResult]:
    """Runs a batch that another process has sent. All the searches that can do so share a pass."""
    tasks = [SearchTask(ctx, table, each._replace(k=min(each.k, len(table)))) for each in searches]
    shared = [task for task in tasks if task.k and _can_share(task) and not task.is_narrow]
    passes.scan(ctx, table, _index(ctx, table, column), [task.queries() for task in shared])
    for task in tasks:
        if task not in shared:
            search_alone(ctx, task, column)
    return [result_of(ctx, task, column) for task in tasks]


def result_of(ctx: ExecContext, task: SearchTask, column: SearchColumn | None) -> SearchResult:
    """Call this once every query of the task is answered."""
    if isinstance(task.collector, RangeCollector):
        return finish_range(ctx, task, lambda again, some: search_alone(ctx, again, column, some))
    return task.collector.result(ctx)


def _reserve_scratch(ctx: ExecContext, task: SearchTask) -> None:
    ctx.budget.reserve(passes.scratch_bytes(task.table.shape[1], task.queries(), ctx.pool.threads))


def _can_share(task: SearchTask) -> bool:
    return task.k <= TUNING.max_shared_k and not _is_sorted_whole(task)


def _gains_by_sharing(ctx: ExecContext, task: SearchTask) -> bool:
    """Narrow searches share only a pass's fixed cost, which counts if they are many and light."""
    if not (task.is_narrow and ctx.time_slice.is_crowded):
        return not task.is_narrow
    rows, width = task.table.shape
    scanning = search_cost(rows, width, task.table.itemsize, task.query_count, 0, True)
    return task.share * scanning <= LIGHT_COST


def _is_sorted_whole(task: SearchTask) -> bool:
    (rows, width), k = task.table.shape, task.k
    most = min(max(rows // _SORTED_SHARE, TUNING.small_search_k), _MOST_IN_A_HEAP)
    return k > most or width > WIDEST or k * width > passes.MOST_SCORED


def _index(ctx: ExecContext, table: Tensor, column: SearchColumn | None) -> QuantizedIndex | None:
    is_indexed = is_large(*table.shape) and table.shape[1] >= TUNING.min_quantized_width
    return column.get_index(ctx) if column and is_indexed else None
