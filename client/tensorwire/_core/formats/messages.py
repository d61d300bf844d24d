"""What the SDK sends and accepts: safetensors, which is the quickest, or else Arrow."""

from collections.abc import Mapping
from typing import cast

from ..nulls import Datum, Nullable
from ..values import Value
from . import Chunks, safetensors

ARROW_TYPE = "application/vnd.apache.arrow.stream"
ARROW_SIGNATURE = b"\xff\xff\xff\xff"
ACCEPT = f"{safetensors.MEDIA_TYPE}, {ARROW_TYPE}"


def write(values: Mapping[str, Datum], skipped: Mapping[str, str] = {}) -> tuple[str, Chunks]:
    """A media type, and the message."""
    for value in values.values():
        if type(value) is Nullable or value.dtype.kind in "TMm":  # These are text and times.
            from . import arrow  # pyarrow is slow to load.

            return ARROW_TYPE, arrow.write(values, skipped)
    return safetensors.MEDIA_TYPE, safetensors.write(cast("Mapping[str, Value]", values), skipped)


def read(reply: memoryview) -> dict[str, Value]:
    if reply[: len(ARROW_SIGNATURE)] != ARROW_SIGNATURE:
        return safetensors.read(reply)
    from . import arrow

    return arrow.read(reply)
