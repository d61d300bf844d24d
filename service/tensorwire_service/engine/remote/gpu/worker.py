"""The server's handle on the GPU worker: starts it, sends it plans, and replaces it."""

import logging
import os
import socket
import subprocess
import sys
import threading
import timeit
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from tensorwire._core.errors import TensorwireError, error
from tensorwire._core.values import Value

from ....ops.catalog import OPS
from ....resources.context import ExecContext
from ....resources.limits import Limits
from ....resources.pool import Pool
from ...program import Call, flattened, single_op
from .channel import BUFFER_BYTES, Channel
from .rates import Rates, Speeds

FALLBACKS = ("died", "out_of_memory", "failed", "starting")
_POLL_SECONDS = 0.02
_SECONDS_TO_STOP = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0
_TIMED_BYTES, _TIMED_TRIPS = 2 << 20, 5

logger = logging.getLogger("tensorwire")


class NoGpu(Exception):
    """The message says what is missing."""


class _WorkerProcess(subprocess.Popen[bytes]):
    """One run of the worker's process, which has found its device."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-Wignore", "-m", f"{__package__}.child_process"]
            # The worker has its own session, so that Ctrl-C lets it finish the server's requests.
            super().__init__(
                [*command, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.channel = Channel(ours.detach())
        found = {"missing": "the GPU worker ended while it looked for a GPU"}
        with suppress(EOFError, OSError):
            found, _ = self.channel.receive()
        if "missing" in found:
            self.end()
            raise NoGpu(found["missing"])
        self.device = found["device"]

    def end(self) -> None:
        self.kill()
        self.wait()


def check_for_gpu() -> None:
    """Raises `NoGpu` unless a worker could start."""
    _WorkerProcess().end()


class GpuWorker:
    """This handle outlives its processes: when one ends, a thread starts the next."""

    def __init__(self, data_dir: Path, memory_limit: int | None, *, always: bool) -> None:
        """`always` is --device cuda. Without it, the simulator does not count as a GPU."""
        self._environment = dict(os.environ)
        self._process = _WorkerProcess(self._environment)
        self.device, self.always = self._process.device, always
        if self.device != "cuda" and not always:
            self._process.end()
            raise NoGpu("the simulator is used only with --device cuda")
        self._setup = {"data_dir": str(data_dir), "memory_limit": memory_limit}
        self.memory_limit = self.memory = self.requests = self.restarts = 0
        # Whether the card has the tensor cores that a search needs.
        self.scans = True
        # Work is weighed by these, once `measure` has found them.
        self.rates: Rates | None = None
        self.transferred: Counter[str] = Counter()
        self.fallbacks: Counter[str] = Counter()
        self.has_started, self._is_up, self._closing = (threading.Event() for _ in range(3))
        # Why the first process never became ready, if it did not.
        self.start_failure: str | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._supervise, name="tensorwire-gpu", daemon=True).start()

    @property
    def is_up(self) -> bool:
        return self._is_up.is_set()

    def _supervise(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            started = monotonic()
            fault = self._watch(self._process)
            if not self.has_started.is_set():  # The next would only fail in the same way.
                ended = f"the GPU worker ended with status {self._process.returncode} as it started"
                self.start_failure = fault or ended
                self.has_started.set()
                return
            pause = _FIRST_PAUSE if monotonic() - started > _LONGEST_PAUSE else pause
            while True:
                if self._closing.wait(pause):
                    return
                pause = min(2 * pause, _LONGEST_PAUSE)
                try:
                    process = _WorkerProcess(self._environment)
                    break
                except (NoGpu, OSError) as cause:
                    logger.error("the GPU worker cannot start: %s", cause)
            with self._lock:
                self._process = process
            self.restarts += 1

    def _watch(self, process: _WorkerProcess) -> str | None:
        """Sets the process up, and waits until it ends. Gives the fault that its check found."""
        with suppress(EOFError, OSError):
            if self._closing.is_set():
                process.end()
            process.channel.send(self._setup)
            ready, _ = process.channel.receive()
            if fault := ready.get("fault"):
                logger.error("%s, so it is not used", fault)
                process.end()
                return str(fault)
            self.memory_limit, self.scans = ready["memory_limit"], ready["scans"]
            self._is_up.set()
            self.has_started.set()
            logger.info("the GPU worker is ready on %s, as process %d", self.device, process.pid)
        status = process.wait()
        self._is_up.clear()
        self.memory = 0
        if self.has_started.is_set() and not self._closing.is_set():
            logger.warning("the GPU worker ended with status %d, and is started again", status)
        return None

    def measure(self, pool: Pool) -> None:
        """Times the GPU against the pool's threads. Raises `NoGpu` if the worker cannot."""
        ctx = ExecContext(pool, Limits())

        def reply_to(request: Mapping[str, Any], **inputs: Any) -> dict[str, Any]:
            if (answer := self.request(request, inputs, ctx)) is None:
                raise NoGpu("the GPU worker failed while it was timed")
            return answer[0]

        def trip(nbytes: int, repeats: int = _TIMED_TRIPS) -> float:
            """The worker uploads x, and gives one entry of it back."""
            send = partial(reply_to, picking, x=np.ones(nbytes, np.int8), indices=0)
            return min(timeit.repeat(send, number=1, repeat=repeats))

        picking = {"program": single_op(OPS["gather"], {}).definition(), "explanation": None}
        counts = self.requests
        found = reply_to({"measure": pool.threads})
        cpu, gpu = Speeds(*found["cpu"]), Speeds(*found["gpu"])
        least, large = trip(1), BUFFER_BYTES + 1
        byte = max(trip(_TIMED_BYTES) - least, 0) / _TIMED_BYTES
        new_byte = trip(large, 1) / large if 2 * large < self.memory_limit else byte
        self.rates = Rates(cpu, gpu, found["one_thread"], max(least - gpu.step, 0), byte, new_byte)
        self.requests = counts
        logger.info("in seconds, work takes %s", self.rates)

    def run(self, call: Call, ctx: ExecContext) -> dict[str, Value] | None:
        """Runs a plan in the worker. Returns None if the CPU has to run it instead."""
        request = {"program": call.program.definition(), "explanation": call.explanation}
        if (answer := self.request(request, call.inputs, ctx)) is None:
            return None
        reply, outputs = answer
        ctx.device = self.device
        if call.explanation is not None:
            call.explanation.update(reply["explanation"])
        return outputs

    def request(
        self, request: Mapping[str, Any], inputs: Mapping[str, Any], ctx: ExecContext
    ) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The reply to a plan or a scan, and its values. None if the CPU has to do it instead."""
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            ctx.deadline.check()
        try:
            if not self.is_up:
                self.fallbacks["starting"] += 1
                return None
            reply, outputs = self._exchange(request, inputs, ctx)
        except (EOFError, OSError):
            self._replace()
            self.fallbacks["died"] += 1
            return None
        finally:
            self._lock.release()
        if "fallback" in reply:
            logger.warning("a plan left the GPU for the CPU: %s", reply["reason"])
            self.fallbacks[reply["fallback"]] += 1
            return None
        if "error" in reply:
            # The server knows which limit, if any, applies, and holds the version that it needs.
            if reply["error"][0] in ("limit_exceeded", "not_ready"):
                return None
            raise error(*reply["error"])
        ctx.budget.reserve(sum(each.nbytes for each in outputs.values()), "the result")
        self.requests += bool(outputs) or "program" in request
        return reply, outputs

    def _exchange(
        self, request: Mapping[str, Any], inputs: Mapping[str, Any], ctx: ExecContext
    ) -> tuple[dict[str, Any], dict[str, Value]]:
        channel = self._process.channel
        ctx.budget.borrow(sum(getattr(each, "nbytes", 0) for each in flattened(inputs.values())))
        limits = {"max_request_bytes": ctx.budget.room, "max_outputs": ctx.limits.max_outputs}
        channel.send({**request, "limits": limits, "device": self.device}, channel.write(inputs))
        try:
            while not channel.has_message(_POLL_SECONDS):
                ctx.deadline.check()
        except TensorwireError:
            with suppress(EOFError, OSError):
                channel.send({"stop": True})
                if channel.has_message(_SECONDS_TO_STOP):
                    self._reply()
                else:
                    self._replace()
            raise
        return self._reply()

    def _reply(self) -> tuple[dict[str, Any], dict[str, Value]]:
        reply, outputs = self._process.channel.receive(to_keep=True)
        self.memory = reply["usage"].pop("memory")
        self.transferred.update(reply["usage"])
        if reply.get("restart"):  # After an error, a CUDA context cannot be trusted.
            self._replace()
        return reply, outputs

    def _replace(self) -> None:
        self._is_up.clear()
        self._process.kill()

    def close(self) -> None:
        self._closing.set()
        self._process.end()
