"""One request and its reply, on plain ASGI."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Iterable
from dataclasses import dataclass, field
from itertools import count
from time import monotonic, perf_counter
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.types import Message, Receive, Scope, Send

from tensorwire._core.errors import error
from tensorwire._core.formats import Chunks

from ...resources.memory import Claim

T = TypeVar("T")
Headers = list[tuple[bytes, bytes]]

PHASES = ("decode", "queue", "compute", "encode")
_PIECE_BYTES = 1 << 20
_JOIN_BELOW = 1 << 16
_SILENCE_WHILE_DRAINING = 2.0
_REQUEST_ID = re.compile(rb"[A-Za-z0-9._:-]{1,128}")
_ID_PREFIX, _ID_NUMBERS = os.urandom(6).hex().encode(), count()


class Disconnected(Exception):
    """The caller has gone, so there is nobody to answer."""


@dataclass(slots=True)
class Reply:
    status: int = 200
    media_type: str = ""
    chunks: Chunks = field(default_factory=list)
    headers: Headers = field(default_factory=list)


class StallWatch:
    """Ends waits on a silent peer. One sweep for all is cheaper than a timer for each wait."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._waiting_since: dict[Any, float] = {}
        self._stalled: set[Any] = set()

    def drain(self) -> None:
        self.timeout = min(self.timeout, _SILENCE_WHILE_DRAINING)

    def sweep(self) -> None:
        deadline = monotonic() - self.timeout
        for task, since in self._waiting_since.items():
            if since < deadline and task not in self._stalled:
                self._stalled.add(task)
                task.cancel()

    async def watched(self, peer: Awaitable[T]) -> T:
        task: Any = asyncio.current_task()
        self._waiting_since[task] = monotonic()
        try:
            return await peer
        except asyncio.CancelledError:
            if task in self._stalled and not task.uncancel():
                detail = f"the body was silent for upload_timeout, {self.timeout:g} s"
                raise error("upload_stalled", detail) from None
            raise
        finally:
            del self._waiting_since[task]
            self._stalled.discard(task)


class Exchange:
    def __init__(
        self, scope: Scope, receive: Receive, send: Send, watch: StallWatch, claim: Claim
    ) -> None:
        self.started = perf_counter()
        self.scope = scope
        self.receive = receive
        self._send = send
        self._watch = watch
        self.claim = claim
        self.path: str = scope["path"].removeprefix(scope.get("root_path", ""))
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self._headers.get(b"x-request-id")
        is_usable = given and _REQUEST_ID.fullmatch(given)
        self.id = given if given and is_usable else b"%s-%x" % (_ID_PREFIX, next(_ID_NUMBERS))
        # What the metrics count this request under; one of a fixed few.
        self.label = "other"
        self.status = 0
        self.code = ""
        self.bytes_in = self.bytes_out = 0
        # Seconds in each of PHASES, once the request has computed.
        self.seconds: tuple[float, ...] = ()
        self.queued = 0.0

    def header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode("latin-1")

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_query(self.scope["query_string"])

    @property
    def name(self) -> str:
        """The table, pipeline or model in the path."""
        return str(self.scope["path_params"]["name"])

    @property
    def content_length(self) -> int | None:
        """None if the body is chunked."""
        if length := self._headers.get(b"content-length"):
            return int(length)
        is_chunked = b"transfer-encoding" in self._headers or self.scope["http_version"] == "2"
        return None if is_chunked else 0

    async def next_piece(self) -> tuple[bytes, bool]:
        """Some of the body, and whether more follows."""
        message = await self._watch.watched(self.receive())
        if message["type"] != "http.request":
            raise Disconnected
        piece = message.get("body", b"")
        self.bytes_in += len(piece)
        return piece, message.get("more_body", False)

    async def pieces(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            piece, more = await self.next_piece()
            yield piece

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id)]
            await self._send(message)
        else:
            self.bytes_out += len(message.get("body", b""))
            await self._watch.watched(self._send(message))

    async def reply(self, reply: Reply) -> None:
        size = sum(map(len, reply.chunks))
        headers = reply.headers
        if reply.status != 204:
            kind = reply.media_type.encode()
            headers = [(b"content-type", kind), (b"content-length", b"%d" % size), *headers]
        await self.send({"type": "http.response.start", "status": reply.status, "headers": headers})
        if size < _JOIN_BELOW:
            self.bytes_out = size
            await self._send({"type": "http.response.body", "body": b"".join(reply.chunks)})
            return
        for piece in _pieces(reply.chunks):
            await self.send({"type": "http.response.body", "body": piece, "more_body": True})
            # Sending to a quick reader never blocks, and other requests need their turn.
            await asyncio.sleep(0)
        await self.send({"type": "http.response.body", "body": b""})


def parse_query(raw: bytes) -> list[tuple[str, str]]:
    return parse_qsl(raw.decode(errors="replace"), keep_blank_values=True)


def _pieces(chunks: Chunks) -> Iterable[bytes | memoryview]:
    """Large chunks are cut into views, and small ones joined."""
    small = bytearray()
    for chunk in chunks:
        is_large = len(chunk) >= _JOIN_BELOW
        if not is_large:
            small += chunk
        if small and (is_large or len(small) >= _JOIN_BELOW):
            yield bytes(small)
            small.clear()
        if is_large:
            view = memoryview(chunk)
            yield from (view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES))
    if small:
        yield bytes(small)
