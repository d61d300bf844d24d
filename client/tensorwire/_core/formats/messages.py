"""What the SDK sends and accepts: safetensors, which is the quickest, unless there is text."""

from collections.abc import Mapping

from ..dtypes import is_text
from ..values import Value
from . import Chunks, safetensors

ARROW_TYPE = "application/vnd.apache.arrow.stream"
ARROW_SIGNATURE = b"\xff\xff\xff\xff"
ACCEPT = f"{safetensors.MEDIA_TYPE}, {ARROW_TYPE}"


def write(values: Mapping[str, Value], skipped: Mapping[str, str] = {}) -> tuple[str, Chunks]:
    """A media type, and the message."""
    for value in values.values():
        if is_text(value.dtype):
            from . import arrow  # pyarrow is slow to load.

            return ARROW_TYPE, arrow.write(values, skipped)
    return safetensors.MEDIA_TYPE, safetensors.write(values, skipped)


def read(reply: memoryview) -> dict[str, Value]:
    if reply[: len(ARROW_SIGNATURE)] != ARROW_SIGNATURE:
        return safetensors.read(reply)
    from . import arrow

    return arrow.read(reply)
