"""How much work a request may do on the thread that it is on.

A served request starts on the event loop, and moves to a light or a heavy thread when its work
outgrows the loop. It moves by raising an `Interruption`: the current stage or step is dropped, and
runs again from its start. That is safe because decoding, ops and encoding have no side effects.

A cost is in bytes moved, or the equivalent in time.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from enum import IntEnum
from math import inf
from typing import Any, TypeVar

T = TypeVar("T")

# Handing a request to a thread and back costs about this much.
INLINE_COST = 1 << 20
# This takes a millisecond or two, which is how long one light request can delay another.
LIGHT_COST = 16 << 20


class SchedulingClass(IntEnum):
    INLINE = 0
    LIGHT = 1
    HEAVY = 2


class Interruption(Exception):
    """The work must wait or change threads. The scheduler arranges that, and calls it again."""


class Reschedule(Interruption):
    def __init__(self, needed: SchedulingClass) -> None:
        self.needed = needed


class WouldBlock(Interruption):
    def __init__(self, future: Future[Any], is_computing: bool) -> None:
        self.future = future
        self.is_computing = is_computing


class TimeSlice:
    """With no scheduling class, work runs on the caller's own thread, and may block it."""

    __slots__ = ("_awaited", "allowance", "is_crowded", "scheduling_class")

    def __init__(self, scheduling_class: SchedulingClass | None = None) -> None:
        self._awaited: dict[Hashable, Future[Any]] = {}
        self.enter(scheduling_class)

    def enter(self, scheduling_class: SchedulingClass | None, is_crowded: bool = False) -> None:
        """It `is_crowded` if other requests are still waiting for a thread of this class."""
        self.scheduling_class, self.is_crowded = scheduling_class, is_crowded
        self.allowance: float = (
            inf if scheduling_class is None else (INLINE_COST, LIGHT_COST, inf)[scheduling_class]
        )

    def ensure_room(self, cost: float) -> None:
        """Reschedule now if work of this cost would not fit, but spend nothing."""
        if cost > self.allowance:
            fits = self.scheduling_class is SchedulingClass.INLINE and cost <= LIGHT_COST
            raise Reschedule(SchedulingClass.LIGHT if fits else SchedulingClass.HEAVY)

    def spend(self, cost: float) -> None:
        if cost > self.allowance:
            self.ensure_room(cost)
        self.allowance -= cost

    def require(self, scheduling_class: SchedulingClass) -> None:
        """A short wait, as for the disk, requires LIGHT. Work of unknown cost requires HEAVY."""
        if self.scheduling_class is not None and self.scheduling_class < scheduling_class:
            raise Reschedule(scheduling_class)

    def wait_for(
        self, key: Hashable, start: Callable[[], Future[T]], *, is_computing: bool = True
    ) -> T:
        """Give the result of work that runs elsewhere. A served request holds no thread meanwhile.

        `start` is called once: when the step runs again, `key` finds the same future. A request
        that ends early cancels the future, so a shared future must be marked as running. A wait
        counts toward the time-out only if it `is_computing`.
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
            future.cancel()  # Ctrl-C may have ended the wait.
            # A failure's traceback holds this frame, which would form a cycle through the future.
            del future

    def end_step(self) -> None:
        """Forget the awaited futures, since the next step may use the same keys for other work."""
        self._awaited.clear()
