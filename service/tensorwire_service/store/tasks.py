"""Runs background tasks: checking a column, building an index and compacting a table."""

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

from ..resources.context import ExecContext
from ..resources.deadline import Deadline
from ..resources.limits import Limits
from ..resources.memory import Reservation
from ..resources.pool import Pool
from ..resources.time_slice import TimeSlice
from .locks import STATE_LOCK

T = TypeVar("T")

logger = logging.getLogger("tensorwire")

# A task that waits for memory, or for another process, looks again this often.
POLL_SECONDS = 0.02
_SECONDS_BETWEEN_CHECKS = 0.1
_UNAWAITED_QUEUE = -1
_ONE_THREAD = Pool(1)


def background_context(
    deadline: Deadline | None = None, reservation: Reservation | None = None
) -> ExecContext:
    """Background work keeps to its own thread, and so leaves the others to the requests."""
    return ExecContext(_ONE_THREAD, Limits(), reservation, deadline=deadline)


class Task(NamedTuple, Generic[T]):
    # Tasks with equal keys run once.
    key: Hashable
    title: str
    run: Callable[["TaskRun"], T]
    # The task reads this many bytes.
    nbytes: int = 0
    # This tells whether the task is still of use when nobody waits for it, and may read the disk.
    # A task without it is always of use: it starts at once, and Python waits for it at exit.
    is_wanted: Callable[[], bool] | None = None


class _Stopped(Exception):
    pass


class TaskRun(Deadline):
    """A queued or running task. It has no time limit, but `check` stops it once it is of no use."""

    def __init__(self, task: Task[Any]) -> None:
        super().__init__()
        self.task = task
        # Each caller has its own future, so that one who leaves cancels only that.
        self.waiters: list[Future[Any]] = []
        self.thread: threading.Thread | None = None
        self._next_check = 0.0

    @property
    def is_awaited(self) -> bool:
        return not all(waiter.cancelled() for waiter in self.waiters)

    @property
    def queue(self) -> Hashable:
        """A queue runs one task at a time. No caller waits behind one over 8 times its own size."""
        if self.task.is_wanted is None:
            return self
        return (self.task.nbytes >> 20).bit_length() // 3 if self.is_awaited else _UNAWAITED_QUEUE

    def check(self) -> None:
        if self.is_abandoned:
            raise _Stopped
        if self.task.is_wanted and not self.is_awaited and monotonic() >= self._next_check:
            self._next_check = monotonic() + _SECONDS_BETWEEN_CHECKS
            # Python waits for this thread at exit, so the task still removes its staged files.
            if not (threading.main_thread().is_alive() and self.task.is_wanted()):
                raise _Stopped


class TaskRunner:
    """Runs each task on a thread of its own, so that none takes a thread from the requests."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, TaskRun] = {}
        self._is_stopped = False
        _runners.add(self)

    def result(self, task: Task[T], time_slice: TimeSlice) -> T:
        """Wait for the task. A served request holds no thread meanwhile, and its clock stops."""
        waiter: Future[T] = Future()

        def join() -> Future[T]:
            with STATE_LOCK:
                run = self._runs.setdefault(task.key, TaskRun(task))
                run.waiters = [*(each for each in run.waiters if not each.cancelled()), waiter]
                self._start_next()
            return waiter

        try:
            return time_slice.wait_for(task.key, join, is_computing=False)
        finally:  # This is for Ctrl-C. A served request cancels its wait when it ends.
            if time_slice.scheduling_class is None:
                waiter.cancel()

    def start(self, task: Task[Any]) -> None:
        with STATE_LOCK:
            if not self._is_stopped and task.key not in self._runs:
                self._runs[task.key] = TaskRun(task)
                self._start_next()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._runs

    def join(self, key: Hashable, seconds: float) -> None:
        with STATE_LOCK:
            thread = self._runs[key].thread if key in self._runs else None
        if thread:
            thread.join(seconds)

    def wait_until_idle(self) -> None:
        while True:
            with STATE_LOCK:
                thread = next((run.thread for run in self._runs.values() if run.thread), None)
            if thread is None:
                return
            thread.join()

    def stop(self) -> None:
        """Ask every task to stop. From then on, a task runs only if a caller waits for it."""
        with STATE_LOCK:
            self._is_stopped = True
            for run in self._runs.values():
                run.is_abandoned = True

    def _start_next(self) -> None:
        busy = {run.queue for run in self._runs.values() if run.thread}
        for run in sorted(self._runs.values(), key=lambda run: run.task.nbytes):
            if not run.thread and run.queue not in busy:
                busy.add(run.queue)
                run.thread = threading.Thread(
                    target=self._run, args=[run], name="tensorwire-store", daemon=False
                )
                try:
                    run.thread.start()
                except RuntimeError as cause:
                    self._finish(run, None, error("overloaded", f"{run.task.title}: {cause}"))

    def _run(self, run: TaskRun) -> None:
        result, failure = None, None
        try:
            run.check()
            result = run.task.run(run)
        except BaseException as raised:
            traceback.clear_frames(raised.__traceback__)  # The frames hold what was half built.
            failure = raised
        if isinstance(failure, _Stopped) and run.is_abandoned:
            failure = error("not_ready", f"{run.task.title} was stopped by a shutdown")
        elif failure and not (isinstance(failure, _Stopped) or run.is_awaited or run.is_abandoned):
            is_minor = isinstance(failure, TensorwireError) and run.task.is_wanted
            (logger.info if is_minor else logger.warning)("%s failed: %s", run.task.title, failure)
        with STATE_LOCK:
            if isinstance(failure, _Stopped) and run.is_awaited:  # A caller came as it stopped.
                run.thread = None
            else:
                self._finish(run, result, failure)
            self._start_next()
        del run, failure  # The failure's traceback leads back to this frame.

    def _finish(self, run: TaskRun, result: object, failure: BaseException | None) -> None:
        del self._runs[run.task.key]
        waiters, run.waiters = run.waiters, []
        for waiter in waiters:
            with suppress(InvalidStateError):  # Its caller has left.
                if failure:
                    waiter.set_exception(failure)
                else:
                    waiter.set_result(result)


_runners: WeakSet[TaskRunner] = WeakSet()


def _forget_the_parents_tasks() -> None:
    for runner in _runners:
        runner._runs = {}


os.register_at_fork(after_in_child=_forget_the_parents_tasks)
