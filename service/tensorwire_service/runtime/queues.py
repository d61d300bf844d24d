"""Bounds how many requests wait, and for how long."""

from tensorwire._core.errors import TensorwireError, error


class Queue:
    """Counts the requests that hold or wait for a few places. Only the event loop uses it.

    Each kind of wait has its own queue, so that a full one cannot cause refusals in another.
    """

    __slots__ = ("_longest", "_members", "_places", "timeout")

    def __init__(self, places: int, longest: int, timeout: float) -> None:
        self.timeout = timeout
        self._places = places
        self._longest = longest
        self._members = 0

    @property
    def depth(self) -> int:
        return max(self._members - self._places, 0)

    def check_room(self) -> None:
        if self._members >= self._places + self._longest:
            raise error("overloaded", f"the queue is at max_queue, {self._longest}; retry shortly")

    def timed_out(self) -> TensorwireError:
        detail = f"the request waited for queue_timeout, {self.timeout:g} s; retry"
        return error("overloaded", detail)

    def __enter__(self) -> None:
        self.check_room()
        self._members += 1

    def __exit__(self, *_: object) -> None:
        self._members -= 1
