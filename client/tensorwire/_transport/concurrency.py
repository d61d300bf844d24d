"""Limits how many of an asyncio client's calls run at once, and queues the rest."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from .messages import AsyncTransport, Outgoing, Reply, Silent
from .tuning import TUNING

T = TypeVar("T")


class PerLoop(Generic[T]):
    """Keeps one object for each event loop, since an asyncio object works on only one loop."""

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
        self._slots = PerLoop(lambda: asyncio.Semaphore(TUNING.calls_at_once))
        self._last_reply = -inf

    async def send(self, outgoing: Outgoing) -> Reply:
        slots = self._slots.get()
        queued_since = monotonic() if slots.locked() else inf
        async with slots:
            # A queued call times out only if no reply at all has come for that long.
            if monotonic() - max(queued_since, self._last_reply) > self._timeout:
                raise Silent
            reply = await self._transport.send(outgoing)
            self._last_reply = monotonic()
            return reply

    async def aclose(self) -> None:
        await self._transport.aclose()
