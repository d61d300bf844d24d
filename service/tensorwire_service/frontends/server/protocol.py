"""uvicorn's HTTP/1.1, with an offer to upgrade ignored, as RFC 9110 allows.

Java's default client and `curl --http2` offer `Upgrade: h2c`. The parser takes whatever follows
such a request's headers for the other protocol, and uvicorn would then drop the body.
"""

from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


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


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.parser = _Parser(self)

    def _should_upgrade(self) -> bool:
        """So that uvicorn leaves such a request alone, until it is fed again without its offer."""
        return True
