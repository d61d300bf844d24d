"""Long work on a column that belongs to no one request: checking it, and indexing it."""

import logging
import os
import threading
import traceback
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakSet

from tensorwire._core.errors import TensorwireError, error

from ..resources.deadline import Deadline
from ..resources.time_slice import TimeSlice
from .locks import STATE_LOCK

T = TypeVar("T")

logger = logging.getLogger("tensorwire")

_BACKGROUND = -1
_SECONDS_BETWEEN_LOOKS = 0.1


class Task(NamedTuple, Generic[T]):
    # Tasks with equal keys run once.
    key: Hashable
    title: str
    # The bytes that it reads.
    size: int
    run: Callable[["TaskRun"], T]
    # Whether it is still of use with nobody waiting. This may read the disk.
    is_wanted: Callable[[], bool]


class _Stopped(Exception):
    pass


class TaskRun(Deadline):
    """A task on its way. It has no time limit, but `check` ends it when it is of no more use."""

    def __init__(self, task: Task[Any]) -> None:
        super().__init__()
        self.task = task
        # A future for each caller, so that one who leaves cancels only its own.
        self.waiters: list[Future[Any]] = []
        self.thread: threading.Thread | None = None
        self.is_closed = False
        self._next_look = 0.0

    @property
    def is_awaited(self) -> bool:
        return not all(waiter.cancelled() for waiter in self.waiters)

    @property
    def queue(self) -> int:
        """Each runs one job at a time. A caller waits behind none over 8 times its own size."""
        return (self.task.size >> 20).bit_length() // 3 if self.is_awaited else _BACKGROUND

    def check(self) -> None:
        if self.is_closed:
            raise _Stopped
        if not self.is_awaited and monotonic() >= self._next_look:
            self._next_look = monotonic() + _SECONDS_BETWEEN_LOOKS
            # Python waits for this thread once the main one ends, so it can leave no litter.
            if not (threading.main_thread().is_alive() and self.task.is_wanted()):
                raise _Stopped


class TaskRunner:
    """Runs each job on a thread of its own, so that none takes a thread from the requests."""

    def __init__(self) -> None:
        self._jobs: dict[Hashable, TaskRun] = {}
        self._is_closed = False
        _everyones.add(self)

    def result(self, task: Task[T], time_slice: TimeSlice) -> T:
        """A served request holds no thread while it waits, and its time-out stands still."""
        waiter: Future[T] = Future()

        def join() -> Future[T]:
            with STATE_LOCK:
                job = self._job(task)
                job.waiters = [*(each for each in job.waiters if not each.cancelled()), waiter]
                self._start_next()
            return waiter

        try:
            return time_slice.wait_for(task.key, join, is_computing=False)
        finally:
            if (
                time_slice.scheduling_class is None
            ):  # As after Ctrl-C. A served request cancels it when it ends.
                waiter.cancel()

    def start(self, task: Task[Any]) -> None:
        with STATE_LOCK:
            if not self._is_closed and task.key not in self._jobs:
                self._job(task)
                self._start_next()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._jobs

    def wait_until_idle(self) -> None:
        while threads := self._threads():
            for thread in threads:
                thread.join()

    def close(self) -> None:
        """Stops every job. From then on, only one that a caller waits for is run."""
        with STATE_LOCK:
            self._is_closed = True
            for job in self._jobs.values():
                job.is_closed = True
        self.wait_until_idle()

    def _threads(self) -> list[threading.Thread]:
        with STATE_LOCK:
            return [job.thread for job in self._jobs.values() if job.thread]

    def _job(self, task: Task[Any]) -> TaskRun:
        return self._jobs.setdefault(task.key, TaskRun(task))

    def _start_next(self) -> None:
        busy = {job.queue for job in self._jobs.values() if job.thread}
        for job in sorted(self._jobs.values(), key=lambda job: job.task.size):
            if not job.thread and job.queue not in busy:
                busy.add(job.queue)
                job.thread = threading.Thread(
                    target=self._run, args=[job], name="tensorwire-store", daemon=False
                )
                try:
                    job.thread.start()
                except RuntimeError as cause:
                    del self._jobs[job.task.key]
                    _answer(job, None, error("overloaded", f"{job.task.title}: {cause}"))

    def _run(self, job: TaskRun) -> None:
        result, failure = None, None
        try:
            job.check()
            result = job.task.run(job)
        except BaseException as raised:
            traceback.clear_frames(raised.__traceback__)  # They hold what was half built.
            failure = raised
        if isinstance(failure, _Stopped) and job.is_closed:
            failure = error("not_ready", f"{job.task.title} was stopped by a shutdown")
        elif failure and not (isinstance(failure, _Stopped) or job.is_awaited):
            level = logging.INFO if isinstance(failure, TensorwireError) else logging.WARNING
            logger.log(level, "%s failed: %s", job.task.title, failure)
        with STATE_LOCK:
            if isinstance(failure, _Stopped) and job.is_awaited:  # Somebody came as it stopped.
                job.thread = None
            else:
                del self._jobs[job.task.key]
                _answer(job, result, failure)
            self._start_next()
        del job, failure  # The failure's traceback leads back to this frame.


def _answer(job: TaskRun, result: object, failure: BaseException | None) -> None:
    waiters, job.waiters = job.waiters, []
    for waiter in waiters:
        with suppress(InvalidStateError):  # Its caller has left.
            if failure:
                waiter.set_exception(failure)
            else:
                waiter.set_result(result)


_everyones: WeakSet[TaskRunner] = WeakSet()


def _forget_the_parents_jobs() -> None:
    for jobs in _everyones:
        jobs._jobs = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_jobs)
