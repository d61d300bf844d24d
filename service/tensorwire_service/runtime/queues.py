"""Bounds how many requests wait, and for how long."""

import threading

from tensorwire._core.errors import TensorwireError, error


class Queue:
    """Counts the requests that hold or wait for a few places.

    Each kind of wait has its own queue, so that a full one cannot cause refusals in another.
    """

    __slots__ = ("_lock", "_longest", "_members", "_places", "timeout")

    def __init__(self, places: int, longest: int, timeout: float) -> None:
        self.timeout = timeout
        self._places = places
        self._longest = longest
        self._members = 0
        self._lock = threading.Lock()

    @property
    def depth(self) -> int:
        return max(self._members - self._places, 0)

    def check_room(self) -> None:
        if self._members >= self._places + self._longest:
            raise error("overloaded", f"the queue is at max_queue, {self._longest}; retry shortly")

    def timed_out(self) -> TensorwireError:
        detail = f"the request waited for queue_timeout, {self.timeout:g} s; retry"
        return error("overloaded", detail)

    def enter(self) -> None:
        with self._lock:
            self.check_room()
            self._members += 1

    def leave(self, *_: object) -> None:
        with self._lock:
            self._members -= 1

    __enter__, __exit__ = enter, leave
