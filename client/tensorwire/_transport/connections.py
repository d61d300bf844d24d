"""Opens connections to one endpoint, and keeps them for the next call."""

import os
import socket
import ssl
from collections import deque
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import httpx

from . import http1
from .endpoint import Endpoint, user_as_header
from .messages import NeverSent, NoReply, Outgoing, Reply, Unusable
from .round_trip import WOULD_BLOCK, RoundTrip
from .steps import Steps, Wait
from .tuning import TUNING

_PORTS = {"http": 80, "https": 443}
# While a name has other addresses to try, a silent one does not get the whole time-out.
_SECONDS_AN_ADDRESS = 3.0


class _Connection(NamedTuple):
    socket: socket.socket
    process: int
    opened: float

    def is_expired(self) -> bool:
        # After a fork the parent may be using it. Closing our copy sends nothing.
        age = monotonic() - self.opened
        return self.process != os.getpid() or age > TUNING.max_connection_seconds


class Connections:
    """A connection is held by one call, or is idle and watched by no event loop.

    So any thread or loop may take it next. It is kept only after a whole request and reply.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: deque[_Connection] = deque()
        self._is_closed = False
        self._headers, self._target_prefix = endpoint.headers, endpoint.path_prefix
        self._tls: ssl.SSLContext | None = None
        if endpoint.url.scheme == "https":
            self._tls = httpx.create_ssl_context()
            self._tls.set_alpn_protocols(["http/1.1"])
        elif endpoint.proxy:
            self._headers = self._headers | user_as_header(endpoint.proxy, "proxy-authorization")
            self._target_prefix = f"{endpoint}{endpoint.path_prefix}"

    def round_trip(self, outgoing: Outgoing) -> Steps[Reply]:
        if self._is_closed:
            raise RuntimeError("the client has been closed")
        headers = {**self._headers, **outgoing.headers, **http1.framing(outgoing.body)}
        head = http1.head(outgoing.method, self._target_prefix + outgoing.target, headers)
        # The idle connections may all lead to the replica that has just failed or refused.
        connection = None if outgoing.was_tried else self._take_idle()
        outgoing.was_tried = True
        connection = connection or _Connection((yield from self._open()), os.getpid(), monotonic())
        trip = RoundTrip(connection.socket, self._endpoint.timeout, outgoing.sink)
        try:
            return (yield from trip.run(head, outgoing.body))
        finally:
            if trip.leaves_connection_usable:
                self._idle.append(connection)
                if self._is_closed:
                    self.close()
            else:
                connection.socket.close()

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):  # Another thread may take the last one at any moment.
            while True:
                self._idle.pop().socket.close()

    def _take_idle(self) -> _Connection | None:
        with suppress(IndexError):
            while self._idle[0].is_expired():
                self._idle.popleft().socket.close()
            while True:
                idle = self._idle.pop()
                if not (idle.is_expired() or _has_input(idle.socket)):
                    return idle
                idle.socket.close()
        return None

    def _open(self) -> Steps[socket.socket]:
        url, proxy = self._endpoint.url, self._endpoint.proxy
        prefix = f"the proxy {proxy.netloc.decode()}: " if proxy else ""
        connection = None
        try:
            connection = yield from _connect(proxy or url, self._endpoint.timeout)
            if self._tls:
                if proxy:
                    yield from self._tunnel(connection, proxy)
                prefix = ""
                connection = self._tls.wrap_socket(
                    connection, server_hostname=url.raw_host.decode(), do_handshake_on_connect=False
                )
                yield from _shake_hands(connection, self._endpoint.timeout)
            return connection
        except BaseException as cause:
            if connection:
                connection.close()
            if isinstance(cause, ssl.SSLCertVerificationError | Unusable):
                raise Unusable(f"{prefix}{cause}") from cause
            if isinstance(cause, OSError | NoReply):
                raise NeverSent(f"{prefix}{str(cause) or 'timed out'}") from cause
            raise

    def _tunnel(self, connection: socket.socket, proxy: httpx.URL) -> Steps[None]:
        url = self._endpoint.url
        authority = url.netloc.decode() + ("" if url.port else f":{_PORTS[url.scheme]}")
        headers = {"host": authority} | user_as_header(proxy, "proxy-authorization")
        trip = RoundTrip(connection, self._endpoint.timeout)
        reply = yield from trip.open_tunnel(http1.head("CONNECT", authority, headers))
        if not reply.is_success:
            failure = NeverSent if reply.status >= 500 or reply.status == 429 else Unusable
            raise failure(f"it refused a tunnel with HTTP {reply.status}")


def _has_input(connection: socket.socket) -> bool:
    """An idle connection that has anything to read, even end of file, cannot be reused."""
    try:
        connection.recv(1)
    except OSError as cause:
        return not isinstance(cause, WOULD_BLOCK)
    return True


def _addresses(url: httpx.URL) -> list[Any]:
    port = _PORTS[url.scheme] if url.port is None else url.port
    try:
        return socket.getaddrinfo(url.raw_host, port, type=socket.SOCK_STREAM)
    except OSError as cause:
        raise NeverSent(f"cannot find {url.host}: {cause}") from cause


def _connect(url: httpx.URL, timeout: float | None) -> Steps[socket.socket]:
    *others, last = yield partial(_addresses, url)
    for address in others:
        with suppress(OSError):
            seconds = min(timeout or _SECONDS_AN_ADDRESS, _SECONDS_AN_ADDRESS)
            return (yield from _connect_to(address, seconds))
    return (yield from _connect_to(last, timeout))


def _connect_to(address: Any, timeout: float | None) -> Steps[socket.socket]:
    family, kind, protocol, _, place = address
    connection = socket.socket(family, kind, protocol)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(BlockingIOError):
            connection.connect(place)
        if not (yield Wait(connection, False, True, timeout)):
            raise TimeoutError("timed out")
        if number := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(number, os.strerror(number))
    except BaseException:
        connection.close()
        raise
    return connection


def _shake_hands(connection: ssl.SSLSocket, timeout: float | None) -> Steps[None]:
    while True:
        try:
            return connection.do_handshake()
        except WOULD_BLOCK as blocked:
            to_write = isinstance(blocked, ssl.SSLWantWriteError)
        if not (yield Wait(connection, not to_write, to_write, timeout)):
            raise TimeoutError("the TLS handshake timed out")
