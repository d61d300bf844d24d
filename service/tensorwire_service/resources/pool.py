"""A bounded thread pool that runs requests and the chunks of their kernels."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar
from weakref import WeakSet

from .machine import usable_cpus
from .team import TEAM

T = TypeVar("T")

_POOLS: WeakSet["Pool"] = WeakSet()


def _restart_pools() -> None:
    """A forked child inherits its executors, but none of their threads."""
    for pool in _POOLS:
        pool._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_pools)


class Pool:
    def __init__(self, threads: int | None = None) -> None:
        self.threads = usable_cpus() if threads is None else threads
        self.has_a_cpu_each = threads in (None, 1) or self.threads <= usable_cpus()
        self._start()
        _POOLS.add(self)

    def _start(self) -> None:
        self._executor = ThreadPoolExecutor(self.threads, thread_name_prefix="tensorwire")
        self._queued: set[object] = set()
        # These are the requests that run or wait for a thread, and the helpers that run.
        self._unfinished: set[object] = set()

    @property
    def idle(self) -> int:
        """How many threads have nothing to do."""
        return max(self.threads - len(self._unfinished), 0)

    def submit(self, request: Callable[[], T]) -> Future[T]:
        token = object()

        def start() -> T:
            self._queued.discard(token)
            try:
                return request()
            finally:
                forget()

        def forget(_: object = None) -> None:
            self._queued.discard(token)
            self._unfinished.discard(token)

        TEAM.stop_spinning()
        self._queued.add(token)
        self._unfinished.add(token)
        future = self._executor.submit(start)
        future.add_done_callback(forget)
        return future

    def share(self, task: Callable[[int], None], count: int) -> None:
        """Run task(0) to task(count - 1) on the calling thread and on any idle pool threads.

        The caller never waits for a helper that has not started, so a pool thread may call this.
        """
        TEAM.stop_spinning()
        job = _Job(self, task, count)
        for _ in range(min(self.threads, count) - 1):
            job.recruit()
        job.finish()

    def close(self) -> None:
        self._executor.shutdown(wait=False)


class _Job:
    def __init__(self, pool: Pool, task: Callable[[int], None], count: int) -> None:
        self._pool = pool
        self._task = task
        self._waiting = deque(range(count))
        self._helpers: deque[Future[None]] = deque()
        self._failures: list[BaseException] = []

    def recruit(self) -> None:
        with suppress(RuntimeError):  # The pool is shut down, so the caller runs every task.
            self._helpers.append(self._pool._executor.submit(self._help))

    def _help(self) -> None:
        self._pool._unfinished.add(token := object())
        try:
            while self._step():
                if self._pool._queued:
                    # A waiting request goes first, and this helper queues again behind it.
                    self.recruit()
                    return
        finally:
            self._pool._unfinished.discard(token)

    def _step(self) -> bool:
        try:
            index = self._waiting.popleft()
        except IndexError:
            return False
        try:
            self._task(index)
        except BaseException as failure:
            self._waiting.clear()
            self._failures.append(failure)
        return True

    def finish(self) -> None:
        try:
            while self._step():
                pass
        finally:
            while self._helpers:
                if not (helper := self._helpers.popleft()).cancel():
                    helper.result()
            # A cancelled helper stays queued for a while, and must not keep the arrays alive.
            del self._task
        try:
            if self._failures:
                raise self._failures[0]
        finally:
            # A failure's traceback holds this job, and that cycle would keep the arrays alive.
            self._failures.clear()
