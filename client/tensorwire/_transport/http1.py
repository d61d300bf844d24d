"""HTTP/1.1 as bytes. Nothing here touches a socket, and the parsing is httptools'."""

from collections.abc import Mapping
from typing import Any

import httptools
import httpx

from .messages import Body, Broken, Piece, Reply, Sink, whole_number

LAST_CHUNK = b"0\r\n\r\n"
_LONGEST_HEAD = 1 << 18


def head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode()


def framing(body: Body | None) -> dict[str, str]:
    """The header that says where a body ends."""
    if body is None:
        return {}
    if body.size is None:
        return {"transfer-encoding": "chunked"}
    return {"content-length": str(body.size)}


def chunk(piece: Piece) -> list[Piece]:
    # An empty chunk would end the body.
    return [b"%x\r\n" % len(piece), piece, b"\r\n"] if len(piece) else []


class ReplyParser:
    """Makes one `Reply` of the bytes received. The `on_` methods are httptools' callbacks."""

    def __init__(self, sink: Sink | None) -> None:
        self._sink = sink
        self.reply: Reply | None = None
        self.is_complete = False
        self.keeps_alive = False
        self._status = self._head_bytes = 0
        self._headers: dict[str, str] = {}
        self._pieces: list[bytes] = []
        self._parser: Any = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        """Take the next bytes. Empty data means that the server has closed the connection."""
        if not data:
            return self._end()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as cause:
            self.keeps_alive = False
            if not self.is_complete:
                raise Broken(f"the reply is not valid HTTP: {cause}") from None
        if self._status < 200:
            self._head_bytes += len(data)
            if self._head_bytes > _LONGEST_HEAD:
                raise Broken(f"the reply's headers are over {_LONGEST_HEAD:,} bytes long")
            return None
        if self.reply is None:
            size = whole_number(self._headers.get("content-length"))
            sink = None if "content-encoding" in self._headers else self._sink
            self.reply = Reply(self._status, self._headers, size, sink)
        for piece in self._pieces:
            self.reply.add(piece)
        self._pieces.clear()
        if self.reply.is_overlong_refusal and not self.is_complete:
            self.is_complete, self.keeps_alive = True, False
        return None

    def room(self) -> memoryview | None:
        """Give a buffer to receive into directly, if the body's size is known."""
        return self.reply.room if self.reply and self.reply.size else None

    def filled(self, count: int) -> None:
        """Do as `feed` does, for bytes that were received into `room`."""
        assert self.reply
        if not count:
            self._end()
        self.reply.received += count
        self.is_complete = self.reply.received == self.reply.size

    def _end(self) -> None:
        if self.reply is None:
            raise Broken("the server closed the connection")
        if self._headers.keys() & {"content-length", "transfer-encoding"}:
            raise Broken(f"the server closed the connection{self.how_far()}")
        self.is_complete = True  # With neither header, the body ends here.

    def how_far(self) -> str:
        """Say where the reply stopped, as the end of a message."""
        if self.reply is None:
            return ""
        expected = f", whose Content-Length is {self.reply.size:,}" if self.reply.size else ""
        return f" after {self.reply.received:,} bytes of its reply{expected}"

    def close(self) -> None:
        self._parser = None  # The parser's cycle with this object would keep the body alive.

    def on_message_begin(self) -> None:
        # Bytes that nobody asked for must not become the next call's answer.
        if self.is_complete:
            raise Broken("a second reply")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self.keeps_alive = self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self.is_complete = self._status >= 200


def decoded(reply: Reply, sink: Sink | None) -> Reply:
    """Undo the compression of a proxy that ignores `Accept-Encoding: identity`."""
    if "content-encoding" not in reply.headers:
        return reply
    plain = Reply(reply.status, reply.headers, None, sink)
    encoding = {b"content-encoding": reply.headers["content-encoding"].encode("latin-1")}
    try:
        plain.add(httpx.Response(200, headers=encoding, content=bytes(reply.body)).content)
    except httpx.DecodingError as cause:
        if reply.is_success:
            raise Broken(f"the reply does not match its Content-Encoding: {cause}") from None
    return plain
