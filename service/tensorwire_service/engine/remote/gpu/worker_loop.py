"""Inside the GPU worker: runs each plan or scan that the server sends, with the CUDA drivers."""

import threading
import traceback
from collections.abc import Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import TensorwireError, error

from ....kernels import cuda
from ....kernels.backend import DeviceBackend, DeviceContext
from ....kernels.cpu import jit
from ....kernels.cuda import residents, runtime
from ....kernels.cuda.memory import MEMORY, OverLimit
from ....kernels.cuda.search import has_tensor_cores
from ....kernels.cuda.tensor import DeviceTensor
from ....ops.framework.operands import as_tensor
from ....ops.framework.quantized import ALL_ROWS, QUANTIZED_INDEX, numbers_of
from ....resources.context import ExecContext
from ....resources.deadline import Deadline
from ....resources.limits import Limits
from ....resources.pool import Pool
from ....search.device import search_on_device
from ....search.params import Locator
from ....store.fs.folder import DataFolder
from ....store.tables import TableStore
from ...executor import execute
from ...explain import ExplainedExecution
from ...plan import program_from
from ...program import Call
from ..messages import ScanRequest, pack_results, unpack_searches
from .channel import Channel, Written
from .filters import with_formulas_computed
from .measuring import speeds, time_for_a_cost
from .self_check import what_differs
from .warmup import compile_kernels

# The rest is left for the libraries' own scratch.
_USUAL_SHARE = 0.8
_IDLE_SECONDS = 30
_ONE_THREAD = Pool(1)
_CUDA: DeviceBackend[DeviceTensor] = cuda


class _UntilToldToStop(Deadline):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def check(self) -> None:
        # While a plan runs, the only message is to stop it.
        self.is_abandoned = self._channel.has_message()
        super().check()


def _device_context(limits: Limits, channel: Channel) -> ExecContext:
    ctx = DeviceContext(_ONE_THREAD, limits, deadline=_UntilToldToStop(channel))
    ctx.backend = _CUDA
    return ctx


def _host_context(pool: Pool) -> ExecContext:
    return ExecContext(pool, Limits())


def serve(channel: Channel, data_dir: str, memory_limit: int | None) -> None:
    tables = TableStore(DataFolder(Path(data_dir)))
    if not runtime.IS_SIMULATED:
        jit.warm_up(threading.Event())
        compile_kernels(lambda: _device_context(Limits(), channel), ["float32", "int64"])
    if wrong := what_differs(_device_context(Limits(), channel), _host_context(_ONE_THREAD)):
        channel.send({"fault": f"the GPU's answers differ from the CPU's in {', '.join(wrong)}"})
        return
    residents.end_request()
    runtime.return_freed_memory()
    MEMORY.set_limit(memory_limit or int(_USUAL_SHARE * runtime.free_bytes()))
    MEMORY.bytes_in = MEMORY.bytes_out = 0
    channel.send({"memory_limit": MEMORY.limit, "scans": has_tensor_cores()})
    while True:
        if channel.has_message(_IDLE_SECONDS):
            _answer(tables, channel)
        else:
            tables.forget_retired()
            runtime.return_freed_memory()


def _bytes_once_idle() -> int:
    runtime.wait_for_kernels()
    return MEMORY.taken


def _run_plan(
    request: dict[str, Any], inputs: dict[str, Any], tables: TableStore, ctx: ExecContext
) -> tuple[dict[str, Any], Mapping[str, Any]]:
    call = Call(program_from(request["program"]), inputs, request["explanation"])
    if call.explanation is None:
        return {}, execute(call, tables, ctx)
    outputs = ExplainedExecution(call, tables, ctx, device_bytes=_bytes_once_idle).advance()
    return {"explanation": call.explanation}, outputs


def _run_scan(
    request: dict[str, Any], inputs: dict[str, Any], tables: TableStore, ctx: ExecContext
) -> tuple[dict[str, Any], Mapping[str, Any]]:
    scan = ScanRequest.from_header(request["scan"], inputs)
    column = tables.located(scan.column, ctx)
    index = (column.index if request["waits"] else column.index_if_ready)(ctx, QUANTIZED_INDEX)
    if index is None:
        return {"results": [False] * len(scan.searches.headers)}, {}

    @cache
    def read(locator: Locator) -> Tensor:
        stored = tables.located(locator, ctx)
        residents.follow(entries := numbers_of(stored.value), stored.lineage)
        return entries

    table = as_tensor(column.value)
    searches = with_formulas_computed(ctx, unpack_searches(scan, len(table), read), read)
    quantized = ALL_ROWS.view(column.value, index)
    results = pack_results(search_on_device(ctx, table, quantized, column.lineage, searches))
    return {"results": results.headers}, results.tensors


def _measure(
    request: dict[str, Any], _inputs: dict[str, Any], _tables: TableStore, ctx: ExecContext
) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """The CPU is timed with as many threads as the server has."""
    with closing(Pool(request["measure"])) as pool:
        host = _host_context(pool)
        reply = {"gpu": speeds(ctx, host), "cpu": speeds(host, host)}
    runtime.return_freed_memory()
    return {**reply, "one_thread": time_for_a_cost(_host_context(_ONE_THREAD))}, {}


def _run(
    request: dict[str, Any], inputs: dict[str, Any], tables: TableStore, channel: Channel
) -> tuple[dict[str, Any], Written]:
    """Every result is in shared memory when this returns, so the device holds only tables."""
    ctx = _device_context(Limits(**request["limits"]), channel)
    ctx.device = request["device"]
    run = _run_plan if "program" in request else _run_scan if "scan" in request else _measure
    try:
        reply, outputs = run(request, inputs, tables, ctx)
        ctx.budget.release_to(0)
        ctx.budget.reserve(sum(each.nbytes for each in outputs.values()), "the result")
        return reply, channel.write(outputs)
    finally:  # A later error may only follow from the value that stood in.
        if MEMORY.refusals.take():
            raise error("not_ready", "an entry was refused")


def _answer(tables: TableStore, channel: Channel) -> None:
    request, inputs = channel.receive()
    if "stop" in request:  # This message came after the answer was sent.
        return
    outputs = None
    try:
        reply, outputs = _run(request, inputs, tables, channel)
    except TensorwireError as failure:
        reply = {"error": [failure.code, failure.detail]}
    except OverLimit as failure:
        reply = {"fallback": "out_of_memory", "reason": str(failure)}
    except Exception as failure:
        kind = "out_of_memory" if isinstance(failure, MemoryError) else "failed"
        reply = {"fallback": kind, "reason": traceback.format_exc(), "restart": True}
    del inputs
    residents.end_request()
    reply["usage"] = {"memory": MEMORY.taken, "in": MEMORY.bytes_in, "out": MEMORY.bytes_out}
    MEMORY.bytes_in = MEMORY.bytes_out = 0
    channel.send(reply, outputs)
