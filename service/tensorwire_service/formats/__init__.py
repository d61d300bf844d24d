"""Every format that the service reads and writes, and the readers that the SDK does not need."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from tensorwire._core.errors import error, shown
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.safetensors import MEDIA_TYPE as SAFETENSORS_TYPE

from ..resources.budget import Budget
from . import json, npy, npz, safetensors
from .contents import Contents, Outputs


@dataclass(frozen=True, eq=False)
class Format:
    media_type: str
    read: Callable[[memoryview, Budget], Contents]
    write: Callable[[Outputs, Budget], Chunks] | None = None
    # Whether its values are the columns of one table.
    is_tabular: bool = False


# pyarrow is slow to load, so these three import it at their first use.
def _read_arrow(data: memoryview, budget: Budget) -> Contents:
    from . import arrow

    return arrow.read(data, budget)


def _write_arrow(outputs: Outputs, budget: Budget) -> Chunks:
    from . import arrow

    return arrow.write(outputs, budget)


def _read_parquet(data: memoryview, budget: Budget) -> Contents:
    from . import parquet

    return parquet.read(data, budget)


JSON = Format(json.MEDIA_TYPE, json.read, json.write)
NPY = Format("application/x-npy", npy.read, npy.write)
NPZ = Format("application/x-npz", npz.read, npz.write)
SAFETENSORS = Format(SAFETENSORS_TYPE, safetensors.read, safetensors.write)
ARROW_STREAM = Format(
    "application/vnd.apache.arrow.stream", _read_arrow, _write_arrow, is_tabular=True
)
ARROW_FILE = Format("application/vnd.apache.arrow.file", _read_arrow, is_tabular=True)
PARQUET = Format("application/vnd.apache.parquet", _read_parquet, is_tabular=True)

WRITABLE = (JSON, ARROW_STREAM, NPZ, NPY, SAFETENSORS)
READABLE = {each.media_type: each for each in (*WRITABLE, ARROW_FILE, PARQUET)}

# What tools send when nobody chose a type.
_UNSPECIFIC = {"", "application/octet-stream", "application/x-www-form-urlencoded", "text/plain"}
_SIGNATURES = {
    npy.SIGNATURE: NPY,
    **dict.fromkeys(npz.SIGNATURES, NPZ),
    b"ARROW1": ARROW_FILE,
    b"\xff\xff\xff\xff": ARROW_STREAM,
    b"PAR1": PARQUET,
}
_KNOWN_STRANGERS = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never loaded",
    (b"\x1f\x8b",): "gzip-compressed",
    (b"FEA1",): "Feather version 1",
    (b"\x89HDF",): "HDF5",
}
_CHOICES = "JSON, npy, npz, safetensors, Arrow IPC or Parquet"


def preload() -> None:
    """Import pyarrow now, so that no request waits for it."""
    from . import arrow, parquet  # noqa: F401


def declared(content_type: str) -> Format | None:
    """The format that a Content-Type names, or None if the signature is to decide."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in READABLE or media_type in _UNSPECIFIC:
        return READABLE.get(media_type)
    raise error(
        "unsupported_format",
        f"Content-Type {shown(media_type)} is not one of {', '.join(READABLE)} "
        "or multipart/form-data",
    )


def detect(data: memoryview) -> Format:
    head = bytes(data[:1024])
    if safetensors.has_signature(head):
        return SAFETENSORS
    for signature, found in _SIGNATURES.items():
        if head.startswith(signature):
            return found
    for signatures, kind in _KNOWN_STRANGERS.items():
        if head.startswith(signatures):
            raise error("unsupported_format", f"the data is {kind}; send {_CHOICES}")
    if json.has_signature(head):
        return JSON
    found_text = f"starts with {shown(head[:16])}" if head else "is empty"
    raise error("unsupported_format", f"the data {found_text}; send {_CHOICES}")


def read(format: Format, data: memoryview, budget: Budget) -> Contents:
    return format.read(data, budget)


def write(format: Format, outputs: Outputs, budget: Budget, max_json_bytes: float = inf) -> Chunks:
    """Encode a result, or raise `not_acceptable` if the format cannot hold it."""
    if format is JSON:
        return json.write(outputs, budget, max_json_bytes)
    assert format.write
    return format.write(outputs, budget)
