"""safetensors from anybody: the SDK's codec, with a request's checks and its budget."""

from typing import Any

from tensorwire._core.errors import TensorwireError, about, error, label, unreadable
from tensorwire._core.formats import Chunks, safetensors
from tensorwire._core.ragged import Ragged

from ..resources.budget import Budget
from .contents import Contents, Entry, Outputs, pair_ragged

MAX_HEADER_BYTES = 8 << 20
# Parsed, a header is Python objects, which can be this many times the size of its text.
_HEADER_GROWTH = 24


def has_signature(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def read(data: memoryview, budget: Budget) -> Contents:
    text, body = safetensors.split(data)
    if len(text) > MAX_HEADER_BYTES:
        raise error("limit_exceeded", f"a safetensors header is at most {MAX_HEADER_BYTES:,} bytes")
    budget.foresee(_HEADER_GROWTH * len(text), "the safetensors header")
    header = safetensors.header(text)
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
        return Entry.of(safetensors.tensor(fields, body))
    except TensorwireError as failure:
        if failure.code != "invalid_input":
            raise
        return Entry.unusable(failure.detail)


def write(outputs: Outputs, budget: Budget) -> Chunks:
    for value in outputs.values():
        tensor = value.values if isinstance(value, Ragged) else value
        if not tensor.flags.c_contiguous:
            budget.reserve_tensor(tensor.shape, tensor.dtype)
    return safetensors.write(outputs)
