"""The requests, replies and failures that pass between a client and its transport."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._core.arguments import Progress
from .._core.errors import LimitExceededError, invalid_input

Piece: TypeAlias = bytes | memoryview
# This takes a successful reply's body in pieces, each with its position. Calling it may block.
Sink: TypeAlias = Callable[[int, memoryview], None]

# This is far more than any error's detail. The rest of a longer page is left unread.
_LONGEST_REFUSAL = 1 << 16
# Another attempt may succeed after these, above all if it reaches another replica.
_TRANSIENT_STATUSES = (429, 502, 503, 504)
_DRAINED_BYTES = 1 << 20


@dataclass(slots=True)
class Body:
    # Each call starts from the first byte, so that the request can be retried.
    pieces: Callable[[], Iterator[Piece]]
    # The size is None if it is unknown, and the body is then sent in chunks.
    size: int | None
    # This is true if getting a piece may block, which must not happen on an event loop.
    blocks: bool = False
    progress: Progress | None = None

    def checked_pieces(self) -> Iterator[Piece]:
        """Check the size: a grown file would be cut short, and its end read as another request."""
        pieces = self.pieces()
        if self.size is None or not self.blocks:
            yield from pieces
            return
        left = self.size
        for piece in pieces:
            left -= len(piece)
            # The last piece is held back until it is known to be the last.
            if left < 0 or (left == 0 and any(map(len, pieces))):
                break
            yield piece
        else:
            if left == 0:
                return
        raise invalid_input(f"the data changed while it was being sent; it had {self.size:,} bytes")


@dataclass(slots=True)
class Outgoing:
    method: str
    # The target is the escaped path and query.
    target: str
    headers: Mapping[str, str]
    body: Body | None = None
    sink: Sink | None = None
    # A transport sets this, so that it recognizes a retry.
    was_tried: bool = False


class Reply:
    """Collects a reply's body in the buffer that the result's arrays will view.

    The names of `headers` are in lower case. `size` is what the body claims to be. With a
    sink, the buffer has only what has come since the last `drain`.
    """

    def __init__(
        self, status: int, headers: Mapping[str, str], size: int | None, sink: Sink | None = None
    ) -> None:
        self.status = status
        self.headers = headers
        self.is_success = 200 <= status < 300
        self.is_transient = status in _TRANSIENT_STATUSES
        self.received = self._drained = 0
        self.sink = sink if self.is_success else None
        self.size = size if self.is_success and not sink else None
        self._buffer: Any = bytearray() if self.size is None else self._allocate(self.size)

    def _allocate(self, size: int) -> memoryview:
        try:
            return np.empty(size, np.uint8).data
        except (MemoryError, ValueError):
            detail = f"the reply's Content-Length, {size:,} bytes, does not fit in memory"
            raise LimitExceededError("limit_exceeded", detail, self.status) from None

    @property
    def body(self) -> memoryview:
        return memoryview(self._buffer)[: self.received]

    @property
    def room(self) -> memoryview:
        """Give the unfilled part of a sized body. The caller adds what it fills to `received`."""
        return memoryview(self._buffer)[self.received :]

    @property
    def is_overlong_refusal(self) -> bool:
        return not self.is_success and self.received > _LONGEST_REFUSAL

    def add(self, piece: bytes) -> None:
        end = self.received + len(piece)
        if self.size is not None and end > self.size:
            raise Broken(f"the reply is longer than its Content-Length, {self.size:,} bytes")
        self._buffer[self.received - self._drained : end - self._drained] = piece
        self.received = end

    @property
    def should_drain(self) -> bool:
        return self.sink is not None and len(self._buffer) >= _DRAINED_BYTES

    def drain(self) -> None:
        if self.sink:
            self.sink(self._drained, self.body)
            self._buffer, self._drained = bytearray(), self.received


def whole_number(header: str | None) -> int | None:
    """Parse up to 20 ASCII digits, and give None for anything else."""
    text = (header or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else None


class NoReply(Exception):
    """A transport got no whole reply."""


class NeverSent(NoReply):
    """The server has not had the whole request, so it has not acted on it."""


class Unusable(NoReply):
    """There was no connection, and trying again will not make one."""


class Broken(NoReply):
    """The connection failed, perhaps after the server had acted."""


class Silent(NoReply):
    """The server neither took nor sent a byte for the whole time-out."""


def cut_off(reason: object) -> NeverSent:
    advice = "a proxy may limit a body's size"
    return NeverSent(f"{reason}, before the whole request was sent; {advice}")


class Transport(Protocol):
    def send(self, outgoing: Outgoing) -> Reply:
        """Make one attempt. Gives a reply of any status, or raises `NoReply`."""

    def close(self) -> None: ...


class AsyncTransport(Protocol):
    async def send(self, outgoing: Outgoing) -> Reply:
        """As `Transport.send`."""

    async def aclose(self) -> None: ...
