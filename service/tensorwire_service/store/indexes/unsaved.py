"""Holds the indexes that cannot be saved, in memory that requests can take back."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from ...ops.framework.stored import Index
from ...resources.memory import MemoryPool, Reservation
from ..locks import STATE_LOCK
from ..memory.buffers import ALIGNMENT, aligned
from .index_file import BuiltIndex, IndexLayout

K = TypeVar("K", bound=Hashable)

# They may take this share of the memory pool. One alone may take more, if a caller waits for it.
_SHARE = 0.5
# An index that nobody waits for evicts none that was used this recently, or two would thrash.
_IN_DEMAND_SECONDS = 60


@dataclass(slots=True)
class _Held:
    memory: Tensor | None
    reservation: Reservation
    used_at: float


class UnsavedIndexes(Generic[K]):
    """An index stays reserved for as long as anything views it, and is dropped only after that."""

    def __init__(self, memory_pool: MemoryPool) -> None:
        self._memory_pool = memory_pool
        self._held: dict[K, _Held] = {}

    @property
    def nbytes(self) -> int:
        with STATE_LOCK:
            return sum(held.reservation.size for held in self._held.values())

    def held(self) -> list[K]:
        with STATE_LOCK:
            return list(self._held)

    def get(self, key: K) -> Tensor | None:
        with STATE_LOCK:
            held = self._held.get(key)
            if held is None or held.memory is None:
                return None
            held.used_at = monotonic()
            return aligned(held.memory)

    def build(
        self, key: K, layout: IndexLayout, fill: Callable[[Index], None], is_awaited: bool
    ) -> BuiltIndex:
        capacity, needed = self._memory_pool.capacity, layout.nbytes + ALIGNMENT
        if needed > capacity:
            raise error(
                "limit_exceeded",
                f"its index cannot be saved in the data folder, and its {layout.nbytes:,} bytes "
                f"exceed a worker's share of max_memory_bytes, {capacity:,}",
            )
        share = int(capacity * _SHARE)
        self.evict(self.nbytes + needed - share, 0 if is_awaited else _IN_DEMAND_SECONDS)
        if not is_awaited and self.nbytes + needed > share:
            raise error("overloaded", "its index cannot be saved, and does not fit in memory")
        reservation = Reservation(self._memory_pool)
        reservation.cover(needed)
        try:
            memory = np.zeros(needed, np.uint8)
            fill(layout.view(aligned(memory)))
        except BaseException:
            reservation.close()
            raise
        memory.flags.writeable = False
        with STATE_LOCK:
            self._held[key] = _Held(memory, reservation, monotonic())
        return layout.over(aligned(memory))

    def evict(self, nbytes: int, unused_seconds: float = 0) -> None:
        """Free that many bytes if possible, starting with the index that was used longest ago."""
        with STATE_LOCK:
            for key, held in sorted(self._held.items(), key=lambda item: item[1].used_at):
                if nbytes > 0 and monotonic() - held.used_at >= unused_seconds:
                    nbytes -= self.drop(key)

    def drop(self, key: K) -> int:
        """Drop the index unless a request is using it, and return the bytes that were freed."""
        with STATE_LOCK:
            if (held := self._held.get(key)) is None:
                return 0
            survivor = weakref.ref(held.memory)
            held.memory = None
            held.memory = survivor()
            if held.memory is not None:
                return 0
            nbytes = self._held.pop(key).reservation.size
            held.reservation.close()
            return nbytes
