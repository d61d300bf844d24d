"""uvicorn's HTTP/1.1, with two changes.

An offer to upgrade is ignored, as RFC 9110 allows. Java's default client and `curl --http2` offer
`Upgrade: h2c`. The parser takes whatever follows such a request's headers for the other protocol,
and uvicorn would then drop the body.

A large body can be read straight into its buffer. uvicorn copies each piece three times on the way.
"""

import os
from typing import Any

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..http.exchange import READ_INTO


class _Parser(httptools.HttpRequestParser):
    def __init__(self, protocol: "HttpProtocol") -> None:
        super().__init__(protocol)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn sets it.
        self._protocol = protocol

    def feed_data(self, data: Any) -> None:
        parser, protocol = self, self._protocol
        while True:
            try:
                return httptools.HttpRequestParser.feed_data(parser, data)
            except httptools.HttpParserUpgrade as upgrade:
                data = parser._head_without_offer() + data[upgrade.args[0] :]
                parser = protocol.parser = _Parser(protocol)

    def _head_without_offer(self) -> bytes:
        method, version = self.get_method(), self.get_http_version().encode()
        if method == b"CONNECT":  # That is an upgrade whatever its headers say.
            raise httptools.HttpParserError("CONNECT is not served")
        headers = [b"%s: %s" % pair for pair in self._protocol.headers if pair[0] != b"upgrade"]
        first = b"%s %s HTTP/%s" % (method, self._protocol.url, version)
        return b"\r\n".join([first, *headers, b"", b""])


class _RestOfBody:
    """Stands in for a parser that has not seen all of a body, and so cannot tell where it ends."""

    def __init__(self, protocol: "HttpProtocol", left: int) -> None:
        self._protocol, self._left = protocol, left

    def should_upgrade(self) -> bool:
        return False

    def feed_data(self, data: bytes) -> None:
        protocol, body, following = self._protocol, data[: self._left], data[self._left :]
        self._left -= len(body)
        protocol.on_body(body)
        if not self._left:
            protocol.on_message_complete()
            protocol.parser = _Parser(protocol)
            protocol.parser.feed_data(following)


class HttpProtocol(HttpToolsProtocol):
    parser: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.parser = _Parser(self)
        if not self.config.is_ssl and hasattr(os, "readv"):
            self.app_state = {**self.app_state, READ_INTO: self._read_into}

    def _read_into(self, scope: Scope, rest: memoryview, most: int) -> int:
        """The last byte is left, so that the body ends in uvicorn's usual way."""
        is_next = self.cycle.scope is scope and not self.cycle.body
        if not is_next or len(rest) < 2 or self.transport.is_closing():
            return 0
        socket = self.transport.get_extra_info("socket")
        try:
            count = os.readv(socket.fileno(), [rest[:-1][:most]])
        except OSError:  # Nothing has come, or the connection broke, which uvicorn will find too.
            return 0
        if count:
            self.flow.pause_reading()  # Until the application waits for a piece.
            self.parser = _RestOfBody(self, len(rest) - count)
        return count

    def _should_upgrade(self) -> bool:
        """So that uvicorn leaves such a request alone, until it is fed again without its offer."""
        return True
