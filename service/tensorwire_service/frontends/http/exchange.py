"""One request and its reply, on plain ASGI."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Protocol
from urllib.parse import parse_qsl

from starlette.types import Message, Receive, Scope, Send

from tensorwire._core.errors import TensorwireError, error, shown, unreadable

from ...formats.deferred import LazyChunks, produced
from ...runtime.request_context import CallerGone, RequestContext
from .stalls import StallWatch

Headers = list[tuple[bytes, bytes]]

# The scope's state holds a `Peer` under this key, except under Ray.
PEER = "tensorwire.peer"

# TLS copies each piece, and keeps a buffer of that size for as long as the connection.
_PIECE_BYTES, _TLS_PIECE_BYTES = 1 << 20, 1 << 17
_JOIN_BELOW = 1 << 16
_REQUEST_ID = re.compile(rb"[A-Za-z0-9._:-]{1,128}")
_ID_PREFIX, _ID_NUMBERS = os.urandom(6).hex().encode(), count()


class Peer(Protocol):
    """What our own server can do with a connection, beyond ASGI."""

    def read_into(self, scope: Scope, rest: memoryview, most: int) -> int: ...

    def join_head_and_body(self, scope: Scope) -> None:
        """Call this before the head of a reply whose body follows at once, in one message."""

    def keep_sending(self, reply_bytes: int) -> None:
        """Call this before each piece of a reply of that size. It raises after a disconnect."""


@dataclass(slots=True)
class Reply:
    status: int = 200
    media_type: str = ""
    chunks: LazyChunks = field(default_factory=list)
    headers: Headers = field(default_factory=list)
    # A reply of unknown size is sent in chunks, as this gives them.
    stream: AsyncIterator[LazyChunks] | None = None


def path_in(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


class Exchange:
    def __init__(
        self,
        scope: Scope,
        path: str,
        receive: Receive,
        send: Send,
        watch: StallWatch,
        request: RequestContext,
    ) -> None:
        self.scope = scope
        self.path = path
        self.receive = receive
        self._send = send
        self._watch = watch
        self._patience = watch.timeout
        self.request = request
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self._headers.get(b"x-request-id", b"")
        is_usable = given and _REQUEST_ID.fullmatch(given)
        self.id = given if is_usable else b"%s-%x" % (_ID_PREFIX, next(_ID_NUMBERS))
        self.status = 0

    def header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode("latin-1")

    def list_header(self, name: bytes) -> str | None:
        """Join all header lines of that name. The result is None only if there is no such line."""
        if name not in self._headers:
            return None
        lines = (line for key, line in self.scope["headers"] if key == name)
        return b",".join(lines).decode("latin-1")

    @property
    def key(self) -> bytes:
        scheme, _, key = self._headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise error("unauthenticated", "send a key in the header Authorization: Bearer KEY")
        return key.strip()

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_query(self.scope["query_string"])

    @property
    def name(self) -> str:
        """The table, pipeline or model in the path."""
        return str(self.scope["path_params"]["name"])

    @property
    def content_length(self) -> int | None:
        """The length is None if the body is chunked."""
        if length := self._headers.get(b"content-length"):
            return int(length)
        is_chunked = b"transfer-encoding" in self._headers or self.scope["http_version"] == "2"
        return None if is_chunked else 0

    @property
    def _peer(self) -> Peer | None:
        peer: Peer | None = self.scope.get("state", {}).get(PEER)
        return peer

    async def next_piece(self, *, is_paced: bool) -> tuple[bytes, bool]:
        """Give some of the body, and whether more follows. A paced body has a minimum rate."""
        watch, since = self._watch, monotonic()
        message = await watch.watched(self.receive(), self._patience)
        if message["type"] != "http.request":
            raise CallerGone
        piece, more = message.get("body", b""), message.get("more_body", False)
        self.request.bytes_in += len(piece)
        if more and is_paced:
            self._patience = watch.patience_after(self._patience, monotonic() - since, len(piece))
        return piece, more

    def read_into(self, rest: memoryview) -> int:
        """Read what has arrived of a sized body into `rest`. If this gives 0, use `next_piece`."""
        count = self._peer.read_into(self.scope, rest, _PIECE_BYTES) if self._peer else 0
        self.request.bytes_in += count
        self._patience = self._watch.patience_after(self._patience, 0, count)
        return count

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id)]
        else:
            self.request.bytes_out += len(message.get("body", b""))
        await self._send(message)

    async def reply(self, reply: Reply) -> None:
        if reply.stream:
            return await self._stream(reply, reply.stream)
        size = sum(map(len, reply.chunks))
        headers = reply.headers
        if reply.status not in (204, 304):
            kind = reply.media_type.encode()
            headers = [(b"content-type", kind), (b"content-length", b"%d" % size), *headers]
        head = {"type": "http.response.start", "status": reply.status, "headers": headers}
        if size < _JOIN_BELOW:
            whole = b"".join(produced(reply.chunks))
            if peer := self._peer:
                peer.join_head_and_body(self.scope)
            await self.send(head)
            self.request.bytes_out = size
            return await self._send({"type": "http.response.body", "body": whole})
        await self.send(head)
        await self._send_chunks(reply.chunks, size)
        return await self.send({"type": "http.response.body", "body": b""})

    async def _stream(self, reply: Reply, stream: AsyncIterator[LazyChunks]) -> None:
        """If the stream fails, the last chunk is never sent, so the reply does not look whole."""
        chunks = await anext(stream, None)  # Until the first ones, a failure can still be told.
        headers = [(b"content-type", reply.media_type.encode()), *reply.headers]
        await self.send({"type": "http.response.start", "status": reply.status, "headers": headers})
        while chunks is not None:
            await self._send_chunks(chunks, self.request.reservation.size)
            del chunks
            chunks = await anext(stream, None)
        await self.send({"type": "http.response.body", "body": b""})

    async def _send_chunks(self, chunks: LazyChunks, size: int) -> None:
        peer, is_tls = self._peer, self.scope.get("scheme") == "https"
        for piece in _pieces(chunks, _TLS_PIECE_BYTES if is_tls else _PIECE_BYTES):
            if peer:
                peer.keep_sending(size)
            await self.send({"type": "http.response.body", "body": piece, "more_body": True})
            # Sending to a quick reader never blocks, so this lets other requests run.
            await asyncio.sleep(0)


def parse_query(raw: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(raw.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError as cause:
        raise not_utf8("the query", cause) from None


def not_utf8(subject: str, cause: UnicodeDecodeError) -> TensorwireError:
    """Such bytes are refused, since replacing them would make different strings equal."""
    fault = shown(cause.object[max(cause.start - 16, 0) : cause.end + 16])
    return unreadable(f"{subject} is not UTF-8 at {fault}; send text as UTF-8")


def _pieces(chunks: LazyChunks, most: int) -> Iterable[bytes | memoryview]:
    """Large chunks are cut into views, and small ones joined."""
    small = bytearray()
    for chunk in produced(chunks):
        is_large = len(chunk) >= _JOIN_BELOW
        if not is_large:
            small += chunk
        if small and (is_large or len(small) >= _JOIN_BELOW):
            yield bytes(small)
            small.clear()
        if is_large:
            view = memoryview(chunk)
            yield from (view[at : at + most] for at in range(0, len(view), most))
    if small:
        yield bytes(small)
