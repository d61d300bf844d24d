"""The pool's threads as helpers in races: loops that they share inside one kernel call.

Waking a thread takes as long as a short op. So a helper may linger in its kernel, watching the
bell, and go straight on to the next race. That one's caller rings from inside its own kernel,
where it has let go of the GIL, so neither of them sleeps.
"""

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeAlias

# Called with `turns` and a thread's seat, which is 0 for the caller. Gives whether all is done.
Taker: TypeAlias = Callable[[Any, int], bool]


class _Race:
    __slots__ = ("arrays", "failures", "finished", "free_seats", "take", "turns")

    def __init__(self, take: Taker, turns: object, arrays: object, threads: int) -> None:
        self.take, self.turns, self.arrays = take, turns, arrays
        self.free_seats = set(range(1, threads))
        self.failures: deque[BaseException] = deque()
        self.finished: SimpleQueue[None] = SimpleQueue()

    def seat(self, preferred: int = 0) -> int:
        """Takes a free seat; 0 if there is none."""
        try:
            self.free_seats.remove(preferred)
        except KeyError:
            try:
                return self.free_seats.pop()
            except KeyError:
                return 0
        return preferred

    def help(self, seat: int) -> None:
        try:
            self.take(self.turns, seat)
        except BaseException as failure:
            self.failures.append(failure)
        self.finished.put(None)


class Crew:
    def __init__(self, submit: Callable[..., object], has_queue: Callable[[], object]) -> None:
        self._submit, self._has_queue = submit, has_queue
        # Each race under way, with the number of helpers that it wants.
        self._races: dict[_Race, int] = {}
        # Those that are helping, lingering or about to start.
        self._helpers: set[object] = set()
        # A helper lingers while this holds the ring of its last race.
        self._bell = ctypes.c_int64()
        self.bell_address = ctypes.addressof(self._bell)
        self.rings = count(1)

    def race(self, take: Taker, turns: object, arrays: object, threads: int) -> None:
        """Call take(turns, 0) here, and take(turns, seat) on idle threads, so many in all.

        If the caller's call says that all is done, it does not wait for the helpers' to return.
        They keep `arrays` alive until then, also if the caller is interrupted.
        """
        race, seated, is_done = _Race(take, turns, arrays, threads), threads - 1, False
        try:
            self._races[race] = seated
            for _ in range(sum(self._races.copy().values()) - len(self._helpers)):
                self._recruit()
            is_done = take(turns, 0)
        finally:
            self._races.pop(race, None)
            while race.free_seats and race.seat():
                seated -= 1
            if not is_done:
                self.dismiss()
                for _ in range(seated):
                    race.finished.get()
            # A failure's traceback leads back to the race and to this frame. If either kept the
            # failure, that cycle would hold the arrays until the next garbage collection.
            failures, race.failures, race.arrays = race.failures, deque(maxlen=0), None
        try:
            if failures:
                raise failures[0]
        finally:
            failures.clear()

    def dismiss(self) -> None:
        """Ends the lingering, so that the threads are free for other work."""
        self._bell.value = 0

    def _recruit(self) -> None:
        self._helpers.add(helper := object())
        with suppress(RuntimeError):  # The pool is shut down, so callers do it all.
            self._submit(self._help, helper)

    def _help(self, helper: object) -> None:
        """It keeps its seat if it can, and with that the part of the data that its cache holds."""
        seat = 1
        try:
            while seat := self._help_once(seat):
                if self._has_queue():
                    break
        finally:
            self._helpers.discard(helper)

    def _help_once(self, preferred: int) -> int:
        for race in self._races.copy():
            if seat := race.seat(preferred):
                race.help(seat)
                return seat
        return 0
