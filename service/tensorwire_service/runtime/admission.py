"""Claims memory for bodies as their bytes arrive, so that a slow sender holds only what it sent.

Bodies that were half received could then all wait for each other. So one grows only while there
is still an order in which all can finish: Dijkstra's banker's algorithm.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from ..resources.memory import Claim, Ledger
from .queues import Queue
from .request_context import QUEUE, Ticket

# A connection's own buffers hold more than this, so a body's first bytes need no claim.
UNCLAIMED_BYTES = 1 << 16
_POLL_SECONDS = 0.005


class Admission:
    def __init__(self, ledger: Ledger, queue: Queue) -> None:
        self._ledger = ledger
        self.queue = queue
        # For each body on its way in, the most that it will claim before it runs.
        self._needs: dict[Claim, int] = {}
        self._total_need = 0

    @contextmanager
    def receiving(self, ticket: Ticket, body_bytes: int) -> Iterator[int]:
        """Gives what to claim once the body is whole: as much again is kept for its result."""
        self._ledger.check_possible(body_bytes)
        need = self._needs[ticket.claim] = min(2 * body_bytes, self._ledger.capacity)
        self._total_need += need
        try:
            yield need
        finally:
            self._total_need -= self._needs.pop(ticket.claim)

    async def claim(self, ticket: Ticket, nbytes: int) -> None:
        """Grow the claim of a body that is being received, after a bounded wait if need be."""
        if nbytes <= UNCLAIMED_BYTES or self._try_claim(ticket.claim, nbytes):
            return
        started = perf_counter()
        try:
            with self.queue:
                while not self._try_claim(ticket.claim, nbytes):
                    if ticket.seconds[QUEUE] + perf_counter() - started > self.queue.timeout:
                        raise self.queue.timed_out()
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            ticket.seconds[QUEUE] += perf_counter() - started

    def _try_claim(self, claim: Claim, nbytes: int) -> bool:
        return self._could_all_finish(claim, nbytes) and claim.try_cover(nbytes)

    def _could_all_finish(self, growing: Claim, nbytes: int) -> bool:
        """Other holders of memory never wait for more, so theirs will come free."""
        if self._total_need <= self._ledger.capacity:
            return True
        held = {claim: claim.size for claim in self._needs} | {growing: nbytes}
        free = self._ledger.capacity - sum(held.values())
        for lacking, size in sorted((self._needs[c] - size, size) for c, size in held.items()):
            if lacking > free:
                return False
            free += size
        return True
