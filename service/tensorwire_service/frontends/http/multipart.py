"""Splits a multipart body in place, so that a part is never copied to other memory."""

from typing import Any, NamedTuple
from urllib.parse import unquote

from python_multipart.multipart import MultipartParser, parse_options_header

from tensorwire._core.errors import TensorwireError, error, unreadable
from tensorwire._core.upload import PARTS_TYPE
from tensorwire._core.upload.parts import MAX_PARTS as MAX_TABLE_PARTS

from ...resources.context import ExecContext
from ...resources.time_slice import SchedulingClass
from .exchange import not_utf8

MEDIA_TYPE = "multipart/form-data"
MEDIA_TYPES = (MEDIA_TYPE, PARTS_TYPE)
MAX_PARTS = 4096
_FEED_BYTES = 1 << 18
_ALIGNMENT = 16
# These are the costs of searching and moving a byte, and of parsing a possible header line.
_BYTE_COST, _LINE_COST = 8, 1 << 14


class Part(NamedTuple):
    name: str
    data: memoryview


def has_rows_in_parts(content_type: str) -> bool:
    """Whether the parts are runs of one table's rows, as opposed to inputs by name."""
    return content_type.lower().startswith(PARTS_TYPE)


def split(content_type: str, body: memoryview, ctx: ExecContext) -> list[Part]:
    """Each part's data is moved down to an aligned place in `body`, over the headers before it."""
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise unreadable("the multipart Content-Type has no boundary; let your client set it")
    # The cost is spent first, since a body cannot be split again once its data has moved.
    ctx.time_slice.spend(_BYTE_COST * len(body))
    if ctx.time_slice.scheduling_class in (SchedulingClass.INLINE, SchedulingClass.LIGHT):
        ctx.time_slice.spend(_LINE_COST * bytes(body).count(b"\r\n"))
    collector = _Collector(body, has_rows_in_parts(content_type))
    callbacks: Any = {
        name: getattr(collector, name) for name in vars(_Collector) if name[:3] == "on_"
    }
    closing, fed, latest = b"\r\n--%b--" % boundary, 0, b""
    try:
        parser = MultipartParser(boundary, callbacks)
        while fed < len(body) and not collector.is_complete:
            ctx.deadline.check()
            chunk = bytes(body[fed : fed + _FEED_BYTES])
            # Feeding stops after each closing boundary, to find any bytes after the real one.
            overlap = latest[-len(closing) + 1 :]
            if (found := (overlap + chunk).find(closing)) >= 0:
                chunk = chunk[: found + len(closing) - len(overlap)]
            parser.write(chunk)
            fed, latest = fed + len(chunk), overlap + chunk
    except TensorwireError:
        raise
    except UnicodeDecodeError as cause:
        raise not_utf8("a part's name", cause) from None
    except ValueError as cause:
        raise unreadable(f"the multipart body is malformed: {str(cause)[:200]}") from None
    if not collector.is_complete:
        raise unreadable("the multipart body ends before its closing boundary")
    if len(body) - fed > _FEED_BYTES or bytes(body[fed:]).strip():
        raise unreadable(f"{len(body) - fed:,} bytes follow the multipart body's closing boundary")
    return collector.parts


class _Collector:
    def __init__(self, body: memoryview, is_table: bool) -> None:
        self.parts: list[Part] = []
        self.is_complete = False
        self._body = body
        self._is_table = is_table
        self._start = self._end = self._count = 0
        self._headers: dict[bytes, bytes] = {}
        self._field = self._value = b""
        self._options: dict[bytes, bytes] = {}

    def on_part_begin(self) -> None:
        self._count += 1
        if self._count > (most := MAX_TABLE_PARTS if self._is_table else MAX_PARTS):
            raise error("limit_exceeded", f"a multipart body may have at most {most:,} parts")
        self._headers = {}

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._field += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        self._headers[self._field.lower()] = self._value
        self._field = self._value = b""

    def on_headers_finished(self) -> None:
        self._options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        if self._is_table and not self._options:
            self._start = self._end
            return
        if not self._is_table and b"name" not in self._options:
            raise unreadable("a part has no name; name each after its input, as in -F x=@x.npy")
        # That header alone is longer than the alignment, so writing stays behind reading.
        self._start = self._end = self._end + -self._end % _ALIGNMENT

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._body[self._end : self._end + end - start] = memoryview(data)[start:end]
        self._end += end - start

    def on_part_end(self) -> None:
        data, file_name = self._body[self._start : self._end], self._options.get(b"filename")
        if self._is_table:
            # A file's name only labels its rows in errors, and a disk may hold any bytes.
            title = unquote(file_name or f"part {len(self.parts)}", errors="backslashreplace")
            self.parts.append(Part(title, data))
        elif data or file_name:  # A form sends a field that was left blank as an empty part.
            self.parts.append(Part(self._options[b"name"].decode(), data))

    def on_end(self) -> None:
        self.is_complete = True
