"""Reads untrusted safetensors with the SDK's codec, within a request's limits and budget."""

from collections.abc import Mapping
from typing import Any

from tensorwire._core.errors import TensorwireError, UnusableColumn, about, error, label, unreadable
from tensorwire._core.formats import SKIPPED, Chunks, safetensors
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import Contents, Entry, left_over, pair_ragged

MAX_HEADER_BYTES = 8 << 20
MAX_TENSORS = 65_536
# As Python objects, a header takes up to this many times the size of its text.
_HEADER_GROWTH = 24
# Each list or object takes up to this many bytes more, however short its text is.
_CONTAINER_BYTES = 96
# Parsing one byte of the header and making its entry costs this much.
_HEADER_COST = 256


def has_signature(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def read(data: memoryview, ctx: ExecContext) -> Contents:
    text, body = safetensors.split(data)
    _check_header(text, ctx)
    header = safetensors.header(text)
    metadata = header.pop(safetensors.METADATA, None)
    if len(header) > MAX_TENSORS:
        raise _too_many_tensors()
    entries = {}
    for key, fields in header.items():
        with about(label(key)):
            entries[key] = _entry(fields, body)
    _check_coverage(sorted([fields["data_offsets"] for fields in header.values()]), len(body))
    contents = Contents(pair_ragged(entries), is_archive=True, ordered=False)
    if isinstance(metadata, dict):
        contents.note_skipped(_skipped(metadata))
    return contents


def _check_header(text: memoryview, ctx: ExecContext) -> None:
    if len(text) > MAX_HEADER_BYTES:
        raise error("limit_exceeded", f"a safetensors header is at most {MAX_HEADER_BYTES:,} bytes")
    ctx.time_slice.spend(_HEADER_COST * len(text))
    copy = bytes(text)
    containers = copy.count(b"[") + copy.count(b"{")
    if containers > 4 * MAX_TENSORS:  # Each tensor has three; metadata text may add brackets.
        raise _too_many_tensors()
    nbytes = _HEADER_GROWTH * len(text) + _CONTAINER_BYTES * containers
    ctx.budget.ensure_room(nbytes, "the safetensors header")


def _too_many_tensors() -> TensorwireError:
    return error("limit_exceeded", f"a safetensors header lists at most {MAX_TENSORS:,} tensors")


def _entry(fields: Any, body: memoryview) -> Entry:
    try:
        return Entry.of(safetensors.tensor(fields, body))
    except UnusableColumn as failure:
        return Entry.unusable(failure.detail)


def _check_coverage(spans: list[list[int]], size: int) -> None:
    """Overlaps would let a small file stand for a huge one, and unused bytes mean lost data."""
    covered = 0
    for start, end in spans:
        if start < end:
            if start < covered:
                raise unreadable("the tensors of the safetensors file overlap")
            if start > covered:
                raise unreadable(f"no safetensors entry has bytes {covered:,} to {start:,}")
            covered = end
    if covered < size:
        raise left_over(size - covered, "the last tensor of the safetensors file")


def _skipped(metadata: dict[str, Any]) -> dict[str, str]:
    prefix = f"{SKIPPED}."
    marked = [key for key in metadata if key.startswith(prefix)]
    if len(marked) > MAX_TENSORS:
        raise _too_many_tensors()
    return {key.removeprefix(prefix): str(metadata[key]) for key in marked}


def write(outputs: Mapping[str, Value], budget: Budget) -> Chunks:
    for value in outputs.values():
        tensor = value.values if isinstance(value, Ragged) else value
        if not tensor.flags.c_contiguous:
            budget.reserve_tensor(tensor.shape, tensor.dtype)
    return safetensors.write(outputs)
