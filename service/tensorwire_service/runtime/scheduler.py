"""Runs a request's job in the lightest scheduling class that fits, and awaits it on the loop."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from math import inf
from time import perf_counter
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from ..resources.context import ExecContext
from ..resources.deadline import Deadline
from ..resources.pool import Pool
from ..resources.time_slice import Reschedule, SchedulingClass, TimeSlice, WouldBlock
from .queues import Queue
from .request_context import COMPUTE, QUEUE, CallerGone, RequestContext
from .service import Service
from .settings import Settings

T = TypeVar("T")
Piece: TypeAlias = bytes | memoryview

# Writer threads mostly wait on the disk, and start only when needed. One table or pipeline gets
# only a few, so that its writers cannot starve those of another.
_WRITERS, _WRITERS_OF_ONE = 64, 2
# Even with one compute thread, a light job that waits on the disk must not block the next.
_FEWEST_LIGHT_THREADS = 2
_SECONDS_BETWEEN_CHECKS = 0.25
_STREAMED_BYTES = 1 << 20


class _Threads:
    def __init__(self, pool: Pool, settings: Settings, timeout: float) -> None:
        self.pool = pool
        self.queue = Queue(pool.threads, settings.max_queue, timeout)


class _WriteSlots:
    def __init__(self, max_queue: int) -> None:
        self.places = asyncio.Semaphore(_WRITERS_OF_ONE)
        self.queue = Queue(_WRITERS_OF_ONE, max_queue, inf)


class Scheduler:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        threads, timeout = service.pool.threads, settings.queue_timeout
        self.heavy = _Threads(service.pool, settings, timeout)
        self._light = _Threads(Pool(max(threads, _FEWEST_LIGHT_THREADS)), settings, timeout)
        # Writes have no queue time-out, since an upload is too costly to send again after a wait.
        self._writers = _Threads(Pool(_WRITERS), settings, inf)
        # A reply that has begun can no longer be refused, so this queue has no bounds.
        self._streams = _Threads(Pool(threads), settings, inf)
        self._streams.queue = Queue(threads, sys.maxsize, inf)
        self._write_slots: WeakValueDictionary[str, _WriteSlots] = WeakValueDictionary()
        self._max_queue = settings.max_queue
        self._blocked = Queue(threads, settings.max_queue, inf)

    @property
    def queue_depth(self) -> int:
        waiting: list[_Threads | _WriteSlots] = [self.heavy, self._light, self._writers]
        waiting += self._write_slots.values()
        return self._blocked.depth + sum(each.queue.depth for each in waiting)

    async def run(
        self,
        request: RequestContext,
        job: Callable[[ExecContext], T],
        scheduling_class: SchedulingClass,
    ) -> T:
        """`job` is called again after each interruption. It starts in `scheduling_class`."""
        ctx, first = self._service.new_context(request.reservation), scheduling_class
        try:
            while True:
                ctx.time_slice.enter(scheduling_class)
                try:
                    if scheduling_class is SchedulingClass.INLINE:
                        return job(ctx)
                    is_light = scheduling_class is SchedulingClass.LIGHT
                    threads = self._light if is_light else self.heavy
                    return await self._on_thread(request, threads, job, ctx)
                except Reschedule as interruption:
                    scheduling_class = interruption.needed
                    continue
                except WouldBlock as interruption:
                    awaited, is_computing = interruption.future, interruption.is_computing
                    scheduling_class = first if interruption.may_resume_inline else scheduling_class
                await self._wait_for(request, awaited, is_computing, ctx)
                del awaited
                # Little work may be left after the wait, so a heavy job starts light again.
                scheduling_class = min(scheduling_class, SchedulingClass.LIGHT)
        except BaseException:
            # A failed future holds its traceback, whose frames hold the time slice and the arrays.
            ctx.time_slice.end_step()
            raise

    async def write(
        self, request: RequestContext, subject: str, job: Callable[[ExecContext], T]
    ) -> T:
        """`job` is called once, on a thread that it may block. `subject` is what it writes to."""
        pool, limits = self._service.pool, self._service.limits
        ctx = ExecContext(pool, limits, request.reservation, TimeSlice(), Deadline())
        slots = self._write_slots.setdefault(subject, _WriteSlots(self._max_queue))
        arrived = perf_counter()
        with slots.queue:
            async with slots.places:
                request.seconds[QUEUE] += perf_counter() - arrived
                return await self._on_thread(request, self._writers, job, ctx)

    async def stream(
        self, request: RequestContext, pieces: Iterator[Piece], ctx: ExecContext
    ) -> AsyncIterator[list[Piece]]:
        """Makes a reply's pieces on a thread, some at a time, for as long as the caller reads."""
        ctx.time_slice.enter(None)
        ctx.deadline, reservation = Deadline(), request.reservation

        def some(_: ExecContext) -> list[Piece]:
            batch, nbytes = [], 0
            while nbytes < _STREAMED_BYTES and (piece := next(pieces, None)) is not None:
                batch.append(piece)
                nbytes += len(piece)
            reservation.floor = reservation.size  # Others must not take what the rest will need.
            return batch

        while batch := await self._on_thread(request, self._streams, some, ctx):
            yield batch
            del batch

    async def _on_thread(
        self,
        request: RequestContext,
        threads: _Threads,
        job: Callable[[ExecContext], T],
        ctx: ExecContext,
    ) -> T:
        submitted = perf_counter()
        ctx.deadline.pause()

        def start() -> T:
            request.seconds[QUEUE] += perf_counter() - submitted
            ctx.deadline.resume()
            return job(ctx)

        def give_up_if_still_queued() -> None:
            is_late = perf_counter() - submitted > threads.queue.timeout
            if is_late and request.job and request.job.cancel():
                raise threads.queue.timed_out()

        with threads.queue:
            future = threads.pool.submit(start)
            request.job = future
            # A light job ends in less time than it takes to watch for a disconnect.
            is_brief = threads is self._light
            await _finished(request, future, ctx, give_up_if_still_queued, is_brief)
        request.job = None
        try:
            return future.result()
        finally:
            # A failure's traceback holds this frame, which would form a cycle through the future.
            del future

    async def _wait_for(
        self, request: RequestContext, awaited: Future[Any], is_computing: bool, ctx: ExecContext
    ) -> None:
        started = perf_counter()
        if not is_computing:
            ctx.deadline.pause()
        try:
            with self._blocked:
                await _finished(request, awaited, ctx, ctx.deadline.check, is_brief=False)
        finally:
            awaited.cancel()
            ctx.deadline.resume()
            request.seconds[COMPUTE if is_computing else QUEUE] += perf_counter() - started

    def close(self) -> None:
        self._light.pool.close()
        self._writers.pool.close()
        self._streams.pool.close()


async def _finished(
    request: RequestContext,
    future: Future[Any],
    ctx: ExecContext,
    check: Callable[[], None],
    is_brief: bool,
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
    gone = None if is_brief else asyncio.ensure_future(request.until_gone())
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
    except BaseException:  # Ray Serve signals a disconnect by cancelling this task.
        ctx.deadline.is_abandoned = True
        future.cancel()
        raise
    finally:
        if gone:
            gone.cancel()
