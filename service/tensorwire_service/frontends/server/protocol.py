"""uvicorn's HTTP/1.1, with bounds on what a peer can make it hold.

uvicorn parses all that arrives, however long a head is and however many requests follow it. Here
the parser is fed a slice at a time, and only as far as the request that is being answered.

A large body can be read straight into its buffer. uvicorn copies each piece three times on the way.
"""

import asyncio
import fcntl
import os
import socket
import struct
import termios
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from tensorwire._core.errors import error

from ...resources.time_slice import INLINE_COST
from ...runtime.admission import UNRESERVED_BYTES
from ...runtime.request_context import CallerGone
from ..http import problems
from ..http.exchange import PEER
from .connections import Connections, Wait
from .parsers import Parser, RestOfBody

# This limits a request's line and headers, or its trailers. Each field also has a fixed cost.
MAX_HEAD_BYTES, _FIELD_BYTES = 64 << 10, 64
# Slices are small, since each request that ends within one is parsed ahead and takes memory.
_HEAD_SLICE, _CHUNKED_SLICE = 2 << 10, 16 << 10
# These estimate the objects' memory, without their data.
_CONNECTION_BYTES, _TLS_BYTES, _REQUEST_BYTES = 8 << 10, 128 << 10, 3 << 10
_TLS_WRITE_BYTES = 64 << 10
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Flow(FlowControl):
    # Reading stays paused while received bytes are still unparsed.
    is_behind = False

    def resume_reading(self) -> None:
        if self.read_paused and not self.is_behind:
            super().resume_reading()


class _JoinedWrites:
    """Stands in for a reply's transport, and sends its first two writes in one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._write, self.close = transport.write, transport.close
        self._first: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._first is None:
            self._first = data
        else:
            self._write(self._first + data)
            self._first = b""


class HttpProtocol(HttpToolsProtocol):
    parser: Any
    flow: _Flow

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.parser = Parser(self)
        self.app_state = {**self.app_state, PEER: self}
        self.since = monotonic()
        self._all: Connections = self.app.state.connections
        # This is the request being answered. `cycle` is the last one parsed, which may be later.
        self._answering: RequestResponseCycle | None = None
        self._unparsed = b""
        self._is_in_body = self._is_refused = self._is_dropped = False
        # This counts the bytes fed since the last head, piece of a body or request ended.
        self._framing_bytes = 0
        self._head_bytes = self._body_bytes = self._reply_bytes = 0
        self._longest_read = self._backlog = 0

    def accepted(self, tcp: asyncio.Transport) -> None:
        """Under TLS, `connection_made` follows only after the handshake."""
        self._tcp, self._socket = tcp, tcp.get_extra_info("socket")
        # A reply's last bytes may be a view of all of it, so its request waits until they are sent.
        tcp.set_write_buffer_limits(0)
        self._all.add(self)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        if self._all.lifecycle.is_draining:  # uvicorn may already have closed the others.
            self.deadline = 0
        if transport is not self._tcp:
            transport.set_write_buffer_limits(_TLS_WRITE_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._abandon_request()
        self._release()

    def _abandon_request(self) -> None:
        if self._answering:
            self._answering.disconnected = True
            self._answering.message_event.set()

    def _release(self) -> None:
        """Break the reference cycles, so that this object is freed at once."""
        self._all.discard(self)
        self.pipeline.clear()
        nothing: Any = None
        self.parser = self.app_state = self.scope = self.cycle = self._answering = nothing

    # Reading. The base class is named, since a tiny call would notice the cost of `super()`.

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self._is_in_body:
            self._credit(len(data))
        elif not self._framing_bytes:
            self.since = monotonic()
            if len(data) <= _HEAD_SLICE and not self._answering:  # Every tiny call goes this way.
                self._framing_bytes = len(data)
                HttpToolsProtocol.data_received(self, data)
                return
        if len(data) > self._longest_read:
            self._longest_read = len(data)
        self._parse(self._unparsed + data)

    def _parse(self, data: bytes) -> None:
        at = 0
        while at < len(data) and not self.pipeline and (self._is_in_body or not self._answering):
            if self._is_in_body:
                piece = data[at : at + (self._body_left() or _CHUNKED_SLICE)]
            else:
                piece = data[at : at + min(_HEAD_SLICE, MAX_HEAD_BYTES - self._framing_bytes)]
            at += len(piece)
            self._framing_bytes += len(piece)
            super().data_received(piece)
            if self._framing_bytes and self._head_size() >= MAX_HEAD_BYTES:
                self._refuse_head()
            if self._is_refused:
                at = len(data)
        self._unparsed = data[at:]
        self.flow.is_behind = bool(self._unparsed or self.pipeline)
        if self.flow.is_behind:
            self.flow.pause_reading()

    def _body_left(self) -> int:
        """Give the bytes still to come, or 0 if the body is chunked."""
        for name, value in self.scope["headers"]:
            if name == b"content-length":
                return int(value) - self._body_bytes
        return 0

    def _head_size(self) -> int:
        return self._framing_bytes + _FIELD_BYTES * len(self.headers or ())

    def on_headers_complete(self) -> None:
        HttpToolsProtocol.on_headers_complete(self)
        if not self.parser.should_upgrade():
            self._answering = self._answering or self.cycle
            self._head_bytes = self._framing_bytes + _FIELD_BYTES * len(self.headers)
            self._is_in_body, self._framing_bytes, self._body_bytes = True, 0, 0
            self.headers = []  # Otherwise trailers would be added to the headers.

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        self._body_bytes += len(body)
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        self._is_in_body, self._framing_bytes = False, 0
        HttpToolsProtocol.on_message_complete(self)

    def on_response_complete(self) -> None:
        """This is uvicorn's method without its timer, since `Connections` ends idle connections."""
        assert self._answering
        self._answering.body.clear()  # A refusal leaves it unread.
        self._answering, self._reply_bytes, self.since = None, 0, monotonic()
        if self.transport.is_closing():
            return
        if self.pipeline:
            self._answering, app = self.pipeline.pop()
            self._start_asgi_task(self._answering, app)
        if self.flow.is_behind:
            self._parse(self._unparsed)
        self.flow.resume_reading()

    def _should_upgrade(self) -> bool:
        """This makes uvicorn skip an upgrade request, which `Parser` feeds again as a plain one."""
        return True

    def send_400_response(self, msg: str) -> None:
        self._is_refused = True
        super().send_400_response(msg)

    def _refuse_head(self) -> None:
        """The peer must close, since closing while it still sends could destroy the reply."""
        is_answered = self._is_in_body and self.cycle.response_started
        self._abandon_request()
        self._answering, self._is_refused = None, True
        if not is_answered:
            what = "trailers" if self._is_in_body else "URL and headers"
            detail = f"the {what} exceed {MAX_HEAD_BYTES:,} bytes; send large values in the body"
            body = problems.document(431, "limit_exceeded", detail)
            fields = b"content-type: %s\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
            head = STATUS_LINE[431] + fields % (problems.MEDIA_TYPE.encode(), len(body))
            self.transport.write(head + body)
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()

    # What an exchange uses

    def read_into(self, scope: Scope, rest: memoryview, most: int) -> int:
        """Read into `rest`, but not its last byte, so that uvicorn ends the body as usual."""
        if self.transport is not self._tcp or self.transport.is_closing() or len(rest) < 2:
            return 0
        if self.cycle.scope is not scope or self.cycle.body or self._unparsed:
            return 0
        try:
            count = os.readv(self._socket.fileno(), [rest[:-1][:most]])
        except OSError:  # Nothing has come, or the connection broke, which uvicorn will find too.
            return 0
        if count:
            self.flow.pause_reading()  # Reading resumes when the application awaits a piece.
            self.parser = RestOfBody(self, len(rest) - count)
            self._body_bytes += count
            self._credit(count)
        return count

    def join_head_and_body(self, scope: Scope) -> None:
        cycle: Any = self._answering
        if cycle and cycle.scope is scope and scope["method"] != "HEAD":
            cycle.transport = _JoinedWrites(cycle.transport)

    def keep_sending(self, reply_bytes: int) -> None:
        self._reply_bytes = reply_bytes
        if self.parser is None:
            if self._is_dropped:
                raise error("upload_stalled", "the caller stopped reading the reply")
            raise CallerGone

    # What `Connections` uses

    def poll(self) -> Wait | None:
        if self._tcp.get_write_buffer_size():
            # The transport's buffer shrinks only once much of the kernel's is free.
            backlog = self._tcp.get_write_buffer_size() + self._bytes_in_kernel()
            self._credit(max(self._backlog - backlog, 0))
            self._backlog = backlog
            return Wait.READING
        if self.transport is None:
            if self._tcp.is_closing():  # No callback reports a failed handshake.
                self._release()
                return None
            return Wait.HEAD
        if self.transport.is_closing():
            return Wait.READING
        if self._answering:
            if self._is_in_body and not self.flow.read_paused:
                return Wait.BODY
            self.since = monotonic()
            return None
        if self._is_in_body or self._is_refused:
            return Wait.DISCARDED
        return Wait.HEAD if self._framing_bytes or not self.cycle else Wait.NEXT_REQUEST

    def resume_writing(self) -> None:
        self.since = monotonic()
        super().resume_writing()

    def _credit(self, nbytes: int) -> None:
        """Move `since` on by the time that these bytes earn at `min_upload_rate`, up to now."""
        if nbytes:
            earned = nbytes / self._all.min_rate if self._all.min_rate else inf
            self.since = min(self.since + earned, monotonic())

    def _bytes_in_kernel(self) -> int:
        with suppress(OSError, ValueError):  # This needs Linux, and an open socket.
            return int(struct.unpack("i", fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))[0])
        return 0

    def unreserved_bytes(self) -> int:
        held = _CONNECTION_BYTES + self._head_bytes + self._head_size() + len(self._unparsed)
        held += _REQUEST_BYTES * len(self.pipeline)
        if self.transport is not self._tcp:  # TLS keeps its buffers at their greatest size.
            held += _TLS_BYTES + 2 * self._longest_read
        if self._answering:
            held += min(self._body_bytes, UNRESERVED_BYTES)
        reply = self._reply_bytes or self._tcp.get_write_buffer_size()
        return held + (reply if reply <= INLINE_COST else 0)  # A larger reply is reserved.

    def drop(self) -> None:
        self._all.discard(self)
        self._is_dropped = True
        if self._tcp.get_write_buffer_size():  # A reset makes the kernel drop its unsent bytes.
            with suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        elif self.transport is None:
            self._release()
        else:
            self.transport.close()  # This sends TLS's close_notify.
        self._tcp.abort()
