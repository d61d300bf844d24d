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
from .placement import REQUEST_COST, TRANSFER_COST
from .worker import GpuWorker

# The CPU multiplies so many codes in the time that one byte moves.
_CODES_A_BYTE = 16
# Under --device cuda, a search waits for the index if that takes no more than a few seconds.
_AWAITED_BYTES = 2 << 30
# The device keeps a row's position as an int32.
_MOST_ROWS = 2**31 - 1


class GpuScanner:
    def __init__(self, gpu: GpuWorker, threads: int) -> None:
        self._gpu, self._threads = gpu, threads

    def takes(self, task: SearchTask) -> bool:
        (rows, width), params = task.table.shape, task.params
        if not self._gpu.scans or width > WIDEST or rows > _MOST_ROWS:
            return False
        if params.k > TUNING.max_shared_k and not task.is_range:
            return False
        fits = rows * INT8.code_size(width) < self._gpu.memory_limit
        return self._gpu.always or (fits and is_large(rows, width) and not task.is_narrow)

    def takes_formulas(self, rows: int, width: int) -> bool:
        return self._gpu.is_up and self._gpu.always

    def scan(
        self, ctx: ExecContext, column: Locator, table: Tensor, searches: Sequence[SearchParams]
    ) -> RemoteResults:
        gpu = self._gpu
        declined: RemoteResults = [None] * len(searches), {}
        cost = table.size * (1 + sum(len(each.queries) for each in searches) / _CODES_A_BYTE)
        if not gpu.always and cost / self._threads <= REQUEST_COST:
            return declined
        scan = pack_scan(column, ALL_ROWS, table, searches)
        sent = scan.searches
        if not gpu.always and cost / self._threads <= REQUEST_COST + TRANSFER_COST * sent.nbytes:
            return declined
        waits = gpu.always and table.nbytes <= _AWAITED_BYTES
        if (
            answer := gpu.request({"scan": scan.header, "waits": waits}, sent.tensors, ctx)
        ) is None:
            return declined
        reply, tensors = answer
        return unpack_results(Message(reply["results"], tensors)), {"device": gpu.device}
