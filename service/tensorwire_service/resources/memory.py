"""The memory that all of a worker's requests share."""

import threading
from collections.abc import Callable

from tensorwire._core.errors import error

# `on_growth` is called each time reservations have grown by 1 / this of the capacity.
_CHECKED_SHARE = 16


class MemoryPool:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.taken = 0
        # The lock is reentrant, since a finalizer may close a reservation while it is held.
        self.lock = threading.RLock()
        # This asks a cache to free that many bytes. It never waits.
        self.evict: Callable[[int], None] = lambda _: None
        # This is told the unreserved bytes now and then, before newly reserved memory is filled.
        self.on_growth: Callable[[int], None] = lambda _: None
        self._growth = 0

    def note_growth(self, nbytes: int) -> None:
        self._growth += nbytes
        if self._growth >= self.capacity // _CHECKED_SHARE:
            self._growth = 0
            self.on_growth(self.capacity - self.taken)

    def check_possible(self, nbytes: int) -> None:
        if nbytes > self.capacity:
            raise error(
                "limit_exceeded",
                f"the request needs {nbytes:,} bytes, which exceeds a worker's share of "
                f"max_memory_bytes, {self.capacity:,}",
            )


class Reservation:
    """The bytes that one holder has taken from a memory pool."""

    __slots__ = ("_is_closed", "_memory_pool", "floor", "size")

    def __init__(self, memory_pool: MemoryPool) -> None:
        self._memory_pool = memory_pool
        self._is_closed = False
        self.size = 0
        # It keeps this many bytes, such as those of the body, until it is closed.
        self.floor = 0

    @property
    def capacity(self) -> int:
        return self._memory_pool.capacity

    def try_cover(self, nbytes: int) -> bool:
        """Grow to `nbytes` if there is room now. A size above the pool's capacity raises."""
        memory_pool = self._memory_pool
        if nbytes <= self.size:
            return True
        memory_pool.check_possible(nbytes)
        if (missing := memory_pool.taken + nbytes - self.size - memory_pool.capacity) > 0:
            memory_pool.evict(missing)
        with memory_pool.lock:
            more = max(nbytes - self.size, 0)
            if self._is_closed or memory_pool.taken + more > memory_pool.capacity:
                return False
            memory_pool.taken += more
            self.size += more
        memory_pool.note_growth(more)
        return True

    def cover(self, nbytes: int) -> None:
        """Grow or raise. If it waited, two requests that each hold memory could deadlock."""
        if nbytes > self.size and not self.try_cover(nbytes):
            raise error("overloaded", "other requests hold all of max_memory_bytes; retry")

    def shrink_to(self, nbytes: int) -> None:
        with self._memory_pool.lock:
            less = max(self.size - max(nbytes, self.floor), 0)
            self._memory_pool.taken -= less
            self.size -= less

    def close(self) -> None:
        """Release everything. It cannot grow afterwards, since nobody would release that."""
        with self._memory_pool.lock:
            self._memory_pool.taken -= self.size
            self._is_closed, self.floor, self.size = True, 0, 0
