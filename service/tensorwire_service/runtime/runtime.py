"""One server process, as its front ends see it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import fields
from pathlib import Path
from time import perf_counter
from typing import TypeVar

from tensorwire._core.values import Value

from ..engine.program import Call
from ..resources import allocator
from ..resources.context import ExecContext
from ..resources.limits import Limits
from ..resources.memory import MemoryPool, Reservation
from ..resources.time_slice import SchedulingClass
from .access import Access
from .admission import Admission
from .lifecycle import Lifecycle
from .metrics import Metrics
from .queues import Queue
from .request_context import RequestContext
from .scheduler import Scheduler
from .service import Service
from .settings import Settings
from .stages import Stages
from .table_metrics import TableMetrics
from .tables import ServedTables

T = TypeVar("T")


class Runtime:
    def __init__(self, settings: Settings, metrics_folder: Path | None = None) -> None:
        """The workers of one server add up their metrics in one folder."""
        self.settings = settings
        self.metrics = Metrics(metrics_folder)
        self.memory_pool = MemoryPool(settings.max_memory_bytes // settings.workers)
        self.memory_pool.on_growth = allocator.trim_if_crowded
        limits = Limits(**{each.name: getattr(settings, each.name) + 0 for each in fields(Limits)})
        self.service = Service(
            settings.data_dir,
            settings.threads_per_worker,
            limits,
            memory_pool=self.memory_pool,
            count_scan=self.metrics.count_scan,
            table_grace=settings.table_grace,
        )
        self.metrics.tables = TableMetrics(self.service.tables)
        self.access = Access(settings)
        for_memory = Queue(0, settings.max_queue, settings.queue_timeout)
        self.admission = Admission(self.memory_pool, for_memory)
        self.scheduler = Scheduler(self.service, settings)
        self.tables = ServedTables(self.service.tables, self.scheduler)
        self.lifecycle = Lifecycle(settings, self.service, self.metrics, self.publish)

    def open(
        self, until_gone: Callable[[], Awaitable[object]], *, is_counted: bool
    ) -> RequestContext:
        """A health check or a scrape is not counted, so it leaves the server idle."""
        self.lifecycle.requests += is_counted
        self.lifecycle.in_flight += is_counted
        return RequestContext(Reservation(self.memory_pool), until_gone, is_counted)

    def close(self, request: RequestContext) -> float:
        """Gives the seconds that the request took."""
        request.close()
        seconds = perf_counter() - request.started
        if request.is_counted:
            self.lifecycle.in_flight -= 1
            self.metrics.count(request, seconds)
        return seconds

    async def compute(
        self,
        request: RequestContext,
        decode: Callable[[ExecContext], Call],
        encode: Callable[[dict[str, Value], ExecContext], T],
        scheduling_class: SchedulingClass,
    ) -> T:
        """Run a call. `scheduling_class` is the lightest class in which `decode` may begin."""
        if not self.lifecycle.is_warm:  # Until then, anything may first have to be imported.
            scheduling_class = max(scheduling_class, SchedulingClass.LIGHT)
        stages = Stages(self.service, request, decode, encode)
        return await self.scheduler.run(request, stages.advance, scheduling_class)

    async def read(self, request: RequestContext, job: Callable[[ExecContext], T]) -> T:
        """Run something other than a call that reads the store. It may be run more than once."""

        def from_the_start(ctx: ExecContext) -> T:
            ctx.budget.release_to(0)
            return job(ctx)

        return await self.scheduler.run(request, from_the_start, SchedulingClass.LIGHT)

    async def write(
        self, request: RequestContext, subject: str, job: Callable[[ExecContext], T]
    ) -> T:
        return await self.scheduler.write(request, subject, job)

    def publish(self) -> None:
        self.metrics.set_gauges(
            {
                "requests_in_flight": self.lifecycle.in_flight,
                "queue_depth": self.admission.queue.depth + self.scheduler.queue_depth,
                "memory_bytes": self.memory_pool.taken,
                "memory_limit_bytes": self.memory_pool.capacity,
                "index_bytes": self.service.tables.index_bytes,
                "ready_workers": self.lifecycle.is_warm,
            }
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self.lifecycle.running():
                yield
        finally:
            self.scheduler.close()
            self.service.close()
