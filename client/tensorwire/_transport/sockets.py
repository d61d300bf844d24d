"""The two transports that run a round trip's steps: on the caller's thread, or on its event loop.

asyncio's own transports would copy each byte, twice with TLS, and tie a connection to one loop.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from math import inf
from time import monotonic
from typing import Any

from .connections import Connections
from .endpoint import Endpoint
from .messages import Outgoing, Reply
from .steps import Wait, block_until_ready
from .tuning import TUNING

# A thread cannot be cancelled, so it waits only this long at a time.
_SECONDS_IN_A_THREAD = 0.2


class SocketTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._connections = Connections(endpoint)

    def send(self, outgoing: Outgoing) -> Reply:
        steps = self._connections.round_trip(outgoing)
        answer: Any = None
        try:
            while True:
                try:
                    step = steps.send(answer)
                except StopIteration as finished:
                    reply: Reply = finished.value
                    return reply
                answer = block_until_ready(step) if isinstance(step, Wait) else step and step()
        finally:
            steps.close()

    def close(self) -> None:
        self._connections.close()


class AsyncSocketTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._connections = Connections(endpoint)
        # This pool starts threads only when it is used, which happens only on Windows.
        self._watchers = ThreadPoolExecutor(TUNING.calls_at_once, "tensorwire-watcher")

    async def send(self, outgoing: Outgoing) -> Reply:
        steps = self._connections.round_trip(outgoing)
        answer: Any = None
        try:
            while True:
                try:
                    step = steps.send(answer)
                except StopIteration as finished:
                    reply: Reply = finished.value
                    return reply
                if isinstance(step, Wait):
                    try:
                        answer = await _wait_on_the_loop(step)
                    except NotImplementedError:  # Windows' default loop cannot watch a socket.
                        answer = await self._wait_in_a_thread(step)
                else:
                    answer = await (asyncio.to_thread(step) if step else asyncio.sleep(0))
        finally:
            steps.close()

    async def aclose(self) -> None:
        self._connections.close()

    async def _wait_in_a_thread(self, wait: Wait) -> bool:
        loop = asyncio.get_running_loop()
        end = inf if wait.seconds is None else monotonic() + wait.seconds
        while (left := end - monotonic()) > 0:
            briefly = wait._replace(seconds=min(left, _SECONDS_IN_A_THREAD))
            if await loop.run_in_executor(self._watchers, block_until_ready, briefly):
                return True
        return False


async def _wait_on_the_loop(wait: Wait) -> bool:
    loop = asyncio.get_running_loop()
    descriptor, woken = wait.socket.fileno(), loop.create_future()
    if wait.to_read:
        loop.add_reader(descriptor, _wake, woken, True)
    if wait.to_write:
        loop.add_writer(descriptor, _wake, woken, True)
    timer = None if wait.seconds is None else loop.call_later(wait.seconds, _wake, woken, False)
    try:
        # If the loop was blocked, the timer may fire although the server has answered.
        return await woken or block_until_ready(wait._replace(seconds=0))
    finally:
        if timer:
            timer.cancel()
        if wait.to_read:
            loop.remove_reader(descriptor)
        if wait.to_write:
            loop.remove_writer(descriptor)


def _wake(woken: asyncio.Future[bool], is_ready: bool) -> None:
    if not woken.done():
        woken.set_result(is_ready)
