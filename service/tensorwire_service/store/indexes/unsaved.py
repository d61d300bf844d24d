"""Holds the indexes that cannot be saved, in memory that requests can take back."""

import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from ...resources.memory import MemoryPool, Reservation
from ..fs.mapping import ALIGNMENT
from ..locks import STATE_LOCK

K = TypeVar("K", bound=Hashable)

# Of the ledger. One index alone may take more, if a caller waits for it.
_SHARE = 0.5
# An index that nobody waits for displaces none used as lately as this, or two would take turns.
_IN_DEMAND_SECONDS = 60


@dataclass(slots=True)
class _Held:
    memory: Tensor | None
    reservation: Reservation
    nbytes: int
    used_at: float


class IndexMemory(Generic[K]):
    """An index stays claimed for as long as anything views it, and is dropped only after that."""

    def __init__(self, memory_pool: MemoryPool) -> None:
        self._memory_pool = memory_pool
        self._held: dict[K, _Held] = {}

    @property
    def nbytes(self) -> int:
        with STATE_LOCK:
            return sum(held.nbytes for held in self._held.values())

    def get(self, key: K) -> Tensor | None:
        with STATE_LOCK:
            held = self._held.get(key)
            if held is None or held.memory is None:
                return None
            held.used_at = monotonic()
            return _aligned(held.memory)

    def build(
        self, key: K, nbytes: int, is_awaited: bool, fill: Callable[[Tensor], None]
    ) -> Tensor:
        capacity, needed = self._memory_pool.capacity, nbytes + ALIGNMENT
        if needed > capacity:
            raise error(
                "limit_exceeded",
                f"its index cannot be saved in the data folder, and its {nbytes:,} bytes exceed "
                f"a worker's share of max_memory_bytes, {capacity:,}",
            )
        share = int(capacity * _SHARE)
        self.evict(self.nbytes + needed - share, 0 if is_awaited else _IN_DEMAND_SECONDS)
        if not is_awaited and self.nbytes + needed > share:
            raise error("overloaded", "its index cannot be saved, and does not fit in memory")
        reservation = Reservation(self._memory_pool)
        reservation.cover(needed)
        try:
            memory = np.zeros(needed, np.uint8)
            fill(_aligned(memory))
        except BaseException:
            reservation.close()
            raise
        memory.flags.writeable = False
        with STATE_LOCK:
            self._held[key] = _Held(memory, reservation, needed, monotonic())
        return _aligned(memory)

    def evict(self, nbytes: int, unused_seconds: float = 0) -> None:
        """Free that many bytes if possible, starting with the index that was used longest ago."""
        with STATE_LOCK:
            for key, held in sorted(self._held.items(), key=lambda item: item[1].used_at):
                if nbytes > 0 and monotonic() - held.used_at >= unused_seconds and self.drop(key):
                    nbytes -= held.nbytes

    def __iter__(self) -> Iterator[K]:
        with STATE_LOCK:
            return iter(list(self._held))

    def drop(self, key: K) -> bool:
        """False if a request is using it."""
        with STATE_LOCK:
            if held := self._held.get(key):
                survivor = weakref.ref(held.memory)
                held.memory = None
                held.memory = survivor()
                if held.memory is not None:
                    return False
                del self._held[key]
                held.reservation.close()
            return True


def _aligned(memory: Tensor) -> Tensor:
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + len(memory) - ALIGNMENT]
