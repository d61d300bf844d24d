"""The memory that all of a worker's requests share."""

import threading

from tensorwire._core.errors import error


class Ledger:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.taken = 0
        self.lock = threading.Lock()


class Claim:
    """One request's share of a ledger."""

    __slots__ = ("_ledger", "_size")

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._size = 0

    @property
    def capacity(self) -> int:
        return self._ledger.capacity

    def try_cover(self, nbytes: int) -> bool:
        """Grow to `nbytes` if there is room now. Refuses what there could never be room for."""
        ledger = self._ledger
        if nbytes <= self._size:
            return True
        if nbytes > ledger.capacity:
            raise error(
                "limit_exceeded",
                f"the request needs {nbytes:,} bytes, which exceeds a worker's share of "
                f"max_memory_bytes, {ledger.capacity:,}",
            )
        with ledger.lock:
            more = max(nbytes - self._size, 0)
            if ledger.taken + more > ledger.capacity:
                return False
            ledger.taken += more
            self._size += more
        return True

    def cover(self, nbytes: int) -> None:
        """Never waits: two requests that each held some memory could wait for each other."""
        if nbytes > self._size and not self.try_cover(nbytes):
            raise error("overloaded", "other requests hold all of max_memory_bytes; retry")

    def shrink_to(self, nbytes: int) -> None:
        with self._ledger.lock:
            less = max(self._size - nbytes, 0)
            self._ledger.taken -= less
            self._size -= less
