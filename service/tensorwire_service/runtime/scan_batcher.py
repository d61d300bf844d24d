"""Runs the searches that wait on one column as one pass.

A lone caller's pass starts at once, and callers that arrive during it share the next. Each pass is
a separate job on the pool, so other work can run between two passes.

If passes ran back to back, the callers that one has just served would always miss the next, and so
a pass would hold half of them at best. So after a pass that had company, the next one first waits
for as many callers, for at most a share of a pass's time.
"""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any
from weakref import ref

from tensorwire._core.errors import TensorwireError, error

from ..resources.context import ExecContext
from ..resources.deadline import Deadline
from ..resources.limits import Limits
from ..resources.pool import Pool
from ..resources.time_slice import SchedulingClass, TimeSlice, WouldBlock
from ..search.planner import SharedScan
from ..search.tasks import SearchTask

# While others wait, a caller gets at most 1 / FAIR_PARTS of a pass, so that a caller with
# thousands of queries does not delay them for long.
FAIR_PARTS = 8
# This many columns at once can gather callers, wait for passes that run in other processes, or run
# passes of narrow searches, which are light and so must not wait for a heavy thread.
_WAITING_COLUMNS = 8
# Gathering takes at most this share of the last pass's time.
_PAUSE_SHARE = 1 / 2


@dataclass(eq=False)
class _Caller:
    scan: SharedScan
    task: SearchTask
    deadline: Deadline
    # This is None once it is done. A failure's traceback holds the caller, and the future holds
    # the failure, so keeping the future would leave the caller's arrays in a cycle.
    future: Future[None] | None
    answered: int = 0

    def is_waiting(self) -> bool:
        try:
            self.deadline.check()
        except TensorwireError as failure:
            self.finish(failure)
        return self.future is not None

    def finish(self, failure: BaseException | None = None) -> None:
        if future := self.future:
            with suppress(InvalidStateError):  # The caller has just left.
                future.set_exception(failure) if failure else future.set_result(None)


@dataclass
class _Queue:
    key: Hashable
    pool: Pool
    gathered: threading.Condition
    callers: list[_Caller] = field(default_factory=list)
    # The last pass saw so many callers, counting those that came during it.
    expected: int = 0
    # The time slice remembers the kernels that a pass awaited, so a failed build is not retried.
    time_slice: TimeSlice = field(default_factory=lambda: TimeSlice(SchedulingClass.HEAVY))

    def is_full(self) -> bool:
        """Whether the next pass has nothing to gain from a pause."""
        if len(self.callers) >= self.expected:
            return True
        queries = sum(each.task.query_count - each.answered for each in self.callers)
        return bool(self.callers) and queries >= self.callers[0].scan.capacity


class _WhileAnyoneWaits(Deadline):
    def __init__(self, callers: list[_Caller]) -> None:
        super().__init__()
        self._callers = callers

    def check(self) -> None:
        if not any(caller.is_waiting() for caller in self._callers):
            raise error("compute_timeout", "every caller of the scan has left")


class Batcher:
    def __init__(self, pool: Pool, count_pass: Callable[[int], None] | None = None) -> None:
        """`count_pass` is told each pass's number of queries."""
        self._pool, self._waiting_pool = pool, Pool(_WAITING_COLUMNS)
        self._count_pass = count_pass
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._queues: dict[Hashable, _Queue] = {}

    def submit(self, scan: SharedScan, task: SearchTask, ctx: ExecContext) -> Future[None]:
        """The future is done when all of the task's queries are answered. Cancel it to leave."""
        if self._process != os.getpid():  # No pass that was running has survived the fork.
            self._reset()
        future: Future[None] = Future()
        caller = _Caller(scan, task, ctx.deadline, future)
        with self._lock:
            if is_idle := (key := scan.queue) not in self._queues:
                pool = self._waiting_pool if scan.remote or scan.is_narrow else self._pool
                self._queues[key] = _Queue(key, pool, threading.Condition(self._lock))
            queue = self._queues[key]
            queue.callers.append(caller)
            if queue.is_full():
                queue.gathered.notify()
        future.add_done_callback(partial(self._remove, queue, ref(caller)))
        if not is_idle:
            return future
        if ctx.time_slice.scheduling_class is not None or scan.remote:
            self._schedule(queue)
            return future
        try:
            self._pass(queue)  # This thread would only block on the future.
            return future
        except BaseException:  # After Ctrl-C, the pool takes over for the other callers.
            future.cancel()
            self._schedule(queue)
            raise
        finally:
            del future  # The traceback of a failed pass holds this frame.

    def close(self) -> None:
        self._waiting_pool.close()

    def _remove(self, queue: _Queue, reference: "ref[_Caller]", _: object) -> None:
        """A caller's arrays are freed at once, however long the pass ahead of it takes."""
        if caller := reference():
            caller.future = None
            with self._lock:
                queue.callers = [each for each in queue.callers if each is not caller]

    def _schedule(self, queue: _Queue, longest_pause: float = 0) -> None:
        try:
            if longest_pause:
                self._waiting_pool.submit(partial(self._gather, queue, longest_pause))
            else:
                queue.pool.submit(partial(self._pass, queue))
        except RuntimeError:
            with self._lock:
                del self._queues[queue.key]
            for caller in queue.callers:
                caller.finish(error("not_ready", "the service has been closed"))

    def _gather(self, queue: _Queue, longest: float) -> None:
        with self._lock:
            queue.gathered.wait_for(queue.is_full, longest)
            if not queue.callers:
                del self._queues[queue.key]
                return
        self._schedule(queue)

    def _pass(self, queue: _Queue) -> None:
        started = monotonic()
        batch = _fair_batch([each for each in [*queue.callers] if each.is_waiting()])
        try:
            self._answer(queue, batch)
        except WouldBlock as interruption:
            self._resume_after(queue, interruption.future)
            return
        queue.time_slice.end_step()
        with self._lock:
            # The callers that were just served go to the back.
            queue.callers = sorted(queue.callers, key=batch.__contains__)
            queue.expected = len({*batch, *queue.callers})
            pauses = queue.expected > 1 and not queue.is_full()
            if not (queue.callers or pauses):
                del self._queues[queue.key]
                return
        self._schedule(queue, pauses * _PAUSE_SHARE * (monotonic() - started))

    def _resume_after(self, queue: _Queue, compiled: Future[Any]) -> None:
        deadlines = [caller.deadline for caller in queue.callers]
        for deadline in deadlines:
            deadline.pause()

        def resume(_: object) -> None:
            for deadline in deadlines:
                deadline.resume()
            self._schedule(queue)

        compiled.add_done_callback(resume)

    def _answer(self, queue: _Queue, batch: dict[_Caller, range]) -> None:
        if not batch:
            return
        ctx = ExecContext(self._pool, Limits(), None, queue.time_slice, _WhileAnyoneWaits([*batch]))
        try:
            next(iter(batch)).scan.run(ctx, {each.task: batch[each] for each in batch})
        except WouldBlock:
            raise
        except Exception as failure:
            for caller, numbers in batch.items():
                if len(batch) == 1:
                    caller.finish(failure)
                elif caller.is_waiting():  # A separate pass shows whose fault it was.
                    self._answer(queue, {caller: numbers})
            return
        if self._count_pass:
            with self._lock:
                self._count_pass(sum(map(len, batch.values())))
        for caller, numbers in batch.items():
            caller.answered = numbers.stop
            if caller.answered == caller.task.query_count:
                caller.finish()


def _fair_batch(waiting: list[_Caller]) -> dict[_Caller, range]:
    """The queries of each caller that the next pass takes. It scans the first caller's version."""
    if not waiting:
        return {}
    scan, batch = waiting[0].scan, {}
    room = scan.capacity
    most = room if len(waiting) == 1 else max(room // FAIR_PARTS, 1)
    for caller in waiting:
        taken = min(caller.task.query_count - caller.answered, most, room)
        if taken and caller.scan.column.version == scan.column.version:
            batch[caller] = range(caller.answered, caller.answered + taken)
            room -= taken
    return batch
