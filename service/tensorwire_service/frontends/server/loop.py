"""uvloop, with two changes to how it accepts connections.

Under TLS, uvloop tells a protocol nothing until the handshake is over. Peers that never finished
theirs could then hold every descriptor.

uvloop also accepts one connection in each iteration of the loop, which spreads them well among
workers. But a busy loop iterates slowly, and a health check would wait behind many connections.
"""

import asyncio
import resource
from collections.abc import Callable
from contextlib import suppress
from socket import socket
from ssl import SSLContext
from typing import Any, cast

import uvloop
from uvloop.loop import SSLProtocol  # type: ignore[attr-defined]

from ..http.stalls import SWEEP_SECONDS
from .protocol import HttpProtocol

_LARGEST_BATCH = 512


class _Accepting(asyncio.Protocol):
    def __init__(self, http: HttpProtocol, tls: SSLContext | None) -> None:
        self._http, self._tls = http, tls

    def connection_made(self, transport: Any) -> None:
        protocol: Any = self._http
        protocol.accepted(transport)
        if self._tls:
            protocol = SSLProtocol(protocol.loop, protocol, self._tls, None, server_side=True)
        transport.set_protocol(protocol)
        protocol.connection_made(transport)


class Loop(uvloop.Loop):
    async def create_server(  # type: ignore[override]
        self, factory: Callable[[], HttpProtocol], *, ssl: SSLContext | None, **options: Any
    ) -> asyncio.Server:
        def accepting() -> _Accepting:
            return _Accepting(factory(), ssl)

        server = cast(asyncio.Server, await super().create_server(accepting, **options))
        self._catching_up = self.create_task(self._catch_up(server, accepting))
        return server

    async def _catch_up(self, server: asyncio.Server, accepting: Callable[[], _Accepting]) -> None:
        # Old connections are dropped only after a batch is open, so it must fit beside them.
        most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8, _LARGEST_BATCH)
        while server.sockets:
            if batch := _backlog(server, most):
                opening = [self.connect_accepted_socket(accepting, each) for each in batch]
                await asyncio.gather(*opening, return_exceptions=True)
            if len(batch) < most:
                await asyncio.sleep(SWEEP_SECONDS)


def _backlog(server: asyncio.Server, most: int) -> list[socket]:
    accepted: list[socket] = []
    for listener in server.sockets:
        with suppress(OSError), listener.dup() as copy:  # accept raises once the backlog is empty.
            while len(accepted) < most:
                accepted.append(copy.accept()[0])
    return accepted
