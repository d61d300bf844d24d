"""Counts toward max_memory_bytes what a worker holds privately of its tables' changes.

That is the changed pages of columns and indexes, and what it has read of the logs. They may take
half of the worker's memory. Past a quarter, the table that holds the most is compacted. Past half,
idle copies are dropped, and a copy that still does not fit moves to a scratch file.
"""

from collections.abc import Callable
from math import inf
from typing import Protocol
from weakref import WeakSet

from tensorwire._core.dtypes import Tensor

from ...resources.memory import MemoryPool, Reservation
from ...resources.time_slice import INLINE_COST
from ..fs.folder import DataFolder, scratch_bytes
from ..locks import STATE_LOCK

_SHARE, _SHARE_BEFORE_COMPACTION = 1 / 2, 1 / 4
# A request that lacks memory starts a compaction only if the changes hold at least this share.
_SHARE_WORTH_FREEING = 1 / 64


class Holder(Protocol):
    used_at: float

    def drop_idle_copies(self) -> None: ...


class PrivateMemory:
    """With no ledger, nothing is counted. `compact` is told a table and the name of its folder."""

    def __init__(
        self,
        folder: DataFolder,
        memory_pool: MemoryPool | None,
        compact: Callable[[str, str], None],
    ) -> None:
        self.folder = folder
        self.memory_pool = memory_pool
        self.capacity = memory_pool.capacity if memory_pool else inf
        self.limit = self.capacity * _SHARE
        self.nbytes = 0
        self._reservation = Reservation(memory_pool) if memory_pool else None
        self._compact = compact
        self._accounts: WeakSet[Account] = WeakSet()
        self._holders: WeakSet[Holder] = WeakSet()

    def account(self, table: str, folder_name: str) -> "Account":
        with STATE_LOCK:
            self._accounts.add(account := Account(self, table, folder_name))
        return account

    def watch(self, holder: Holder) -> None:
        with STATE_LOCK:
            self._holders.add(holder)

    def drop_idle_copies(self, is_enough: Callable[[], bool]) -> None:
        """Those that were used longest ago go first."""
        with STATE_LOCK:
            holders = list(self._holders)
        for holder in sorted(holders, key=lambda each: each.used_at):
            if is_enough():
                return
            holder.drop_idle_copies()

    def evict(self, nbytes: int) -> int:
        """Try to free so many bytes for a request. Gives the bytes that were freed."""
        before = self.nbytes
        if nbytes <= before:
            self.drop_idle_copies(lambda: self.nbytes <= before - nbytes)
            if self.nbytes > max(before - nbytes, self.capacity * _SHARE_WORTH_FREEING):
                self.compact_largest()
        return before - self.nbytes

    def compact_largest(self) -> None:
        with STATE_LOCK:
            largest = max(self._accounts, key=lambda account: account.nbytes)
        self._compact(largest.table, largest.folder_name)

    def try_reserve(self, nbytes: int, limit: float) -> bool:
        assert self.memory_pool
        assert self._reservation
        if nbytes <= limit < self.nbytes + nbytes:
            self.drop_idle_copies(lambda: self.nbytes + nbytes <= limit)
        with self.memory_pool.lock:
            if (total := self.nbytes + nbytes) > limit:
                return False
            self.nbytes = total
        # As with a small request, heavy ones that hold all the memory do not turn a few pages away.
        is_claimed = (
            self._reservation.try_cover(total)
            or self.nbytes - self._reservation.size <= INLINE_COST
        )
        self.release(0 if is_claimed else nbytes)
        return is_claimed

    def release(self, nbytes: int) -> None:
        assert self.memory_pool
        assert self._reservation
        with self.memory_pool.lock:
            self.nbytes -= nbytes
            self._reservation.shrink_to(self.nbytes)


class Account:
    """What the changes to one folder of a table hold, in memory and in scratch files."""

    def __init__(self, memory: PrivateMemory, table: str, folder_name: str) -> None:
        self.memory = memory
        self.table = table
        self.folder_name = folder_name
        self.nbytes = 0


class Charge:
    """One holder's part of an account, which it gives back as it is freed."""

    def __init__(self, account: Account) -> None:
        self.claimed = self._in_files = 0
        self._account = account
        self._memory = account.memory

    def try_reserve(self, nbytes: int, *, is_last_resort: bool = False) -> bool:
        memory = self._memory
        if not (memory.memory_pool and nbytes > 0):
            return True
        limit = memory.capacity if is_last_resort else memory.limit
        if is_claimed := memory.try_reserve(nbytes, limit):
            with memory.memory_pool.lock:
                self.claimed += nbytes
                self._account.nbytes += nbytes
        if memory.nbytes > memory.capacity * _SHARE_BEFORE_COMPACTION:
            memory.compact_largest()
        return is_claimed

    def scratch(self, nbytes: int) -> Tensor:
        """In place of memory that could not be claimed."""
        memory = self._memory
        assert memory.memory_pool
        scratch = scratch_bytes(memory.folder, nbytes)
        with memory.memory_pool.lock:
            self._in_files += nbytes
            self._account.nbytes += nbytes
        memory.compact_largest()
        return scratch

    def __del__(self) -> None:
        if memory_pool := self._memory.memory_pool:
            with memory_pool.lock:
                self._account.nbytes -= self.claimed + self._in_files
                self._memory.release(self.claimed)
