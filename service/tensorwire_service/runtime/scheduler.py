"""Runs a request's job on the lightest lane that can bear it, and waits for it off the threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from math import inf
from time import perf_counter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..resources.context import Work
from ..resources.pool import Pool
from ..resources.time_slice import Lane, Postponed, TooHeavy, Weight
from .queues import Queue
from .request_context import COMPUTE, QUEUE, CallerGone, Ticket
from .service import Service
from .settings import Settings

T = TypeVar("T")

# They mostly wait on the disk, and start only when needed. One table or pipeline gets just a few,
# so that its writers cannot keep those of another waiting.
_WRITERS, _WRITERS_OF_ONE = 64, 2
# With one compute thread too, a light job that waits on the disk must not hold up the next.
_FEWEST_LIGHT_THREADS = 2
_SECONDS_BETWEEN_CHECKS = 0.25


class _Threads:
    def __init__(self, pool: Pool, settings: Settings, timeout: float) -> None:
        self.pool = pool
        self.queue = Queue(pool.threads, settings.max_queue, timeout)


class _Turns:
    def __init__(self, max_queue: int) -> None:
        self.places = asyncio.Semaphore(_WRITERS_OF_ONE)
        self.queue = Queue(_WRITERS_OF_ONE, max_queue, inf)


class Lanes:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        threads, timeout = service.pool.threads, settings.queue_timeout
        self.heavy = _Threads(service.pool, settings, timeout)
        self._light = _Threads(Pool(max(threads, _FEWEST_LIGHT_THREADS)), settings, timeout)
        # Writing waits on the disk, and an upload has cost too much to be sent again for a wait.
        self._writers = _Threads(Pool(_WRITERS), settings, inf)
        self._turns: WeakValueDictionary[str, _Turns] = WeakValueDictionary()
        self._max_queue = settings.max_queue
        self._postponed = Queue(threads, settings.max_queue, inf)

    @property
    def queue_depth(self) -> int:
        lanes = (self.heavy, self._light, self._writers)
        queues = [each.queue for each in lanes] + [each.queue for each in self._turns.values()]
        return self._postponed.depth + sum(each.depth for each in queues)

    async def run(self, ticket: Ticket, job: Callable[[Work], T], weight: Weight) -> T:
        """`job` is called again after each interruption. `weight` is the lane to try first."""
        work, first = self._service.new_work(ticket.claim), weight
        try:
            while True:
                work.lane.enter(weight)
                try:
                    if weight is Weight.INLINE:
                        return job(work)
                    threads = self._light if weight is Weight.LIGHT else self.heavy
                    return await self._on_thread(ticket, threads, job, work)
                except TooHeavy as interruption:
                    weight = interruption.needed
                    continue
                except Postponed as interruption:
                    awaited, is_computing = interruption.future, interruption.is_computing
                    weight = first if interruption.may_resume_inline else weight
                await self._wait_out(ticket, awaited, is_computing, work)
                del awaited
                weight = min(weight, Weight.LIGHT)  # What is left to do may be little.
        except BaseException:
            # A future that failed holds the traceback, whose frames hold the lane and the arrays.
            work.lane.end_step()
            raise

    async def write(self, ticket: Ticket, subject: str, job: Callable[[Work], T]) -> T:
        """`job` is called once, on a thread that it may block. `subject` is what it writes to."""
        limits = replace(self._service.limits, compute_timeout=inf)
        work = Work(self._service.pool, limits, ticket.claim, Lane())
        turns, arrived = self._turns.setdefault(subject, _Turns(self._max_queue)), perf_counter()
        with turns.queue:
            async with turns.places:
                ticket.seconds[QUEUE] += perf_counter() - arrived
                return await self._on_thread(ticket, self._writers, job, work)

    async def _on_thread(
        self, ticket: Ticket, threads: _Threads, job: Callable[[Work], T], work: Work
    ) -> T:
        submitted = perf_counter()
        work.deadline.pause()

        def start() -> T:
            ticket.seconds[QUEUE] += perf_counter() - submitted
            work.deadline.resume()
            return job(work)

        def give_up_if_still_queued() -> None:
            is_late = perf_counter() - submitted > threads.queue.timeout
            if is_late and ticket.job and ticket.job.cancel():
                raise threads.queue.timed_out()

        with threads.queue:
            future = threads.pool.submit(start)
            ticket.job = future
            # A light job ends sooner than a watch on its caller could be set up.
            is_brief = threads is self._light
            await _finished(ticket, future, work, give_up_if_still_queued, is_brief)
        ticket.job = None
        try:
            return future.result()
        finally:
            # A failure's traceback holds this frame, and through the future would hold itself.
            del future

    async def _wait_out(
        self, ticket: Ticket, awaited: Future[Any], is_computing: bool, work: Work
    ) -> None:
        started = perf_counter()
        if not is_computing:
            work.deadline.pause()
        try:
            with self._postponed:
                await _finished(ticket, awaited, work, work.deadline.check, is_brief=False)
        finally:
            awaited.cancel()
            work.deadline.resume()
            ticket.seconds[COMPUTE if is_computing else QUEUE] += perf_counter() - started

    def close(self) -> None:
        self._light.pool.close()
        self._writers.pool.close()


async def _finished(
    ticket: Ticket, future: Future[Any], work: Work, check: Callable[[], None], is_brief: bool
) -> None:
    """Return once the future is done. `check` is called now and then, and may raise."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake(*_: object) -> None:
        if not woken.done():
            woken.set_result(None)

    def wake_from_thread(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(wake)

    future.add_done_callback(wake_from_thread)
    gone = None if is_brief else asyncio.ensure_future(ticket.until_gone())
    if gone:
        gone.add_done_callback(wake)
    try:
        while True:
            timer = loop.call_later(_SECONDS_BETWEEN_CHECKS, wake)
            try:
                await woken
            finally:
                timer.cancel()
            if future.done():
                return
            if gone and gone.done():
                raise CallerGone
            check()
            woken = loop.create_future()
    except BaseException:  # Ray Serve tells that the caller has gone by cancelling this task.
        work.deadline.is_abandoned = True
        future.cancel()
        raise
    finally:
        if gone:
            gone.cancel()
