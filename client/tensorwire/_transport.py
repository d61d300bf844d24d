"""A blocking httpx transport for plain HTTP, which reads a reply straight into its final buffer.

httpx's own copies each byte three times and spends longer on a tiny call than the server does.
TLS, proxies and credentials in the URL stay with httpx; parsing is httptools'.
"""

import os
import select
import socket
import urllib.request
from collections import deque
from contextlib import suppress
from typing import Any

import httptools
import httpx
import numpy as np

WHOLE_BODY = "tensorwire.body"
_HEAD_BYTES = 1 << 14
_JOIN_BELOW = 1 << 16


def blocking_client(url: httpx.URL) -> httpx.Client:
    proxies = urllib.request.getproxies()
    has_proxy = proxies.keys() & {"http", "all"} and not urllib.request.proxy_bypass(url.host)
    if url.scheme != "http" or url.userinfo or has_proxy:
        return httpx.Client()
    return _DirectClient(_DirectTransport(url.raw_host.decode(), url.port or 80))


class _DirectClient(httpx.Client):
    """Skips cookies, redirects and hooks, none of which a tensorwire server uses."""

    def __init__(self, transport: httpx.BaseTransport) -> None:
        super().__init__(transport=transport)
        self._direct = transport

    def send(self, request: httpx.Request, **_: Any) -> httpx.Response:
        if self.is_closed:
            raise RuntimeError("the client has been closed")
        return self._direct.handle_request(request)


class _DirectTransport(httpx.BaseTransport):
    def __init__(self, host: str, port: int) -> None:
        self._address = (host, port)
        self._idle: deque[tuple[int, socket.socket]] = deque()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._connection(request.extensions["timeout"]["read"])
        reply = _Reply()
        try:
            is_sent = _send(connection, request)
            reply.receive(connection)
        except BaseException:
            connection.close()
            raise
        if is_sent and reply.keeps_alive:
            self._idle.append((os.getpid(), connection))
        else:
            connection.close()
        return reply.as_response()

    def _connection(self, timeout: float | None) -> socket.socket:
        with suppress(IndexError):
            while True:
                owner, connection = self._idle.pop()
                # After a fork, the parent may be using it too.
                if owner == os.getpid() and not _has_input(connection):
                    return connection
                connection.close()
        try:
            connection = socket.create_connection(self._address, timeout)
        except OSError as cause:
            raise httpx.ConnectError(str(cause)) from cause
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()


def _has_input(connection: socket.socket) -> bool:
    """An idle connection with something to read has been closed by the server."""
    if not hasattr(select, "poll"):
        return bool(select.select([connection], [], [], 0)[0])
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def _send(connection: socket.socket, request: httpx.Request) -> bool:
    """False if the server stopped reading; it may have said why first."""
    lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += [b"%s: %s" % pair for pair in request.headers.raw]
    unsent = b"\r\n".join([*lines, b"", b""])
    assert isinstance(request.stream, httpx.SyncByteStream)
    try:
        for piece in request.stream:
            if len(unsent) + len(piece) < _JOIN_BELOW:
                unsent += piece
                continue
            if unsent:
                connection.sendall(unsent)
            unsent = b""
            connection.sendall(piece)
        if unsent:
            connection.sendall(unsent)
    except TimeoutError as cause:
        raise httpx.WriteTimeout(str(cause)) from cause
    except ConnectionError:
        return False
    return True


class _Reply:
    """The `on_` methods are httptools' callbacks."""

    def __init__(self) -> None:
        self.keeps_alive = False
        self._status = self._filled = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._body: Any = bytearray()
        self._is_sized = self._is_complete = False
        self._parser: Any = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self.keeps_alive = self._parser.should_keep_alive()
        if length := dict(self._headers).get(b"content-length"):
            self._body, self._is_sized = np.empty(int(length), np.uint8).data, True

    def on_body(self, piece: bytes) -> None:
        self._body[self._filled : self._filled + len(piece)] = piece
        self._filled += len(piece)

    def on_message_complete(self) -> None:
        self._is_complete = self._status >= 200
        if not self._is_complete:
            self._headers.clear()

    def receive(self, connection: socket.socket) -> None:
        try:
            while not (self._is_complete or self._is_sized):
                if data := connection.recv(_HEAD_BYTES):
                    self._parser.feed_data(data)
                elif self._status < 200 or b"transfer-encoding" in dict(self._headers):
                    raise ConnectionError("the server closed the connection")
                else:  # With neither a length nor chunks, the body ends with the connection.
                    self._is_complete = True
            while self._filled < len(self._body) and not self._is_complete:
                if not (count := connection.recv_into(self._body[self._filled :])):
                    raise ConnectionError("the server closed the connection within its reply")
                self._filled += count
        except TimeoutError as cause:
            raise httpx.ReadTimeout(str(cause)) from cause
        except (OSError, httptools.HttpParserError) as cause:
            raise httpx.ReadError(str(cause)) from cause
        finally:
            self._parser = None  # It refers back to this, which would keep the body alive.

    def as_response(self) -> httpx.Response:
        if b"content-encoding" in dict(self._headers):
            return httpx.Response(self._status, headers=self._headers, content=bytes(self._body))
        stream, extensions = httpx.ByteStream(b""), {WHOLE_BODY: self._body}
        return httpx.Response(
            self._status, headers=self._headers, stream=stream, extensions=extensions
        )
