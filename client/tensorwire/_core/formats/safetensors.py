"""safetensors: a JSON header, then raw tensors. Its own library would copy each of them."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import orjson

from ..dtypes import DTYPES, Tensor, checked_shape
from ..errors import error, shown, unreadable, unusable
from ..ragged import Ragged
from ..values import Value
from . import SKIPPED, Chunks
from .keys import flat_keys, paired

MEDIA_TYPE = "application/x-safetensors"
METADATA = "__metadata__"
_DTYPES = {
    name.replace("uint", "U").replace("int", "I").replace("float", "F").upper(): dtype
    for name, dtype in DTYPES.items()
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def read(data: memoryview) -> dict[str, Value]:
    """Every value of a reply, as a view of it."""
    text, body = split(data)
    fields = header(text).items()
    tensors: dict[str, Any] = {key: tensor(each, body) for key, each in fields if key != METADATA}
    return paired(tensors, Ragged)


def split(data: memoryview) -> tuple[memoryview, memoryview]:
    """The header's text, and the tensors' bytes."""
    end = 8 + int.from_bytes(data[:8], "little")
    if end > len(data):
        raise unreadable("the safetensors file ends inside its header")
    return data[8:end], data[end:]


def header(text: memoryview) -> dict[str, Any]:
    try:
        fields = orjson.loads(text)
    except orjson.JSONDecodeError as cause:
        raise unreadable(f"the safetensors header is not JSON: {cause}") from None
    if not isinstance(fields, dict):
        raise unreadable("the safetensors header is not a JSON object")
    return fields


def tensor(fields: Any, body: memoryview) -> Tensor:
    """What an entry of the header describes."""
    try:
        code, sizes, (start, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
        dtype, data = _DTYPES.get(code), body[start:end]
        in_range = 0 <= start <= end <= len(body)
    except (KeyError, TypeError, ValueError):
        raise unreadable("a safetensors entry needs dtype, shape and two data_offsets") from None
    if not in_range:
        raise unreadable(f"bytes {start} to {end} lie outside the file's {len(body):,} of data")
    if dtype is None:
        raise unusable(f"dtype {shown(code)} is not one of {', '.join(_DTYPES)}")
    shape = checked_shape(sizes)
    if prod(shape) * dtype.itemsize != len(data):
        raise unreadable(f"{dtype} {shape} does not match its {len(data):,} bytes")
    return np.frombuffer(data, dtype).reshape(shape)


def write(values: Mapping[str, Value], skipped: Mapping[str, str] | None = None) -> Chunks:
    """Only a tensor that is not in C order is copied."""
    tensors = flat_keys(values)
    if METADATA in tensors:
        raise error("not_acceptable", f"safetensors reserves the name {METADATA}")
    fields: dict[str, Any] = dict.fromkeys(tensors)
    chunks: Chunks = []
    end = 0
    # The format allows no gaps, so widest first keeps each tensor aligned.
    for key, each in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        start, end = end, end + each.nbytes
        code = _CODES[each.dtype]
        fields[key] = {"dtype": code, "shape": each.shape, "data_offsets": (start, end)}
        chunks.append(each.ravel().view(np.uint8).data)
    if skipped:
        fields[METADATA] = {f"{SKIPPED}.{name}": reason for name, reason in skipped.items()}
    text = orjson.dumps(fields)
    text += b" " * (-(8 + len(text)) % 64)
    return [len(text).to_bytes(8, "little") + text, *chunks]
