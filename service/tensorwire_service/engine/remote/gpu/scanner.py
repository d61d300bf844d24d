"""The server's side of a search on the GPU. The plan stays here, so callers share their scans."""

from collections.abc import Sequence

from tensorwire._core.dtypes import Tensor

from ....ops.framework.quantized import ALL_ROWS
from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ....search.params import Locator, SearchParams
from ....search.planner import WIDEST, RemoteResults, is_large
from ....search.quantizers import INT8
from ....search.tasks import SearchTask
from ..messages import Message, pack_scan, unpack_results
from .worker import GpuWorker

# One comparison of a column costs this much for each row.
_FILTER_COST = 12
# Under --device cuda, a search waits for the index if that takes no more than a few seconds.
_AWAITED_BYTES = 2 << 30
# The device keeps a row's position as an int32.
_MOST_ROWS = 2**31 - 1


class GpuScanner:
    def __init__(self, gpu: GpuWorker) -> None:
        self._gpu = gpu

    def takes(self, task: SearchTask) -> bool:
        if task.params.k > TUNING.max_shared_k and not task.is_range:
            return False
        return self._suits(*task.table.shape) and (self._gpu.always or not task.is_narrow)

    def takes_formulas(self, rows: int, width: int) -> bool:
        """A filter that is quick on the host stays there, since it may leave little to scan."""
        gpu, entries = self._gpu, rows * width
        if not (gpu.is_up and self._suits(rows, width)):
            return False
        if (rates := gpu.rates) is None:
            return gpu.always
        filtering = _FILTER_COST * rows * rates.cost_on_one_thread
        return self._is_faster(entries, 1) and 2 * filtering > rates.gpu.of_scan(entries, 1)

    def _suits(self, rows: int, width: int) -> bool:
        gpu = self._gpu
        if not gpu.scans or width > WIDEST or rows > _MOST_ROWS:
            return False
        fits = rows * INT8.code_size(width) < gpu.memory_limit
        return gpu.always or (fits and is_large(rows, width))

    def _is_faster(self, entries: int, queries: int, sent: int = 0) -> bool:
        if (rates := self._gpu.rates) is None:
            return self._gpu.always
        on_gpu = rates.of_hand_over(sent) + rates.gpu.of_scan(entries, queries)
        return on_gpu < rates.cpu.of_scan(entries, queries)

    def scan(
        self, ctx: ExecContext, column: Locator, table: Tensor, searches: Sequence[SearchParams]
    ) -> RemoteResults:
        gpu, queries = self._gpu, sum(len(each.queries) for each in searches)
        declined: RemoteResults = [None] * len(searches), {}
        if not self._is_faster(table.size, queries):
            return declined
        scan = pack_scan(column, ALL_ROWS, table, searches)
        if not self._is_faster(table.size, queries, scan.searches.nbytes):
            return declined
        request = {"scan": scan.header, "waits": gpu.always and table.nbytes <= _AWAITED_BYTES}
        if (answer := gpu.request(request, scan.searches.tensors, ctx)) is None:
            return declined
        reply, tensors = answer
        return unpack_results(Message(reply["results"], tensors)), {"device": gpu.device}
