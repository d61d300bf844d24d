"""Inside the GPU worker: runs each plan that the server sends, with the CUDA drivers."""

import json
import threading
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorwire._core.errors import TensorwireError

from ...kernels import cuda
from ...kernels.cpu import jit
from ...kernels.cuda import runtime
from ...kernels.cuda.memory import MEMORY, OverLimit
from ...ops._catalog import OPS
from ...resources.work import Limits, Work
from ...runtime.service import Service
from ..plan import plan_from
from ..program import Program, single_op
from .channel import Channel
from .warming import exercise

# The rest is left for the libraries' own scratch.
_USUAL_SHARE = 0.8
_IDLE_SECONDS = 30


class _DeviceWork(Work):
    def __init__(self, service: Service, limits: Limits, channel: Channel) -> None:
        super().__init__(service.pool, limits)
        self.cuda = cuda
        self._channel = channel

    def check(self) -> None:
        # While a plan runs, the only message is to stop it.
        self.abandoned = self._channel.has_message()
        super().check()


def serve(channel: Channel, data_dir: str, memory_limit: int | None) -> None:
    service = Service(Path(data_dir), 1, Limits())
    if not runtime.IS_SIMULATED:
        jit.warm_up(threading.Event())
        exercise(service, lambda: _DeviceWork(service, Limits(), channel), ["float32", "int64"])
    MEMORY.limit = memory_limit or int(_USUAL_SHARE * runtime.free_bytes())
    MEMORY.bytes_in = MEMORY.bytes_out = 0
    channel.send({"memory_limit": MEMORY.limit})
    while True:
        if channel.has_message(_IDLE_SECONDS):
            _answer(service, channel)
        else:
            service.tables.forget_retired()
            runtime.return_freed_memory()


def _answer(service: Service, channel: Channel) -> None:
    request, inputs = channel.receive()
    if "stop" in request:  # It came after the answer had gone.
        return
    work = _DeviceWork(service, replace(service.limits, **request["limits"]), channel)
    reply: dict[str, Any] = {}
    try:
        outputs = service.execute(_program(**request["recipe"]), inputs, work)
        work.release_to(0)
        work.reserve(sum(each.nbytes for each in outputs.values()), "the result")
        channel.send({}, outputs)
    except TensorwireError as failure:
        reply = {"error": [failure.code, failure.detail]}
    except OverLimit as failure:
        reply = {"fallback": "out_of_memory", "reason": str(failure)}
    except Exception as failure:
        kind = "out_of_memory" if isinstance(failure, MemoryError) else "failed"
        reply = {"fallback": kind, "reason": traceback.format_exc(), "restart": True}
    if reply:
        channel.send(reply)
    inputs = outputs = {}
    MEMORY.end_request()
    channel.send({"memory": MEMORY.taken, "in": MEMORY.bytes_in, "out": MEMORY.bytes_out})
    MEMORY.bytes_in = MEMORY.bytes_out = 0


def _program(values: dict[str, Any], op: str = "", plan: Any = None) -> Program:
    return (
        single_op(OPS[op], values) if op else plan_from(json.dumps(plan), Limits()).program(values)
    )
