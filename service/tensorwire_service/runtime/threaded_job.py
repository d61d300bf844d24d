"""A request's job, from when it leaves the event loop until it ends.

The job moves between threads and waits by itself, so the loop hears only of its end.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

from ..resources.context import ExecContext
from ..resources.pool import Pool
from ..resources.time_slice import Interruption, Reschedule, SchedulingClass, WouldBlock
from .queues import Queue
from .request_context import COMPUTE, QUEUE, CallerGone, RequestContext

T = TypeVar("T")


class Threads(NamedTuple):
    pool: Pool
    queue: Queue
    # A job with no class may block its thread, and is never interrupted.
    scheduling_class: SchedulingClass | None = None


class Places(NamedTuple):
    """Where an interrupted job goes: to the threads of a class, or among those that wait."""

    threads: Mapping[SchedulingClass, Threads]
    blocked: Queue


class _Stage(NamedTuple):
    """One turn on a thread, or one wait. The job counts in the queue until the future is done."""

    future: Future[Any]
    queue: Queue
    since: float


class ThreadedJob(Generic[T]):
    """Each stage's callback starts the next stage, so only one thread acts at a time."""

    def __init__(
        self,
        places: Places,
        request: RequestContext,
        job: Callable[[ExecContext], T],
        ctx: ExecContext,
        done: Future[T],
    ) -> None:
        self._places, self._seconds, self._deadline = places, request.seconds, ctx.deadline
        # These are deleted at the end, since a failure's traceback leads back here.
        self._job, self._ctx, self._done = job, ctx, done
        self._stage: _Stage | None = None

    def go_to(self, place: Threads | BaseException) -> None:
        """Run on these threads, or do what an interruption asks. A failure ends the job."""
        if isinstance(place, Interruption):
            place.__traceback__ = None  # Its frames hold the memory of the step that is dropped.
        try:
            if isinstance(place, WouldBlock):
                self._wait(place.future, place.is_computing)
            elif self._deadline.is_abandoned:
                self._end(CallerGone())
            elif isinstance(place, Threads):
                self._submit(place)
            elif isinstance(place, Reschedule):
                self._submit(self._places.threads[place.needed])
            else:
                self._end(place)
        except Exception as refusal:  # A queue is full, or the pool has been closed.
            if isinstance(place, WouldBlock):
                place.future.cancel()
            self._end(refusal)

    def check(self) -> None:
        """Raises if the job has waited too long. A job that is running checks its own deadline."""
        if (stage := self._stage) is None:
            return
        if stage.queue is self._places.blocked:
            self._deadline.check()
        elif perf_counter() - stage.since > stage.queue.timeout and stage.future.cancel():
            raise stage.queue.timed_out()

    def abandon(self) -> None:
        self._deadline.is_abandoned = True
        if stage := self._stage:
            stage.future.cancel()

    def _submit(self, threads: Threads) -> None:
        job, ctx, seconds, since = self._job, self._ctx, self._seconds, perf_counter()

        def start() -> T:
            seconds[QUEUE] += perf_counter() - since
            ctx.time_slice.enter(threads.scheduling_class, threads.queue.depth > 0)
            ctx.deadline.resume()
            return job(ctx)

        threads.queue.enter()
        ctx.deadline.pause()
        self._begin(_Stage(threads.pool.submit(start), threads.queue, since), self._after_running)

    def _wait(self, awaited: Future[Any], is_computing: bool) -> None:
        """Other requests may share `awaited`, so this one waits on a future that it can cancel."""
        self._places.blocked.enter()
        if not is_computing:
            self._deadline.pause()
        stage = _Stage(Future(), self._places.blocked, perf_counter())
        awaited.add_done_callback(partial(_release, stage.future))
        self._awaited, self._phase = awaited, COMPUTE if is_computing else QUEUE
        self._begin(stage, self._after_waiting)

    def _begin(self, stage: _Stage, then: Callable[[Future[Any]], None]) -> None:
        self._stage = stage
        if self._deadline.is_abandoned:
            stage.future.cancel()
        stage.future.add_done_callback(then)

    def _leave(self) -> float:
        """Ends the stage, and gives its seconds."""
        stage, self._stage = self._stage, None
        assert stage
        stage.queue.leave()
        return perf_counter() - stage.since

    def _after_running(self, future: Future[T]) -> None:
        self._leave()
        if future.cancelled():
            self._end(CallerGone())
        elif failure := future.exception():
            self.go_to(failure)
        else:
            self._end(None, future.result())

    def _after_waiting(self, _: object) -> None:
        self._seconds[self._phase] += self._leave()
        self._awaited.cancel()
        del self._awaited
        # Little work may be left after the wait, so a heavy job starts light again.
        self.go_to(self._places.threads[SchedulingClass.LIGHT])

    def _end(self, failure: BaseException | None, result: Any = None) -> None:
        # A failed future holds its traceback, whose frames hold the time slice and the arrays.
        self._ctx.time_slice.end_step()
        done = self._done
        del self._job, self._ctx, self._done
        done.set_exception(failure) if failure else done.set_result(result)


def _release(waiter: Future[None], _: object) -> None:
    with suppress(InvalidStateError):  # Its request has left.
        waiter.set_result(None)
