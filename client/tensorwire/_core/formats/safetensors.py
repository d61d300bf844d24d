"""safetensors: a JSON header, then raw tensors. Its own library would copy each of them."""

from math import prod
from typing import Any

import numpy as np
import orjson

from ..budget import Budget
from ..dtypes import DTYPES, checked_shape
from ..errors import about, error, label, shown, unreadable
from .contents import Chunks, Contents, Entry, Outputs, flat_keys, pair_ragged, raw_bytes

MEDIA_TYPE = "application/x-safetensors"
MAX_HEADER_BYTES = 8 << 20
# Parsed, a header is Python objects, which can be this many times the size of its text.
_HEADER_GROWTH = 24
_METADATA = "__metadata__"
_DTYPES = {
    name.replace("uint", "U").replace("int", "I").replace("float", "F").upper(): dtype
    for name, dtype in DTYPES.items()
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def has_signature(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def read(data: memoryview, budget: Budget) -> Contents:
    size = int.from_bytes(data[:8], "little")
    if 8 + size > len(data):
        raise unreadable("the safetensors file ends inside its header")
    if size > MAX_HEADER_BYTES:
        raise error("limit_exceeded", f"a safetensors header is at most {MAX_HEADER_BYTES:,} bytes")
    budget.foresee(_HEADER_GROWTH * size, "the safetensors header")
    try:
        header = orjson.loads(data[8 : 8 + size])
    except orjson.JSONDecodeError as cause:
        raise unreadable(f"the safetensors header is not JSON: {cause}") from None
    if not isinstance(header, dict):
        raise unreadable("the safetensors header is not a JSON object")
    header.pop(_METADATA, None)
    body = data[8 + size :]
    entries = {}
    for key, fields in header.items():
        with about(label(key)):
            entries[key] = _entry(fields, body)
    # Tensors that shared bytes would let a small file stand for a huge one.
    if sum(end - start for start, end in (f["data_offsets"] for f in header.values())) > len(body):
        raise unreadable("the tensors of the safetensors file overlap")
    return Contents(pair_ragged(entries), ordered=False)


def _entry(fields: Any, body: memoryview) -> Entry:
    try:
        code, sizes, (start, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
        dtype, data = _DTYPES.get(code), body[start:end]
        in_range = 0 <= start <= end <= len(body)
    except (KeyError, TypeError, ValueError):
        raise unreadable("a safetensors entry needs dtype, shape and two data_offsets") from None
    if not in_range:
        raise unreadable(f"bytes {start} to {end} lie outside the file's {len(body):,} of data")
    if dtype is None:
        return Entry.unusable(f"dtype {shown(code)} is not one of {', '.join(_DTYPES)}")
    shape = checked_shape(sizes)
    if prod(shape) * dtype.itemsize != len(data):
        raise unreadable(f"{dtype} {shape} does not match its {len(data):,} bytes")
    return Entry.of(np.frombuffer(data, dtype).reshape(shape))


def write(outputs: Outputs, budget: Budget) -> Chunks:
    tensors = flat_keys(outputs)
    if _METADATA in tensors:
        raise error("not_acceptable", f"safetensors reserves the name {_METADATA}")
    header: dict[str, Any] = dict.fromkeys(tensors)
    chunks: Chunks = []
    end = 0
    # The format allows no gaps, so widest first keeps each tensor aligned.
    for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        start, end = end, end + tensor.nbytes
        code = _CODES[tensor.dtype]
        header[key] = {"dtype": code, "shape": tensor.shape, "data_offsets": (start, end)}
        chunks.append(raw_bytes(tensor, budget))
    text = orjson.dumps(header)
    text += b" " * (-(8 + len(text)) % 64)
    return [len(text).to_bytes(8, "little") + text, *chunks]
