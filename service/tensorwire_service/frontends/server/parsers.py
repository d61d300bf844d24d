"""The HTTP parsers of a connection.

An offer to upgrade is ignored, as RFC 9110 allows. Java's default client and `curl --http2` offer
`Upgrade: h2c`. The parser takes whatever follows such a request's headers for the other protocol,
and uvicorn would then drop the body.
"""

from typing import Any

import httptools


class Parser(httptools.HttpRequestParser):
    def __init__(self, protocol: Any) -> None:
        super().__init__(protocol)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # uvicorn sets this too.
        self._protocol = protocol

    def feed_data(self, data: Any) -> None:
        parser, protocol = self, self._protocol
        while True:
            try:
                return httptools.HttpRequestParser.feed_data(parser, data)
            except httptools.HttpParserUpgrade as upgrade:
                data = parser._head_without_offer() + data[upgrade.args[0] :]
                parser = protocol.parser = Parser(protocol)

    def _head_without_offer(self) -> bytes:
        method, version = self.get_method(), self.get_http_version().encode()
        if method == b"CONNECT":  # CONNECT is an upgrade whatever its headers say.
            raise httptools.HttpParserError("CONNECT is not served")
        headers = [b"%s: %s" % pair for pair in self._protocol.headers if pair[0] != b"upgrade"]
        first = b"%s %s HTTP/%s" % (method, self._protocol.url, version)
        return b"\r\n".join([first, *headers, b"", b""])


class RestOfBody:
    """Replaces the parser once some of a body has bypassed it, and finds where the body ends."""

    def __init__(self, protocol: Any, left: int) -> None:
        self._protocol, self._left = protocol, left

    def should_upgrade(self) -> bool:
        return False

    def feed_data(self, data: bytes) -> None:
        protocol, body, following = self._protocol, data[: self._left], data[self._left :]
        self._left -= len(body)
        protocol.on_body(body)
        if not self._left:
            protocol.on_message_complete()
            protocol.parser = Parser(protocol)
            protocol.parser.feed_data(following)
