"""The server's side of a search on the GPU. The plan stays here, so callers share their scans."""

from collections.abc import Sequence

from tensorwire._core.dtypes import Tensor

from ...kernels.cpu.search.choosing import MOST_SHARED_RESULTS, is_large
from ...kernels.cpu.search.quantizer import WIDEST
from ...kernels.scanning import Ask, Locator, Scanned
from ...resources.work import Work
from ..scan_messages import Message, pack_asks, unpack_results
from .placement import REQUEST_COST, TRANSFER_COST
from .worker import GpuWorker

# The int8 copy has so many bytes a row beside its codes.
_HEAD_BYTES = 16
# The CPU multiplies so many codes in the time that one byte moves.
_CODES_A_BYTE = 16
# Under --device cuda, a search waits for the int8 copy if that takes no more than a few seconds.
_AWAITED_BYTES = 2 << 30


class GpuScanner:
    def __init__(self, gpu: GpuWorker, threads: int) -> None:
        self._gpu, self._threads = gpu, threads

    def takes(self, table: Tensor, k: int) -> bool:
        rows, width = table.shape
        if k > MOST_SHARED_RESULTS or width > WIDEST:
            return False
        fits = rows * (width + _HEAD_BYTES) < self._gpu.memory_limit
        return self._gpu.always or (fits and is_large(rows, width))

    def scan(self, work: Work, column: Locator, table: Tensor, asks: Sequence[Ask]) -> Scanned:
        gpu, left_here = self._gpu, Scanned([None] * len(asks), {})
        cost = table.size * (1 + sum(len(ask.question.queries) for ask in asks) / _CODES_A_BYTE)
        if not gpu.always and cost / self._threads <= REQUEST_COST:
            return left_here
        message = pack_asks(asks, range(len(table)))
        if not gpu.always and cost / self._threads <= REQUEST_COST + TRANSFER_COST * message.nbytes:
            return left_here
        waits = gpu.always and table.nbytes <= _AWAITED_BYTES
        request = {"column": column, "asks": message.headings, "waits": waits}
        if (answer := gpu.request(request, message.tensors, work)) is None:
            return left_here
        reply, tensors = answer
        return Scanned(unpack_results(Message(reply["found"], tensors)), {"device": gpu.device})
