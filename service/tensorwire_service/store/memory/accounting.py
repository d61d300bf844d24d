"""Counts toward max_memory_bytes the private memory that a worker holds for its tables' changes.

That is the changed pages of columns and indexes, and what it has read of the WALs. They may take
half of the worker's memory. Past a quarter, the table that holds the most is compacted. Past half,
idle buffers are dropped, and a buffer that still does not fit spills to a scratch file.
"""

from collections.abc import Callable
from math import inf
from weakref import WeakSet

from tensorwire._core.dtypes import Tensor

from ...resources.memory import MemoryPool, Reservation
from ...resources.time_slice import INLINE_COST
from ..fs.folder import DataFolder
from ..locks import STATE_LOCK

_SHARE, _SHARE_BEFORE_COMPACTION = 1 / 2, 1 / 4
# A request that lacks memory starts a compaction only if the changes hold at least this share.
_SHARE_WORTH_FREEING = 1 / 64


class PrivateMemory:
    """With no memory pool, nothing is counted.

    `drop_idle` drops idle buffers until its argument says that enough have gone. `compact` is
    given the names of a table and of its generation.
    """

    def __init__(
        self,
        folder: DataFolder,
        memory_pool: MemoryPool | None,
        drop_idle: Callable[[Callable[[], bool]], None],
        compact: Callable[[str, str], None],
    ) -> None:
        self.folder = folder
        self.is_counted = memory_pool is not None
        self.capacity = memory_pool.capacity if memory_pool else inf
        self.limit = self.capacity * _SHARE
        self.nbytes = 0
        memory_pool = memory_pool or MemoryPool(0)
        self.lock, self._reservation = memory_pool.lock, Reservation(memory_pool)
        self._drop_idle, self._compact = drop_idle, compact
        self._accounts: WeakSet[Account] = WeakSet()

    def account(self, table: str, generation: str) -> "Account":
        with STATE_LOCK:
            self._accounts.add(account := Account(self, table, generation))
        return account

    def evict(self, nbytes: int) -> int:
        """Try to free so many bytes for a request, and return how many were freed."""
        before = self.nbytes
        if nbytes <= before:
            self._drop_idle(lambda: self.nbytes <= before - nbytes)
            if self.nbytes > max(before - nbytes, self.capacity * _SHARE_WORTH_FREEING):
                self.compact_largest()
        return before - self.nbytes

    def compact_largest(self) -> None:
        with STATE_LOCK:
            largest = max(self._accounts, key=lambda account: account.nbytes)
        self._compact(largest.table, largest.generation)

    def try_reserve(self, nbytes: int, limit: float) -> bool:
        if nbytes <= limit < self.nbytes + nbytes:
            self._drop_idle(lambda: self.nbytes + nbytes <= limit)
        with self.lock:
            if (total := self.nbytes + nbytes) > limit:
                return False
            self.nbytes = total
        # Heavy requests that hold all the memory do not turn away a few pages, or a small request.
        is_reserved = (
            self._reservation.try_cover(total)
            or self.nbytes - self._reservation.size <= INLINE_COST
        )
        self.release(0 if is_reserved else nbytes)
        return is_reserved

    def release(self, nbytes: int) -> None:
        with self.lock:
            self.nbytes -= nbytes
            self._reservation.shrink_to(self.nbytes)


class Account:
    """The bytes that the changes to one generation hold, in memory and in scratch files."""

    def __init__(self, memory: PrivateMemory, table: str, generation: str) -> None:
        self.memory, self.table, self.generation = memory, table, generation
        self.nbytes = 0


class Charge:
    """One holder's part of an account. It is given back when the charge is freed."""

    def __init__(self, account: Account) -> None:
        self.reserved = self._spilled = 0
        self._account, self._memory = account, account.memory

    def try_reserve(self, nbytes: int, *, is_last_resort: bool = False) -> bool:
        memory = self._memory
        if not (memory.is_counted and nbytes > 0):
            return True
        limit = memory.capacity if is_last_resort else memory.limit
        if is_reserved := memory.try_reserve(nbytes, limit):
            with memory.lock:
                self.reserved += nbytes
                self._account.nbytes += nbytes
        if memory.nbytes > memory.capacity * _SHARE_BEFORE_COMPACTION:
            memory.compact_largest()
        return is_reserved

    def spill(self, nbytes: int) -> Tensor:
        """Return bytes in a scratch file, in place of memory that could not be reserved."""
        scratch = self._memory.folder.scratch(nbytes)
        with self._memory.lock:
            self._spilled += nbytes
            self._account.nbytes += nbytes
        self._memory.compact_largest()
        return scratch

    def __del__(self) -> None:
        if self._memory.is_counted:
            with self._memory.lock:
                self._account.nbytes -= self.reserved + self._spilled
                self._memory.release(self.reserved)
