"""One server process: its service, its queues and its life from warm-up to drain."""

import asyncio
import gc
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from time import monotonic
from typing import Any

from ... import formats
from ...engine.gpu.worker import GpuWorker, NoGpu
from ...kernels.cpu import blas, jit
from ...ops._catalog import OPS
from ...resources import allocator
from ...resources.limits import Limits
from ...runtime.service import Service
from ...runtime.settings import Settings
from .access import Access
from .admission import Admission
from .exchange import StallWatch
from .logs import logger
from .metrics import Metrics

_TICK_SECONDS = 0.1
_IDLE_SECONDS = 0.5
_SWEEP_SECONDS = 30


class Worker:
    def __init__(self, settings: Settings, metrics_folder: Path | None) -> None:
        self.settings = settings
        limits = Limits(**{each.name: getattr(settings, each.name) + 0 for each in fields(Limits)})
        self.service = Service(settings.data_dir, settings.threads_per_worker, limits)
        self.admission = Admission(self.service, settings)
        self.access = Access(settings)
        self.metrics = Metrics(metrics_folder)
        self.watch = StallWatch(settings.upload_timeout)
        self.requests = self.in_flight = 0
        self.is_warm = self.is_draining = False
        self._awaits_others = metrics_folder is not None
        self._stopping = threading.Event()

    def is_ready(self) -> bool:
        """The next request may reach any worker, so at first all of them must be warm."""
        if self.is_warm and self._awaits_others:
            self.publish()
            self._awaits_others = self.metrics.gauge("ready_workers") < self.settings.workers
        return self.is_warm and not (self._awaits_others or self.is_draining)

    def publish(self) -> None:
        self.metrics.set_gauges(
            {
                "requests_in_flight": self.in_flight,
                "queue_depth": self.admission.queue_depth,
                "memory_bytes": self.admission.ledger.taken,
                "memory_limit_bytes": self.admission.ledger.capacity,
                "ready_workers": self.is_warm,
            }
        )

    @asynccontextmanager
    async def lifespan(self, _app: object) -> AsyncIterator[None]:
        self._notice_signals()
        allocator.keep_freed_memory()
        await asyncio.to_thread(self.service.sweep)
        if self.settings.device == "cuda":
            await asyncio.to_thread(self._start_gpu)
        background = threading.Thread(target=self._upkeep, name="tensorwire-upkeep")
        background.start()
        ticker = asyncio.create_task(self._tick())
        try:
            yield
        finally:
            ticker.cancel()
            self._stopping.set()
            await asyncio.to_thread(background.join)
            self.admission.close()
            self.service.close()

    def _notice_signals(self) -> None:
        """uvicorn stops the server; this only adds to its handlers."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(previous := signal.getsignal(number)):

                def drain(*arguments: Any, previous: Any = previous) -> None:
                    self.is_draining = True
                    self.watch.drain()
                    previous(*arguments)

                signal.signal(number, drain)

    async def _tick(self) -> None:
        while True:
            self.watch.sweep()
            self.publish()
            await asyncio.sleep(_TICK_SECONDS)

    def _upkeep(self) -> None:
        self._warm_up()
        requests, swept = None, monotonic()
        while not self._stopping.wait(_IDLE_SECONDS):
            if requests == self.requests and not self.in_flight:
                allocator.return_freed_memory()
            requests = self.requests
            if monotonic() - swept > _SWEEP_SECONDS:
                self.service.sweep()
                swept = monotonic()

    def _start_gpu(self) -> None:
        settings = self.settings
        limit, always = settings.device_memory_bytes, settings.device == "cuda"
        self.service.gpu = GpuWorker(self.service.folder.root, limit, always=always)
        self.metrics.gpu = self.service.gpu

    def _warm_up(self) -> None:
        started = monotonic()
        if self.settings.device == "auto" and find_spec("numba_cuda"):
            try:
                if self.settings.workers > 1:
                    raise NoGpu("a server with a GPU has one worker")
                self._start_gpu()
            except NoGpu as cause:
                logger.info("ops run on the CPU, since %s", cause)
        formats.preload()
        for op in OPS.values():
            op.attributes.model.model_rebuild()
        blas.libraries()
        # There are so many lasting objects that each full collection would stall every request.
        gc.freeze()
        jit.warm_up(self._stopping)
        while self.service.gpu and not self.service.gpu.has_started.wait(_TICK_SECONDS):
            if self._stopping.is_set():
                break
        gc.collect()
        gc.freeze()
        self.is_warm = not self._stopping.is_set()
        if self.is_warm:
            logger.info("ready after %.1f s", monotonic() - started)
