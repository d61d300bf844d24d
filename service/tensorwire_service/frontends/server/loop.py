"""uvloop, but a connection is known from its first moment also under TLS.

uvloop tells a protocol nothing until the handshake is over. Peers that never finished theirs
could then hold every descriptor.
"""

import asyncio
from collections.abc import Callable
from ssl import SSLContext
from typing import Any

import uvloop
from uvloop.loop import SSLProtocol  # type: ignore[attr-defined]

from .protocol import HttpProtocol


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
    ) -> asyncio.AbstractServer:
        server: asyncio.AbstractServer = await super().create_server(
            lambda: _Accepting(factory(), ssl), **options
        )
        return server
