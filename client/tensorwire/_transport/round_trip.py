"""One request and its reply, on a non-blocking socket with or without TLS."""

import ssl
from contextlib import suppress
from functools import partial
from socket import socket

from . import http1
from .messages import Body, Broken, NoReply, Piece, Reply, Silent, Sink, cut_off
from .steps import Steps, Wait
from .tuning import TUNING

WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

# Copying this much costs less than another system call, and another packet.
_JOIN_BELOW = 1 << 16
# Bytes received before the body's size is known get copied, so few are read at a time.
_PARSED_BYTES, _STREAMED_BYTES = 1 << 14, 1 << 18
# A transfer that never blocks still yields this often, for other tasks and to check for a refusal.
_BYTES_BETWEEN_YIELDS = 2 << 20


class _Answered(Exception):
    """The server has refused the request, or stopped listening, before the end of its body."""


class RoundTrip:
    def __init__(self, connection: socket, timeout: float | None, sink: Sink | None = None) -> None:
        self._socket = connection
        self._timeout = timeout
        self._sink = sink
        self._parser = http1.ReplyParser(sink)
        self._bytes_since_yield = 0
        self.leaves_connection_usable = False

    def run(self, head: bytes, body: Body | None) -> Steps[Reply]:
        parser, is_sent = self._parser, False
        try:
            with suppress(_Answered):
                yield from self._send(head, body)
                is_sent = True
            yield from self._receive()
            self.leaves_connection_usable = is_sent and parser.keeps_alive and not self._is_busy()
        except NoReply as cause:
            # A refusal stands even if its end is lost, as when a proxy hangs up on a large body.
            if not self._is_refused():
                if isinstance(cause, Broken) and body and not is_sent:
                    raise cut_off(cause) from cause
                raise
        finally:
            parser.close()
        assert parser.reply
        reply = http1.decoded(parser.reply, self._sink)
        if reply.sink:
            yield reply.drain
        return reply

    def open_tunnel(self, head: bytes) -> Steps[Reply]:
        """A proxy's reply to CONNECT, which has no body if it is a success."""
        try:
            yield from self._send(head, None)
            while self._parser.reply is None:
                if not self._read():
                    yield from self._wait(to_write=False)
        except _Answered:
            raise Broken("it closed the connection") from None
        finally:
            self._parser.close()
        return self._parser.reply

    def _is_refused(self) -> bool:
        return self._parser.reply is not None and not self._parser.reply.is_success

    def _is_busy(self) -> bool:
        return self._parser.reply is not None and self._parser.reply.is_transient

    def _send(self, head: bytes, body: Body | None) -> Steps[None]:
        if body is None:
            yield from self._write(head)
            return
        unsent, sent, reported = head, 0, 0
        take = partial(next, body.checked_pieces(), None)
        while (piece := (yield take) if body.blocks else take()) is not None:
            for part in http1.chunk(piece) if body.size is None else [piece]:
                if len(unsent) + len(part) < _JOIN_BELOW:
                    unsent += part
                else:
                    yield from self._write(unsent)
                    yield from self._write(part)
                    unsent = b""
            sent += len(piece)
            if body.progress and sent - reported >= _JOIN_BELOW:
                body.progress(reported := sent)
        yield from self._write(unsent + http1.LAST_CHUNK if body.size is None else unsent)
        if body.progress and sent > reported:
            body.progress(sent)

    def _write(self, data: Piece) -> Steps[None]:
        rest = memoryview(data)
        while rest:
            if self._bytes_since_yield >= _BYTES_BETWEEN_YIELDS:
                self._bytes_since_yield = 0
                yield None
                self._listen()
            try:
                count = self._socket.send(rest)
            except WOULD_BLOCK as blocked:
                yield from self._wait(to_write=not isinstance(blocked, ssl.SSLWantReadError))
                self._listen()
            except OSError:
                raise _Answered from None  # The server may have sent its reason before it closed.
            else:
                rest = rest[count:]
                self._bytes_since_yield += count

    def _listen(self) -> None:
        """Stop sending if the server has already answered."""
        while self._read():
            if self._parser.is_complete or self._is_refused():
                raise _Answered

    def _receive(self) -> Steps[None]:
        self._bytes_since_yield = 0
        if self._parser.reply is None:
            yield from self._wait(to_write=False)
        while not self._parser.is_complete:
            if not self._read():
                yield from self._wait(to_write=False)
                self._bytes_since_yield = 0
            elif self._parser.reply and self._parser.reply.should_drain:
                yield self._parser.reply.drain
            elif self._bytes_since_yield >= _BYTES_BETWEEN_YIELDS:
                self._bytes_since_yield = 0
                yield None

    def _read(self) -> bool:
        """Read some of what has arrived, and say whether anything had."""
        try:
            if (room := self._parser.room()) is not None:
                count = self._socket.recv_into(room)
                self._parser.filled(count)
            else:
                data = self._socket.recv(_STREAMED_BYTES if self._sink else _PARSED_BYTES)
                count = len(data)
                self._parser.feed(data)
        except WOULD_BLOCK:
            return False
        except OSError as cause:
            raise Broken(f"{cause}{self._parser.how_far()}") from cause
        self._bytes_since_yield += count
        return True

    def _wait(self, *, to_write: bool) -> Steps[None]:
        seconds = self._timeout
        if self._is_refused():
            seconds = min(seconds or TUNING.refusal_seconds, TUNING.refusal_seconds)
        if not (yield Wait(self._socket, True, to_write, seconds)):
            raise Silent(self._parser.how_far())
