"""Runs the scans that wait on one column as one pass.

There is no timer. The first caller's pass starts at once, and those who come while it runs share
the next. Each pass is a job of its own on the pool, so other work gets its turn between two.
"""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import ref

from tensorwire._core.errors import TensorwireError, error

from ..resources.deadline import Deadline
from ..resources.lane import Lane, Postponed, Weight
from ..resources.limits import Limits
from ..resources.pool import Pool
from ..resources.work import Scan, Share, Versioned, Work

P = TypeVar("P")

# In company, a caller gets at most one part in this many of a pass, so that one with thousands
# of queries does not keep the others waiting for long.
FAIR_PARTS = 8
# So many columns at once can wait for scans that run in other processes.
_REMOTE_PASSES = 8


@dataclass(eq=False)
class _Caller:
    scan: Scan[Any]
    part: Any
    queries: int
    deadline: Deadline
    answered: int = 0
    # None once it is done. A failure's traceback holds this caller, which must not hold it in turn.
    future: Future[Any] | None = None

    def is_waiting(self) -> bool:
        try:
            self.deadline.check()
        except TensorwireError as failure:
            self.fail(failure)
        return self.future is not None

    def fail(self, failure: BaseException) -> None:
        if future := self.future:
            with suppress(InvalidStateError):  # It has left.
                future.set_exception(failure)

    def advance_to(self, stop: int) -> None:
        self.answered = stop
        if stop == self.queries and (future := self.future):
            with suppress(InvalidStateError):
                future.set_result(self.part)


@dataclass
class _Line:
    subject: Hashable
    callers: list[_Caller]
    pool: Pool
    # It remembers what a pass waited for, so that one which failed is not waited for again.
    lane: Lane = field(default_factory=lambda: Lane(Weight.HEAVY))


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
        self._pool, self._waiting_pool = pool, Pool(_REMOTE_PASSES)
        self._count_pass = count_pass
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._lines: dict[Hashable, _Line] = {}

    def join(self, scan: Scan[P], part: P, queries: int, deadline: Deadline) -> Future[P]:
        if self._process != os.getpid():  # No pass that was running has survived the fork.
            self._reset()
        future: Future[P] = Future()
        if not queries:
            future.set_result(part)
            return future
        caller = _Caller(scan, part, queries, deadline, future=future)
        subject = scan.key.subject if isinstance(scan.key, Versioned) else scan.key
        with self._lock:
            is_first = subject not in self._lines
            if is_first:
                pool = self._waiting_pool if scan.is_remote else self._pool
                self._lines[subject] = _Line(subject, [], pool)
            line = self._lines[subject]
            line.callers.append(caller)
        future.add_done_callback(partial(self._leave, line, ref(caller)))
        if is_first:
            self._schedule(line)
        return future

    def _leave(self, line: _Line, reference: "ref[_Caller]", _: object) -> None:
        """A caller's arrays go at once, however long the pass ahead of it takes."""
        if caller := reference():
            caller.future = None
            with self._lock:
                line.callers = [each for each in line.callers if each is not caller]

    def close(self) -> None:
        self._waiting_pool.close()

    def _schedule(self, line: _Line) -> None:
        try:
            line.pool.submit(partial(self._pass, line))
        except RuntimeError:
            with self._lock:
                del self._lines[line.subject]
            for caller in line.callers:
                caller.fail(error("not_ready", "the service has been closed"))

    def _pass(self, line: _Line) -> None:
        stops = _fair_stops([each for each in [*line.callers] if each.is_waiting()])
        try:
            self._answer(line, stops)
        except Postponed as interruption:
            self._resume_after(line, interruption.future)
            return
        line.lane.end_step()
        with self._lock:
            line.callers = sorted(line.callers, key=stops.__contains__)  # The served go last.
            if not line.callers:
                del self._lines[line.subject]
                return
        self._schedule(line)

    def _resume_after(self, line: _Line, compiled: Future[Any]) -> None:
        deadlines = [caller.deadline for caller in line.callers]
        for deadline in deadlines:
            deadline.pause()

        def resume(_: object) -> None:
            for deadline in deadlines:
                deadline.resume()
            self._schedule(line)

        compiled.add_done_callback(resume)

    def _answer(self, line: _Line, stops: dict[_Caller, int]) -> None:
        if not stops:
            return
        shares = [Share(caller.part, caller.answered, stop) for caller, stop in stops.items()]
        work = Work(self._pool, Limits(), None, line.lane, _WhileAnyoneWaits([*stops]))
        try:
            next(iter(stops)).scan.run(work, shares)
        except Postponed:
            raise
        except Exception as failure:
            for caller, stop in stops.items():
                if len(stops) == 1:
                    caller.fail(failure)
                elif caller.is_waiting():  # Alone, it shows whether the fault was its own.
                    self._answer(line, {caller: stop})
            return
        if self._count_pass:
            with self._lock:
                self._count_pass(sum(share.stop - share.start for share in shares))
        for caller, stop in stops.items():
            caller.advance_to(stop)


def _fair_stops(waiting: list[_Caller]) -> dict[_Caller, int]:
    """How far the next pass takes each caller's queries. It is of the first one's version."""
    if not waiting:
        return {}
    callers = [each for each in waiting if each.scan.key == waiting[0].scan.key]
    capacity = waiting[0].scan.capacity
    most = capacity if len(waiting) == 1 else max(capacity // FAIR_PARTS, 1)
    stops, room = {}, capacity
    for caller in callers:
        if taken := min(caller.queries - caller.answered, most, room):
            stops[caller] = caller.answered + taken
            room -= taken
    return stops
