"""Splits multipart/form-data in place, so that a part is never copied to other memory."""

from typing import Any, NamedTuple

from python_multipart.multipart import MultipartParser, parse_options_header

from tensorwire._core.errors import TensorwireError, error, unreadable

MEDIA_TYPE = "multipart/form-data"
MAX_PARTS = 4096
_FEED_BYTES = 1 << 18
_ALIGNMENT = 16


class Part(NamedTuple):
    name: str
    data: memoryview


def split(content_type: str, body: memoryview) -> list[Part]:
    """Each part's data is moved down to an aligned place in `body`, over the headers before it."""
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise unreadable("the multipart Content-Type has no boundary; let your client set it")
    collector = _Collector(body)
    callbacks: Any = {
        name: getattr(collector, name) for name in vars(_Collector) if name[:3] == "on_"
    }
    try:
        parser = MultipartParser(boundary, callbacks)
        for start in range(0, len(body), _FEED_BYTES):
            parser.write(bytes(body[start : start + _FEED_BYTES]))
    except TensorwireError:
        raise
    except ValueError as cause:
        raise unreadable(f"the multipart body is malformed: {str(cause)[:200]}") from None
    if not collector.is_complete:
        raise unreadable("the multipart body ends before its closing boundary")
    return collector.parts


class _Collector:
    def __init__(self, body: memoryview) -> None:
        self.parts: list[Part] = []
        self.is_complete = False
        self._body = body
        self._start = self._end = self._count = 0
        self._headers: dict[bytes, bytes] = {}
        self._field = self._value = b""
        self._options: dict[bytes, bytes] = {}

    def on_part_begin(self) -> None:
        self._count += 1
        if self._count > MAX_PARTS:
            raise error("limit_exceeded", f"a multipart body may have at most {MAX_PARTS:,} parts")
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
        if b"name" not in self._options:
            raise unreadable("a part has no name; name each after its input, as in -F x=@x.npy")
        # That header alone is longer than the alignment, so writing stays behind reading.
        self._start = self._end = self._end + -self._end % _ALIGNMENT

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._body[self._end : self._end + end - start] = memoryview(data)[start:end]
        self._end += end - start

    def on_part_end(self) -> None:
        # A form sends a field that was left blank as an empty part.
        if self._end > self._start or self._options.get(b"filename"):
            name = self._options[b"name"].decode(errors="replace")
            self.parts.append(Part(name, self._body[self._start : self._end]))

    def on_end(self) -> None:
        self.is_complete = True
