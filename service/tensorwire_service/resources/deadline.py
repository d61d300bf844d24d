"""How long a request may still compute, and whether anybody still waits for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic

from tensorwire._core.errors import error


class Deadline:
    __slots__ = ("_ends", "_paused_at", "_timeout", "is_abandoned")

    def __init__(self, timeout: float = inf) -> None:
        self.is_abandoned = False
        self._timeout = timeout
        self._ends = monotonic() + timeout
        self._paused_at = inf

    @contextmanager
    def within(self, timeout: float) -> Iterator[None]:
        """Give a part of the work a time-out of its own."""
        outer = self._timeout, self._ends
        self._timeout, self._ends = timeout, monotonic() + timeout
        try:
            yield
        finally:
            self._timeout, self._ends = outer

    def pause(self) -> None:
        """Waiting for a thread or for the compiler is not computing."""
        self._paused_at = min(self._paused_at, monotonic())

    def resume(self) -> None:
        self._ends += max(monotonic() - self._paused_at, 0)
        self._paused_at = inf

    def check(self) -> None:
        """Call this at least once a second."""
        if self.is_abandoned:
            raise error("compute_timeout", "the caller has disconnected")
        if min(monotonic(), self._paused_at) > self._ends:
            limit = self._timeout
            raise error("compute_timeout", f"the work takes over compute_timeout, {limit:g} s")
