"""Reserves memory for a body as it arrives, so that a slow sender holds only what it has sent.

Half-received bodies could then deadlock. So a reservation grows only while there is still an order
in which all bodies can finish, as in Dijkstra's banker's algorithm.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from ..resources.memory import MemoryPool, Reservation
from .queues import Queue
from .request_context import QUEUE, RequestContext

# A connection's own buffers hold more than this, so a body's first bytes need no reservation.
UNRESERVED_BYTES = 1 << 16
_POLL_SECONDS = 0.005


class Admission:
    def __init__(self, memory_pool: MemoryPool, queue: Queue) -> None:
        self._memory_pool = memory_pool
        self.queue = queue
        # This maps each arriving body to the most that it will reserve before it runs.
        self._needs: dict[Reservation, int] = {}
        self._total_need = 0

    @contextmanager
    def receiving(self, request: RequestContext, body_bytes: int) -> Iterator[int]:
        """Give the bytes to reserve for the whole body: its size, and as much for its result."""
        self._memory_pool.check_possible(body_bytes)
        need = self._needs[request.reservation] = min(2 * body_bytes, self._memory_pool.capacity)
        self._total_need += need
        try:
            yield need
        finally:
            self._total_need -= self._needs.pop(request.reservation)

    async def reserve(self, request: RequestContext, nbytes: int) -> None:
        """Grow the reservation of an arriving body, waiting up to the queue's time-out for room."""
        if nbytes <= UNRESERVED_BYTES or self._try_reserve(request.reservation, nbytes):
            return
        started = perf_counter()
        try:
            with self.queue:
                while not self._try_reserve(request.reservation, nbytes):
                    if request.seconds[QUEUE] + perf_counter() - started > self.queue.timeout:
                        raise self.queue.timed_out()
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            request.seconds[QUEUE] += perf_counter() - started

    def _try_reserve(self, reservation: Reservation, nbytes: int) -> bool:
        return self._could_all_finish(reservation, nbytes) and reservation.try_cover(nbytes)

    def _could_all_finish(self, growing: Reservation, nbytes: int) -> bool:
        """Only bodies count: other holders never wait for more memory, so theirs will come free."""
        if self._total_need <= self._memory_pool.capacity:
            return True
        held = {reservation: reservation.size for reservation in self._needs} | {growing: nbytes}
        free = self._memory_pool.capacity - sum(held.values())
        for lacking, size in sorted((self._needs[r] - size, size) for r, size in held.items()):
            if lacking > free:
                return False
            free += size
        return True
