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
from ..resources.time_slice import Interruption, SchedulingClass, TimeSlice
from .queues import Queue
from .request_context import QUEUE, CallerGone, RequestContext
from .service import Service
from .settings import Settings
from .threaded_job import Places, ThreadedJob, Threads

T = TypeVar("T")
Piece: TypeAlias = bytes | memoryview

# Writer threads mostly wait on the disk, and start only when needed. One table or pipeline gets
# only a few, so that its writers cannot starve those of another.
_WRITERS, _WRITERS_OF_ONE = 64, 2
# Even with one compute thread, a light job that waits on the disk must not block the next.
_FEWEST_LIGHT_THREADS = 2
# Most jobs end too soon to be worth watching for a disconnect.
_SECONDS_UNWATCHED, _SECONDS_BETWEEN_CHECKS = 0.05, 0.25
_STREAMED_BYTES = 1 << 20


def _threads(
    pool: Pool, settings: Settings, timeout: float, scheduling_class: SchedulingClass | None = None
) -> Threads:
    return Threads(pool, Queue(pool.threads, settings.max_queue, timeout), scheduling_class)


class _WriteSlots:
    def __init__(self, max_queue: int) -> None:
        self.places = asyncio.Semaphore(_WRITERS_OF_ONE)
        self.queue = Queue(_WRITERS_OF_ONE, max_queue, inf)


class Scheduler:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service = service
        threads, timeout = service.pool.threads, settings.queue_timeout
        self.heavy = _threads(service.pool, settings, timeout, SchedulingClass.HEAVY)
        light = Pool(max(threads, _FEWEST_LIGHT_THREADS))
        self._light = _threads(light, settings, timeout, SchedulingClass.LIGHT)
        # Writes have no queue time-out, since an upload is too costly to send again after a wait.
        self._writers = _threads(Pool(_WRITERS), settings, inf)
        # A reply that has begun can no longer be refused, so this queue has no bounds.
        self._streams = Threads(Pool(threads), Queue(threads, sys.maxsize, inf))
        self._write_slots: WeakValueDictionary[str, _WriteSlots] = WeakValueDictionary()
        self._max_queue = settings.max_queue
        self._blocked = Queue(threads, settings.max_queue, inf)
        by_class = {SchedulingClass.LIGHT: self._light, SchedulingClass.HEAVY: self.heavy}
        self._places = Places(by_class, self._blocked)

    @property
    def queue_depth(self) -> int:
        waiting: list[Threads | _WriteSlots] = [self.heavy, self._light, self._writers]
        waiting += self._write_slots.values()
        return self._blocked.depth + sum(each.queue.depth for each in waiting)

    async def run(
        self,
        request: RequestContext,
        job: Callable[[ExecContext], T],
        scheduling_class: SchedulingClass,
    ) -> T:
        """`job` is called again after each interruption. It starts in `scheduling_class`."""
        ctx = self._service.new_context(request.reservation)
        if scheduling_class is not SchedulingClass.INLINE:
            return await self._on_thread(request, self._places.threads[scheduling_class], job, ctx)
        ctx.time_slice.enter(scheduling_class)
        try:
            return job(ctx)
        except Interruption as interruption:
            going_on = self._on_thread(request, interruption, job, ctx)
        except BaseException:
            # A failed future holds its traceback, whose frames hold the time slice and the arrays.
            ctx.time_slice.end_step()
            raise
        return await going_on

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
        place: Threads | Interruption,
        job: Callable[[ExecContext], T],
        ctx: ExecContext,
    ) -> T:
        done = request.job = Future[T]()
        try:
            threaded = ThreadedJob(self._places, request, job, ctx, done)
            threaded.go_to(place)
            del place
            await _finished(request, done, threaded)
            request.job = None
            return done.result()
        finally:
            # A failure's traceback holds this frame, which would form a cycle through the future.
            del done

    def close(self) -> None:
        self._light.pool.close()
        self._writers.pool.close()
        self._streams.pool.close()


async def _finished(request: RequestContext, done: Future[Any], job: ThreadedJob[Any]) -> None:
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake(*_: object) -> None:
        if not woken.done():
            woken.set_result(None)

    def wake_from_thread(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(wake)

    done.add_done_callback(wake_from_thread)
    gone = None
    try:
        while True:
            timer = loop.call_later(_SECONDS_BETWEEN_CHECKS if gone else _SECONDS_UNWATCHED, wake)
            try:
                await woken
            finally:
                timer.cancel()
            if done.done():
                return
            if gone is None:
                gone = asyncio.ensure_future(request.until_gone())
                gone.add_done_callback(wake)
            elif gone.done():
                raise CallerGone
            job.check()
            woken = loop.create_future()
    except BaseException:  # Ray Serve signals a disconnect by cancelling this task.
        job.abandon()
        raise
    finally:
        if gone:
            gone.cancel()
