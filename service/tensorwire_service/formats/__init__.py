"""Every format that the service reads and writes, and the readers that the SDK does not need."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from math import inf
from types import ModuleType

from tensorwire._core.budget import Budget
from tensorwire._core.errors import error, shown
from tensorwire._core.formats import json, safetensors
from tensorwire._core.formats.contents import Chunks, Contents, Outputs

from . import npy, npz


@dataclass(frozen=True, eq=False)
class Format:
    media_type: str
    module: str
    package: str = __name__

    @cached_property
    def codec(self) -> ModuleType:
        """Imported at first use, since pyarrow is slow to load."""
        return import_module(f"{self.package}.{self.module}")


JSON = Format(json.MEDIA_TYPE, "json", "tensorwire._core.formats")
NPY = Format("application/x-npy", "npy")
NPZ = Format("application/x-npz", "npz")
SAFETENSORS = Format(safetensors.MEDIA_TYPE, "safetensors", "tensorwire._core.formats")
ARROW_STREAM = Format("application/vnd.apache.arrow.stream", "arrow")
ARROW_FILE = Format("application/vnd.apache.arrow.file", "arrow")
PARQUET = Format("application/vnd.apache.parquet", "parquet")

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
    contents: Contents = format.codec.read(data, budget)
    return contents


def write(format: Format, outputs: Outputs, budget: Budget, max_json_bytes: float = inf) -> Chunks:
    """Encode a result, or raise `not_acceptable` if the format cannot hold it."""
    if format is JSON:
        return json.write(outputs, budget, max_json_bytes)
    chunks: Chunks = format.codec.write(outputs, budget)
    return chunks
