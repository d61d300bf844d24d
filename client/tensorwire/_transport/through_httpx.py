"""Transports on an httpx client: the caller's own, or ours for a proxy that only httpx speaks."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import lru_cache
from typing import Any, cast
from weakref import WeakKeyDictionary

import httpx

from . import http1
from .concurrency import PerLoop
from .endpoint import Endpoint
from .messages import (
    Body,
    Broken,
    NeverSent,
    Outgoing,
    Reply,
    Silent,
    Unusable,
    cut_off,
    whole_number,
)

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
# httpx reads no reply until it has sent the whole body. So before a body of this size, a small
# preflight request finds out whether the server or a proxy denies this client access.
_PREFLIGHT_BYTES = 16 << 20
_PREFLIGHT = Outgoing("GET", "/v1/info", {})
_ACCESS_DENIED = (401, 407)

# This maps each caller's client to the process that first passed it in.
_process_of: WeakKeyDictionary[httpx.Client | httpx.AsyncClient, int] = WeakKeyDictionary()


class _Stream(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, body: Body | None) -> None:
        self._body = body or Body(lambda: iter(()), 0)
        self.is_under_way = False

    def _pieces(self) -> Iterator[bytes]:
        self.is_under_way = True
        yield from cast(Iterator[bytes], self._body.checked_pieces())
        self.is_under_way = False

    def _report(self, sent: int) -> None:
        if self._body.progress:
            self._body.progress(sent)

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for piece in self._pieces():
            yield piece
            self._report(sent := sent + len(piece))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        sent, pieces = 0, self._pieces()

        def take() -> bytes | None:
            return next(pieces, None)

        while (piece := await asyncio.to_thread(take) if self._body.blocks else take()) is not None:
            yield piece
            self._report(sent := sent + len(piece))


class _Adapter:
    """The logic that the blocking and the asyncio transport share."""

    def __init__(self, endpoint: Endpoint, borrowed: Any) -> None:
        self._endpoint = endpoint
        self._borrowed = borrowed
        self._is_closed = self._has_access = False
        self._own_options: dict[str, Any] = {}
        if borrowed is None:
            self._own_options = {"proxy": endpoint.proxy, "verify": httpx.create_ssl_context()}
        else:
            _process_of.setdefault(borrowed, os.getpid())
        # Parsing a URL takes as long as the rest of a tiny call.
        self._url_of = lru_cache(maxsize=128)(
            lambda target: endpoint.url.copy_with(raw_path=(endpoint.path_prefix + target).encode())
        )

    def _check_usable(self) -> None:
        if self._borrowed is None:
            if self._is_closed:
                raise RuntimeError("the client has been closed")
        elif _process_of[self._borrowed] != os.getpid():
            raise Unusable(
                "http_client was made before a fork, so its connections are also another "
                "process's; make a new one after the fork"
            )

    def _needs_preflight(self, outgoing: Outgoing) -> bool:
        if self._has_access or outgoing.body is None:
            return False
        return outgoing.body.size is None or outgoing.body.size >= _PREFLIGHT_BYTES

    @contextmanager
    def _request(self, outgoing: Outgoing) -> Iterator[httpx.Request]:
        """Build the request, and turn httpx's failures inside the block into `NoReply`."""
        defaults = {} if self._borrowed is None else self._borrowed.headers
        headers = {**defaults, **self._endpoint.headers, **outgoing.headers}
        stream = _Stream(outgoing.body)
        try:
            yield httpx.Request(
                outgoing.method,
                self._url_of(outgoing.target),
                headers=headers | http1.framing(outgoing.body),
                stream=stream,
                extensions={"timeout": httpx.Timeout(self._endpoint.timeout).as_dict()},
            )
        except _NEVER_SENT as cause:
            raise NeverSent(str(cause) or type(cause).__name__) from cause
        except httpx.TimeoutException as cause:
            raise Silent from cause
        except httpx.RequestError as cause:
            reason = str(cause) or type(cause).__name__
            raise (cut_off(reason) if stream.is_under_way else Broken(reason)) from cause

    @contextmanager
    def _reply(self, outgoing: Outgoing, response: httpx.Response) -> Iterator[Reply]:
        is_plain = "content-encoding" not in response.headers
        size = whole_number(response.headers.get("content-length")) if is_plain else None
        reply = Reply(response.status_code, response.headers, size, outgoing.sink)
        self._has_access |= reply.is_success
        try:
            yield reply
        except httpx.RequestError:
            if reply.is_success:  # A refusal stands even if its end is lost.
                raise


def _should_hang_up(reply: Reply) -> bool:
    """httpx closes a connection whose reply is left unfinished, so the retry will not reuse it."""
    is_whole = reply.received == whole_number(reply.headers.get("content-length"))
    return reply.is_overlong_refusal or (reply.is_transient and is_whole)


def _denies_access(reply: Reply) -> bool:
    return reply.status in _ACCESS_DENIED or 300 <= reply.status < 400


class HttpxTransport(_Adapter):
    def __init__(self, endpoint: Endpoint, borrowed: httpx.Client | None) -> None:
        super().__init__(endpoint, borrowed)
        self._own_by_process: dict[int, httpx.Client] = {}

    def send(self, outgoing: Outgoing) -> Reply:
        self._check_usable()
        if self._needs_preflight(outgoing) and _denies_access(reply := self.send(_PREFLIGHT)):
            return reply
        with (
            self._request(outgoing) as request,
            closing(self._client().send(request, stream=True)) as response,
            self._reply(outgoing, response) as reply,
        ):
            for piece in response.iter_bytes():
                reply.add(piece)
                if reply.should_drain:
                    reply.drain()
                if _should_hang_up(reply):
                    break
        reply.drain()
        return reply

    def close(self) -> None:
        self._is_closed = True
        if own := self._own_by_process.get(os.getpid()):
            own.close()

    def _client(self) -> httpx.Client:
        if self._borrowed is not None:
            return cast(httpx.Client, self._borrowed)
        own, process = self._own_by_process, os.getpid()
        return own.get(process) or own.setdefault(process, httpx.Client(**self._own_options))


class _ClientOfALoop:
    """`asyncio.run` closes a loop's unfinished generators as it ends, and so closes the client."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self.client = client
        self.life = self._life()

    async def _life(self) -> AsyncGenerator[None, None]:
        async with aclosing(self.client):
            while True:
                yield


class AsyncHttpxTransport(_Adapter):
    def __init__(self, endpoint: Endpoint, borrowed: httpx.AsyncClient | None) -> None:
        super().__init__(endpoint, borrowed)
        # A forked process runs a loop of its own, and so has its own connections.
        self._own = PerLoop(lambda: _ClientOfALoop(httpx.AsyncClient(**self._own_options)))

    async def send(self, outgoing: Outgoing) -> Reply:
        self._check_usable()
        if self._needs_preflight(outgoing) and _denies_access(reply := await self.send(_PREFLIGHT)):
            return reply
        client = await self._client()
        with self._request(outgoing) as request:
            async with aclosing(await client.send(request, stream=True)) as response:
                with self._reply(outgoing, response) as reply:
                    async for piece in response.aiter_bytes():
                        reply.add(piece)
                        if reply.should_drain:
                            await asyncio.to_thread(reply.drain)
                        if _should_hang_up(reply):
                            break
        if reply.sink:
            await asyncio.to_thread(reply.drain)
        return reply

    async def aclose(self) -> None:
        self._is_closed = True
        if self._borrowed is None:
            await self._own.get().client.aclose()

    async def _client(self) -> httpx.AsyncClient:
        if self._borrowed is not None:
            return cast(httpx.AsyncClient, self._borrowed)
        own = self._own.get()
        await anext(own.life)
        return own.client
