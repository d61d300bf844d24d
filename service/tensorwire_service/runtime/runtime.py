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
from ..resources.context import Work
from ..resources.limits import Limits
from ..resources.memory import Claim, Ledger
from ..resources.time_slice import Weight
from .access import Access
from .admission import Admission
from .lifecycle import Lifecycle
from .metrics import Metrics
from .queues import Queue
from .request_context import Ticket
from .scheduler import Lanes
from .service import Service
from .settings import Settings
from .stages import Stages

T = TypeVar("T")


class Runtime:
    def __init__(self, settings: Settings, metrics_folder: Path | None = None) -> None:
        """The workers of one server add up their metrics in one folder."""
        self.settings = settings
        self.metrics = Metrics(metrics_folder)
        self.ledger = Ledger(settings.max_memory_bytes // settings.workers)
        self.ledger.make_room = allocator.make_room
        limits = Limits(**{each.name: getattr(settings, each.name) + 0 for each in fields(Limits)})
        self.service = Service(
            settings.data_dir,
            settings.threads_per_worker,
            limits,
            ledger=self.ledger,
            count_scan=self.metrics.count_scan,
            table_grace=settings.table_grace,
        )
        self.access = Access(settings)
        for_memory = Queue(0, settings.max_queue, settings.queue_timeout)
        self.admission = Admission(self.ledger, for_memory)
        self.lanes = Lanes(self.service, settings)
        self.lifecycle = Lifecycle(settings, self.service, self.metrics, self.publish)

    def open(self, until_gone: Callable[[], Awaitable[object]], *, is_counted: bool) -> Ticket:
        """A health check or a scrape is not counted, so it leaves the server idle."""
        self.lifecycle.requests += is_counted
        self.lifecycle.in_flight += is_counted
        return Ticket(Claim(self.ledger), until_gone, is_counted)

    def close(self, ticket: Ticket) -> float:
        """Gives the seconds that the request took."""
        ticket.close()
        seconds = perf_counter() - ticket.started
        if ticket.is_counted:
            self.lifecycle.in_flight -= 1
            self.metrics.count(ticket, seconds)
        return seconds

    async def compute(
        self,
        ticket: Ticket,
        decode: Callable[[Work], Call],
        encode: Callable[[dict[str, Value], Work], T],
        weight: Weight,
    ) -> T:
        """Run a call. `weight` is the lightest lane on which `decode` may begin."""
        if not self.lifecycle.is_warm:  # Until then, anything may first have to be imported.
            weight = max(weight, Weight.LIGHT)
        stages = Stages(self.service, ticket, decode, encode)
        return await self.lanes.run(ticket, stages.advance, weight)

    async def read(self, ticket: Ticket, job: Callable[[Work], T]) -> T:
        """Run something other than a call that reads the store. It may be run more than once."""

        def from_the_start(work: Work) -> T:
            work.budget.release_to(0)
            return job(work)

        return await self.lanes.run(ticket, from_the_start, Weight.LIGHT)

    async def write(self, ticket: Ticket, subject: str, job: Callable[[Work], T]) -> T:
        return await self.lanes.write(ticket, subject, job)

    def publish(self) -> None:
        self.metrics.set_gauges(
            {
                "requests_in_flight": self.lifecycle.in_flight,
                "queue_depth": self.admission.queue.depth + self.lanes.queue_depth,
                "memory_bytes": self.ledger.taken,
                "memory_limit_bytes": self.ledger.capacity,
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
            self.lanes.close()
            self.service.close()
