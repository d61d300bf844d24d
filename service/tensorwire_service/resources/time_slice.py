"""How much work a request may do on the thread that it is on.

A served request starts on the event loop, and moves to a light or a heavy thread when its work
outgrows that. It moves by raising an `Interruption`: the stage or step under way is dropped, and
runs again from its start. Decoding, ops and encoding are pure, so that is safe.

A cost is in bytes moved, or the equivalent in time.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from enum import IntEnum
from math import inf
from typing import Any, TypeVar

T = TypeVar("T")

# About what the hand-over to a thread and back takes.
INLINE_COST = 1 << 20
# A millisecond or two, which is how long one light request can keep another waiting.
LIGHT_COST = 16 << 20


class SchedulingClass(IntEnum):
    INLINE = 0
    LIGHT = 1
    HEAVY = 2


class Interruption(Exception):
    """The work cannot go on here and now. Whoever drives it arranges that, and calls again."""


class Reschedule(Interruption):
    def __init__(self, needed: SchedulingClass) -> None:
        self.needed = needed


class WouldBlock(Interruption):
    def __init__(self, future: Future[Any], is_computing: bool) -> None:
        self.future = future
        self.is_computing = is_computing
        # Whether what is left after the wait reads no file, and so may run on the event loop.
        self.may_resume_inline = False


class TimeSlice:
    """With no weight, it is the caller's own thread, which may do any work and may block."""

    __slots__ = ("_awaited", "allowance", "scheduling_class")

    def __init__(self, scheduling_class: SchedulingClass | None = None) -> None:
        self._awaited: dict[Hashable, Future[Any]] = {}
        self.enter(scheduling_class)

    def enter(self, scheduling_class: SchedulingClass | None) -> None:
        self.scheduling_class = scheduling_class
        self.allowance: float = (
            inf if scheduling_class is None else (INLINE_COST, LIGHT_COST, inf)[scheduling_class]
        )

    def ensure_room(self, cost: float) -> None:
        """Move now, if work of this cost would not fit."""
        if cost > self.allowance:
            fits = self.scheduling_class is SchedulingClass.INLINE and cost <= LIGHT_COST
            raise Reschedule(SchedulingClass.LIGHT if fits else SchedulingClass.HEAVY)

    def spend(self, cost: float) -> None:
        if cost > self.allowance:
            self.ensure_room(cost)
        self.allowance -= cost

    def require(self, scheduling_class: SchedulingClass) -> None:
        """LIGHT for a short wait, such as for the disk. HEAVY for work of unknown cost."""
        if self.scheduling_class is not None and self.scheduling_class < scheduling_class:
            raise Reschedule(scheduling_class)

    def wait_for(
        self, key: Hashable, start: Callable[[], Future[T]], *, is_computing: bool = True
    ) -> T:
        """The result of work that runs elsewhere. A served request holds no thread meanwhile.

        `start` is called once: when the step runs again, `key` finds the same future. A request
        that ends first cancels it, so mark one that several share as running. Only a wait that
        `is_computing` counts toward the time-out.
        """
        if self.scheduling_class is None:
            future = start()
        elif key in self._awaited:
            future = self._awaited[key]
        else:
            future = self._awaited[key] = start()
        if self.scheduling_class is not None and not future.done():
            raise WouldBlock(future, is_computing)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.
            # A failure's traceback holds this frame, and through the future would hold itself.
            del future

    def end_step(self) -> None:
        """The next step's keys mean other work."""
        self._awaited.clear()
