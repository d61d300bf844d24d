"""Ends the connections whose peers are late, or hold descriptors and memory that others need.

One sweep for all connections is cheaper than a timer for each request.
"""

import asyncio
import resource
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from math import inf
from time import monotonic
from typing import Protocol

from ...runtime.runtime import Runtime
from ..http.stalls import SILENCE_WHILE_DRAINING, SWEEP_SECONDS

_KEEP_ALIVE_SECONDS = 75
# A peer that has kept the server waiting for this long is stalled, and not merely between packets.
_STALLED_SECONDS = 1.0
# The process keeps these for itself. A connection may need two, as a table's body goes to a file.
_SPARE_DESCRIPTORS = 64
# Stalled peers may hold 1 / this of a worker's memory in buffers that no request has reserved.
_MEMORY_SHARE, _LEAST_BYTES = 16, 4 << 20
# Peers that may only be between packets may hold this many times as much.
_BURST = 8
_CONNECTIONS_A_SWEEP = 1000


class Wait(Enum):
    """What a connection needs from its peer."""

    NEXT_REQUEST = auto()
    # This includes the TLS handshake.
    HEAD = auto()
    BODY = auto()
    # The request has been answered, but the rest of it is still to come.
    DISCARDED = auto()
    # The peer has yet to take a reply, or to close.
    READING = auto()


class Connection(Protocol):
    # This is when the wait began, moved later by the peer's progress.
    since: float

    def poll(self) -> Wait | None:
        """Bring `since` up to date. None means that the server has the next move."""

    def unreserved_bytes(self) -> int: ...

    def drop(self) -> None:
        """End the connection now, and remove it from its `Connections`."""


class Connections:
    def __init__(self, runtime: Runtime) -> None:
        self.lifecycle = runtime.lifecycle
        self._timeout = runtime.settings.upload_timeout
        self.min_rate = runtime.settings.min_upload_rate
        self._most = max((_descriptor_limit() - _SPARE_DESCRIPTORS) // 2, 16)
        self._most_bytes = max(runtime.memory_pool.capacity // _MEMORY_SHARE, _LEAST_BYTES)
        self._open: set[Connection] = set()
        self._is_sweeping = False

    def add(self, connection: Connection) -> None:
        if len(self._open) >= self._most:
            self._drop_longest_waiting()
        self._open.add(connection)
        if not self._is_sweeping:
            self._sweep_later()

    def discard(self, connection: Connection) -> None:
        self._open.discard(connection)

    def _waits(self) -> dict[Connection, Wait]:
        return {each: wait for each in [*self._open] if (wait := each.poll())}

    def _drop_longest_waiting(self) -> None:
        """Drop several connections at once, so that a flood of new ones seldom causes a sort."""
        waits = self._waits()

        def drop_order(connection: Connection) -> float:
            is_under_way = waits[connection] in (Wait.BODY, Wait.READING)
            return connection.since + 2 * _STALLED_SECONDS * is_under_way

        for connection in sorted(waits, key=drop_order)[: len(self._open) - self._most * 31 // 32]:
            connection.drop()

    def _sweep_later(self) -> None:
        self._is_sweeping = bool(self._open)
        if self._is_sweeping:
            seconds = SWEEP_SECONDS * max(len(self._open) / _CONNECTIONS_A_SWEEP, 1)
            asyncio.get_running_loop().call_later(seconds, self._sweep)

    def _sweep(self) -> None:
        self._sweep_later()
        timeout = self._timeout
        if self.lifecycle.is_draining:
            timeout = min(timeout, SILENCE_WHILE_DRAINING)
        # A request times its own body, so that it can reply with the reason.
        timeouts = {Wait.NEXT_REQUEST: _KEEP_ALIVE_SECONDS, Wait.BODY: inf}
        now, waiting = monotonic(), []
        for connection, wait in self._waits().items():
            if now - connection.since > timeouts.get(wait, timeout):
                connection.drop()
            else:
                waiting.append(connection)
        _shed((each for each in waiting if now - each.since > _STALLED_SECONDS), self._most_bytes)
        _shed(self._open.intersection(waiting), _BURST * self._most_bytes)


def _shed(connections: Iterable[Connection], most_bytes: int) -> None:
    """Drop the connections that hold the most memory, until the rest are within the limit."""
    held = {each: each.unreserved_bytes() for each in connections}
    if (excess := sum(held.values()) - most_bytes) <= 0:
        return
    for connection in sorted(held, key=lambda each: (-held[each], each.since)):
        connection.drop()
        if (excess := excess - held[connection]) <= 0:
            return


def _descriptor_limit() -> int:
    """Raises the soft limit first, which is often only 1,024 for the sake of `select`."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses a limit of infinity.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
