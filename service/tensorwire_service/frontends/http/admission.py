"""Decides where and when a request's work runs: at once, after a bounded wait, or not at all."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from math import inf
from time import perf_counter
from typing import TypeVar

from tensorwire._core.errors import error

from ...resources.lane import Interruption, Lane, Weight
from ...resources.memory import Ledger
from ...resources.pool import Pool
from ...resources.work import Work
from ...runtime.service import Service
from ...runtime.settings import Settings
from .exchange import Disconnected, Exchange

T = TypeVar("T")

_WRITERS = 2
_POLL_SECONDS = 0.005


class Admission:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        self._settings = settings
        self.ledger = Ledger(settings.max_memory_bytes // settings.workers)
        # Writing a table waits on the disk, so it must not hold a compute thread.
        self._writers = Pool(_WRITERS)
        self._memory_line = asyncio.Lock()
        self._awaiting_memory = 0

    @property
    def queue_depth(self) -> int:
        pools = (self._service.pool, self._writers)
        return self._awaiting_memory + sum(max(each.requests - each.threads, 0) for each in pools)

    def _check_queue(self) -> None:
        if self.queue_depth >= self._settings.max_queue:
            limit = self._settings.max_queue
            raise error("overloaded", f"the queue is at max_queue, {limit}; retry shortly")

    def _check_pool(self, pool: Pool) -> None:
        if pool.requests >= pool.threads:
            self._check_queue()

    def _waited_too_long(self) -> Exception:
        limit = self._settings.queue_timeout
        return error("overloaded", f"the request waited for queue_timeout, {limit:g} s; retry")

    async def admit(self, exchange: Exchange, body_bytes: int) -> None:
        """Claim memory for a body and as much again for its result, before any of it is read."""
        self._check_pool(self._service.pool)
        wanted = max(min(2 * body_bytes, self.ledger.capacity), body_bytes)
        is_next = not self._awaiting_memory or wanted > self.ledger.capacity
        if is_next and exchange.claim.try_cover(wanted):
            return
        self._check_queue()
        self._awaiting_memory += 1
        started = perf_counter()
        try:
            async with asyncio.timeout(self._settings.queue_timeout), self._memory_line:
                while not exchange.claim.try_cover(wanted):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise self._waited_too_long() from None
        finally:
            self._awaiting_memory -= 1
            exchange.queued += perf_counter() - started

    async def compute(self, exchange: Exchange, job: Callable[[Work], T], *, light: bool) -> T:
        """A light job is tried on the event loop, since a thread would cost more than it does."""
        pool, limits = self._service.pool, self._service.limits
        if light:
            try:
                return job(Work(pool, limits, lane=Lane(Weight.INLINE)))
            except Interruption:
                pass
        return await self._run(exchange, pool, job, Work(pool, limits, exchange.claim))

    async def write(self, exchange: Exchange, job: Callable[[Work], T]) -> T:
        limits = replace(self._service.limits, compute_timeout=inf)
        work = Work(self._service.pool, limits, exchange.claim)
        return await self._run(exchange, self._writers, job, work)

    async def _run(self, exchange: Exchange, pool: Pool, job: Callable[[Work], T], work: Work) -> T:
        self._check_pool(pool)
        submitted = perf_counter()
        work.deadline.pause()

        def start() -> T:
            exchange.queued += perf_counter() - submitted
            work.deadline.resume()
            return job(work)

        future = pool.submit(start)
        result = asyncio.wrap_future(future)
        # With the body read, the only message left is that the caller has gone.
        watcher = asyncio.ensure_future(_abandon_when_gone(exchange, work, future))
        timer = asyncio.get_running_loop().call_later(self._settings.queue_timeout, future.cancel)
        if pool is self._writers:  # An upload has cost too much to be sent again for a wait.
            timer.cancel()
        try:
            return await result
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and task.cancelling():
                work.deadline.is_abandoned = True
                raise
            raise Disconnected if work.deadline.is_abandoned else self._waited_too_long() from None
        except Exception:
            if work.deadline.is_abandoned:
                raise Disconnected from None
            raise
        finally:
            timer.cancel()
            watcher.cancel()
            # A failure's traceback holds this frame, and through these would hold itself.
            del future, result

    def close(self) -> None:
        self._writers.close()


async def _abandon_when_gone(exchange: Exchange, work: Work, future: Future[T]) -> None:
    while (await exchange.receive())["type"] != "http.disconnect":
        pass
    work.deadline.is_abandoned = True
    future.cancel()
