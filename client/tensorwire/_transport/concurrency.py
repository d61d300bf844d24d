"""Makes an asyncio client's calls take turns, however many are started at once."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from .messages import AsyncTransport, Outgoing, Reply, Silent

T = TypeVar("T")

# As httpx's default, and below a server's default max_queue, so that none is refused as overload.
CALLS_AT_ONCE = 100


class PerLoop(Generic[T]):
    """One of something for each event loop, since asyncio's objects serve only their first."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: dict[asyncio.AbstractEventLoop, T] = {}

    def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._made:
            for other in list(self._made):
                if other.is_closed():
                    self._made.pop(other, None)
            self._made[loop] = self._make()
        return self._made[loop]


class ConcurrencyLimit:
    def __init__(self, transport: AsyncTransport, timeout: float | None) -> None:
        self._transport = transport
        self._timeout = inf if timeout is None else timeout
        self._slots = PerLoop(lambda: asyncio.Semaphore(CALLS_AT_ONCE))
        self._last_reply = -inf

    async def send(self, outgoing: Outgoing) -> Reply:
        slots = self._slots.get()
        queued_since = monotonic() if slots.locked() else inf
        async with slots:
            # A long line is no fault while it moves. Behind a silent server it would only grow.
            if monotonic() - max(queued_since, self._last_reply) > self._timeout:
                raise Silent
            reply = await self._transport.send(outgoing)
            self._last_reply = monotonic()
            return reply

    async def aclose(self) -> None:
        await self._transport.aclose()
