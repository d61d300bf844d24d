"""What both clients decide about one request: what to send, what came back, whether to retry."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import httpx
import numpy as np

from ._core.errors import CODES, ServerError, TensorwireError, error, shown
from ._requests import Request
from ._transport import WHOLE_BODY

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
_LONGEST_TARGET = 60_000
_RETRIED_STATUSES = (429, 503)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_CODE_OF_STATUS = {status: code for code, (status, _) in reversed(CODES.items())}


class Endpoint:
    def __init__(self, url: str, api_key: str | None, timeout: float | None, retries: int) -> None:
        try:
            self.url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as cause:
            raise ValueError(f"{shown(url)} is not a URL: {cause}") from None
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise ValueError(f"{shown(url)} is not an http or https URL")
        self.headers = {"host": self.url.netloc.decode(), "accept-encoding": "identity"}
        if api_key is not None:
            if not (api_key.isascii() and api_key.strip().isprintable()):
                raise ValueError("api_key may hold only printable ASCII")
            self.headers["authorization"] = f"Bearer {api_key.strip()}".rstrip()
        self.extensions = {"timeout": httpx.Timeout(timeout).as_dict()}
        self.timeout = timeout
        self.retries = retries
        self._prefix = self.url.raw_path.partition(b"?")[0].rstrip(b"/")
        # Parsing a URL takes as long as the rest of a tiny call.
        self.url_of = lru_cache(maxsize=128)(self._url_of)

    def _url_of(self, target: str) -> httpx.URL:
        if len(target) > _LONGEST_TARGET:
            raise error("limit_exceeded", f"the query is over {_LONGEST_TARGET:,} characters long")
        return self.url.copy_with(raw_path=self._prefix + target.encode())

    def __str__(self) -> str:
        return f"{self.url.scheme}://{self.headers['host']}"


class _Stream(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, request: Request[Any]) -> None:
        self._request = request

    def __iter__(self) -> Iterator[bytes]:
        return cast(Iterator[bytes], self._request.pieces())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = iter(self)
        if isinstance(self._request.body, Path):
            while piece := await asyncio.to_thread(next, pieces, b""):
                yield piece
        for piece in pieces:
            yield piece


class ReplyBody:
    """Collects a reply in the buffer that the result's arrays will view."""

    def __init__(self, reply: httpx.Response) -> None:
        self.buffer: Any = reply.extensions.get(WHOLE_BODY)
        self.is_whole = self.buffer is not None
        self._filled = 0
        if not self.is_whole:
            length = reply.headers.get("content-length", "")
            is_known = length.isdigit() and "content-encoding" not in reply.headers
            self.buffer = np.empty(int(length), np.uint8).data if is_known else bytearray()

    def add(self, piece: bytes) -> None:
        self.buffer[self._filled : self._filled + len(piece)] = piece
        self._filled += len(piece)


class Exchange(Generic[T]):
    def __init__(self, endpoint: Endpoint, request: Request[T]) -> None:
        self._endpoint = endpoint
        self._request = request
        self._attempts = 0

    def outgoing(self, own_headers: httpx.Headers | None) -> httpx.Request:
        """`own_headers` are the defaults of a caller's httpx client."""
        endpoint, request = self._endpoint, self._request
        self._attempts += 1
        headers = {**(own_headers or {}), **endpoint.headers, **request.headers}
        if request.method in ("POST", "PUT"):
            headers["content-length"] = str(request.size())
        return httpx.Request(
            request.method,
            endpoint.url_of(request.target),
            headers=headers,
            stream=_Stream(request),
            extensions=endpoint.extensions,
        )

    def result(self, reply: httpx.Response, body: ReplyBody) -> T:
        try:
            return self._request.read(memoryview(body.buffer))
        except (ValueError, LookupError, TypeError):
            kind = shown(reply.headers.get("content-type"))
            detail = f"{self._endpoint} replied with {kind}, which is not tensorwire's answer"
            raise ServerError("internal", detail, reply.status_code) from None

    def pause_after_refusal(self, reply: httpx.Response, body: ReplyBody) -> float:
        """How long to wait before the next attempt; raises if there is to be none."""
        if reply.status_code not in _RETRIED_STATUSES or self._attempts > self._endpoint.retries:
            raise _refusal(reply.status_code, bytes(body.buffer))
        asked = reply.headers.get("retry-after", "")
        return min(self._back_off() + (int(asked) if asked.isdigit() else 0), _LONGEST_PAUSE)

    def pause_after_failure(self, cause: httpx.RequestError) -> float:
        """As `pause_after_refusal`, when no whole reply came."""
        never_sent = isinstance(cause, _NEVER_SENT)
        if isinstance(cause, httpx.TimeoutException) and not never_sent:
            detail = f"{self._endpoint} was silent for {self._endpoint.timeout} s"
            raise error("timeout", detail) from cause
        if self._attempts > self._endpoint.retries or not (never_sent or self._request.repeatable):
            reason = str(cause) or type(cause).__name__
            detail = f"the connection to {self._endpoint} failed: {reason}"
            raise error("connection_failed", detail) from cause
        return self._back_off()

    def _back_off(self) -> float:
        longest = min(_FIRST_PAUSE * 2.0 ** min(self._attempts - 1, 20), _LONGEST_PAUSE)
        return random.uniform(longest / 2, longest)


def _refusal(status: int, body: bytes) -> TensorwireError:
    try:
        problem = json.loads(body)
        code, detail = str(problem["code"]), str(problem["detail"])
    except (ValueError, LookupError, TypeError):  # A proxy's own page, say.
        code = _CODE_OF_STATUS.get(status, "internal")
        detail = f"HTTP {status}: {shown(body[:200].decode(errors='replace'))}"
    _, kind = CODES.get(code) or CODES[_CODE_OF_STATUS.get(status, "internal")]
    return kind(code, detail, status)
