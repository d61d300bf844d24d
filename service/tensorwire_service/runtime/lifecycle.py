"""A server process's life, from warm-up to drain."""

import asyncio
import gc
import logging
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.util import find_spec
from time import monotonic
from typing import Any

from .. import formats
from ..engine.remote.gpu.worker import GpuWorker, NoGpu
from ..kernels.cpu import jit
from ..kernels.cpu.parallel import blas
from ..ops.catalog import OPS
from ..resources import allocator
from .metrics import Metrics
from .service import Service
from .settings import ROLES, Settings, is_loopback

_TICK_SECONDS = 0.1
_IDLE_SECONDS = 0.5
_SWEEP_SECONDS = 30
_PROGRESS_SECONDS = 5
# A light request releases the GIL at each system call. Beside a thread that is busy in Python, such
# as the compiler, it would wait Python's default 5 ms each time to get it back.
_SWITCH_SECONDS = 0.0003

logger = logging.getLogger("tensorwire")


class Lifecycle:
    def __init__(
        self, settings: Settings, service: Service, metrics: Metrics, publish: Callable[[], None]
    ) -> None:
        """`publish` brings this process's gauges up to date."""
        self._settings = settings
        self._service = service
        self._metrics = metrics
        self._publish = publish
        self.requests = self.in_flight = 0
        self.is_warm = self.is_draining = False
        self._awaits_others = settings.workers > 1
        self._stopping = threading.Event()

    def is_ready(self) -> bool:
        """The next request may reach any worker, so at first all of them must be warm."""
        if self.is_warm and self._awaits_others:
            self._publish()
            self._awaits_others = self._metrics.gauge("ready_workers") < self._settings.workers
        return self.is_warm and not (self._awaits_others or self.is_draining)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._announce()
        self._notice_signals()
        allocator.keep_freed_memory()
        sys.setswitchinterval(_SWITCH_SECONDS)
        await asyncio.to_thread(self._service.sweep)
        if self._settings.device == "cuda":
            await asyncio.to_thread(self._start_gpu)  # If it raises, the server ends.
        background = threading.Thread(target=self._upkeep, name="tensorwire-upkeep")
        background.start()
        ticker = asyncio.create_task(self._keep_publishing())
        try:
            yield
        finally:
            ticker.cancel()
            self._stopping.set()
            await asyncio.to_thread(background.join)

    def _announce(self) -> None:
        settings = self._settings
        folder = settings.data_dir.absolute()
        if any(map(settings.keys, ROLES)):
            logger.info("callers need a key; the data folder is %s", folder)
            return
        who = "on this machine" if is_loopback(settings.host) else "who can reach it"
        who = "with a client certificate" if settings.ssl_ca_certs else who
        logger.warning(
            "the server is open: no key is set, so anyone %s can read, change and delete what is "
            "in the data folder, %s",
            who,
            folder,
        )

    def _notice_signals(self) -> None:
        """Mark the server as draining on a signal. The front end's own handlers then stop it."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(previous := signal.getsignal(number)):

                def drain(*arguments: Any, previous: Any = previous) -> None:
                    self.is_draining = True
                    previous(*arguments)

                signal.signal(number, drain)

    async def _keep_publishing(self) -> None:
        while True:
            self._publish()
            await asyncio.sleep(_TICK_SECONDS)

    def _upkeep(self) -> None:
        self._warm_up()
        requests, swept = None, monotonic()
        while not self._stopping.wait(_IDLE_SECONDS):
            if requests == self.requests and not self.in_flight:
                allocator.return_freed_memory()
            requests = self.requests
            self._service.tables.forget_retired()
            if monotonic() - swept > _SWEEP_SECONDS:
                self._service.sweep()
                swept = monotonic()

    def _start_gpu(self) -> None:
        logger.info("starting the GPU worker")
        settings = self._settings
        limit, always = settings.device_memory_bytes, settings.device == "cuda"
        gpu = GpuWorker(self._service.folder.root, limit, always=always)
        while not gpu.has_started.wait(_TICK_SECONDS):
            if self.is_draining or self._stopping.is_set():
                gpu.close()
                return
        if gpu.start_failure:
            raise NoGpu(gpu.start_failure)
        try:
            if not always:
                gpu.measure(self._service.pool)
        except NoGpu:
            gpu.close()
            raise
        self._service.use_gpu(gpu)
        self._metrics.gpu = gpu

    def _warm_up(self) -> None:
        started = monotonic()
        if self._settings.device == "auto" and find_spec("numba_cuda"):
            try:
                if self._settings.workers > 1:
                    raise NoGpu("a server with a GPU has one worker")
                self._start_gpu()
            except NoGpu as cause:
                logger.info("ops run on the CPU, since %s", cause)
        logger.info(
            "loading kernels; a first start compiles them, which can take a minute or more. "
            "Requests are served meanwhile"
        )
        formats.preload()
        for op in OPS.values():
            op.attributes.model.model_rebuild()
        blas.libraries()
        # Full collections would stall every request if they visited all these long-lived objects.
        gc.freeze()
        jit.warm_up(self._stopping, _progress_log())
        gc.collect()
        gc.freeze()
        self.is_warm = not self._stopping.is_set()
        if self.is_warm:
            logger.info("ready after %.1f s", monotonic() - started)


def _progress_log() -> Callable[[int, int], None]:
    logged = monotonic()

    def report(done: int, total: int) -> None:
        nonlocal logged
        if monotonic() - logged >= _PROGRESS_SECONDS:
            logged = monotonic()
            logger.info("compiling kernels: %d of %d are ready", done, total)

    return report
