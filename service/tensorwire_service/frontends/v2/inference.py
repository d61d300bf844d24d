"""The Open Inference Protocol's request and reply, with the binary tensor extension."""

from math import prod
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tensorwire._core.dtypes import (
    BFLOAT16,
    DTYPES,
    NAMES,
    STRING,
    TIME_DTYPES,
    Tensor,
    checked_shape,
    is_text,
    is_time,
)
from tensorwire._core.errors import about, error, invalid_input, label, listed, shown, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.keys import flat_keys
from tensorwire._core.nulls import Datum, plain_value
from tensorwire._core.rows import Rows
from tensorwire._core.text import Text
from tensorwire._core.values import Value, map_entries

from ...formats import json, json_writer
from ...formats.contents import Contents, Entry, Outputs, pair_ragged, raw_bytes, why_not_tensors
from ...formats.json_text import JsonParser, expanded
from ...ops.framework.reference import as_text
from ...resources.context import ExecContext
from ..http.exchange import Reply
from . import byte_strings

HEADER_LENGTH = b"inference-header-content-length"
SCHEMA = {"type": "object", "required": ["inputs"], "properties": {"inputs": {"type": "array"}}}

_DTYPES = {
    "BF16" if dtype == BFLOAT16 else name.upper().replace("FLOAT", "FP"): dtype
    for name, dtype in DTYPES.items()
} | {"BYTES": STRING}
DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
DATATYPES |= dict.fromkeys(TIME_DTYPES.values(), "BYTES")
# Clients add these parameters for Triton's scheduler or for KServe's codecs.
_NOT_ATTRIBUTES = {"sequence_id", "sequence_start", "sequence_end", "priority", "timeout"}
_NOT_ATTRIBUTES |= {"headers", "binary_data_output", "content_type"}


class _Named(BaseModel):
    model_config = ConfigDict(strict=True)

    name: str
    parameters: dict[str, Any] | None = None


class _Input(_Named):
    shape: list[int] = Field(fail_fast=True)
    datatype: str
    data: Any = None


class _Request(BaseModel):
    model_config = ConfigDict(strict=True)

    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[_Input] = Field(fail_fast=True)
    outputs: list[_Named] | None = Field(None, fail_fast=True)


class Inference:
    def __init__(self, model: str, header_length: str) -> None:
        self._model = model
        self._header_length = header_length
        self._request: _Request

    def decode(self, data: memoryview, ctx: ExecContext) -> tuple[dict[str, Any], Contents]:
        """The parameters that are the call's arguments, and the inputs."""
        length = self._header_length or str(len(data))
        if not (length.isascii() and length.isdigit() and len(length) < 20):
            raise unreadable(f"Inference-Header-Content-Length {shown(length)} is not a length")
        if int(length) > len(data):
            raise unreadable(f"Inference-Header-Content-Length {length} exceeds the body's length")
        try:
            document = JsonParser(ctx).parse(data[: int(length)])
            self._request = _Request.model_validate(expanded(document, but_for=["data"]))
        except ValidationError as failure:
            fault = failure.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "the request"
            raise unreadable(f"{where}: {fault['msg'].partition(' or instance')[0]}") from None
        entries: dict[str, Entry] = {}
        binary = data[int(length) :]
        for tensor in self._request.inputs:
            ctx.deadline.check()
            with about(label(tensor.name)):
                if tensor.name in entries:
                    raise invalid_input("two inputs have this name")
                entries[tensor.name], used = _entry(tensor, binary, ctx)
            binary = binary[used:]
        if binary:
            raise unreadable(f"{len(binary):,} bytes are left after the last binary_data_size")
        arguments = {
            name: expanded(value)
            for name, value in (self._request.parameters or {}).items()
            if name not in _NOT_ATTRIBUTES and not name.startswith("triton_")
        }
        return arguments, Contents(pair_ragged(entries), strict=True)

    def encode(self, outputs: Outputs, ctx: ExecContext) -> Reply:
        head = {"model_name": self._model, "model_version": "1"}
        head |= {} if self._request.id is None else {"id": self._request.id}
        text = json_writer.Writer(ctx.budget, ctx.limits.max_json_bytes)
        text.text(as_text(head).encode()[:-1] + b',"outputs":[')
        binary: Chunks = []
        for position, (name, tensor, is_binary) in enumerate(self._chosen(outputs, ctx)):
            fields = {"name": name, "datatype": DATATYPES[tensor.dtype], "shape": tensor.shape}
            text.text(b"," * bool(position) + orjson.dumps(fields)[:-1])
            if is_binary:
                binary += (chunks := _binary(tensor, ctx))
                text.text(b',"parameters":{"binary_data_size":%d}}' % sum(map(len, chunks)))
            else:
                text.text(b',"data":[')
                text.entries(Rows(tensor))
                text.text(b"]}")
        text.text(b"]}")
        if not binary:
            return Reply(200, "application/json", text.chunks)
        length = b"%d" % sum(map(len, text.chunks))
        return Reply(
            200, "application/octet-stream", text.chunks + binary, [(HEADER_LENGTH, length)]
        )

    def _chosen(self, outputs: Outputs, ctx: ExecContext) -> list[tuple[str, Tensor, bool]]:
        asked = {each.name for each in self._request.outputs or ()} or outputs.keys()
        values = {name: plain_value(value) for name, value in outputs.items()}
        for name, value in outputs.items():
            if asked & {name, f"{name}.values"}:
                values[name] = _for_protocol(name, value, ctx)
        tensors = flat_keys(values)
        by_default = bool((self._request.parameters or {}).get("binary_data_output"))
        if not self._request.outputs:
            return [(name, tensor, by_default) for name, tensor in tensors.items()]
        chosen = {}
        for wanted in self._request.outputs:
            name, options = wanted.name, wanted.parameters or {}
            if options.get("classification") or "shared_memory_region" in options:
                raise invalid_input(f"output {label(name)}: only binary_data is supported")
            if name not in tensors and name not in outputs:
                raise invalid_input(
                    f"there is no output {label(name)}; there are: {listed(tensors)}"
                )
            for key in [name] if name in tensors else [f"{name}.values", f"{name}.offsets"]:
                chosen[key] = key, tensors[key], bool(options.get("binary_data", by_default))
        return list(chosen.values())


def _for_protocol(name: str, value: Datum, ctx: ExecContext) -> Value:
    """The protocol has no times and no nulls."""
    if is_time(value.dtype):
        value = byte_strings.times_as_text(value, ctx)
    if reason := why_not_tensors({name: value}, kinds="T"):
        detail = f"{reason}, which this protocol cannot hold; fill_null them, or call /v1"
        raise error("not_acceptable", detail)
    return plain_value(value)


def _binary(tensor: Tensor, ctx: ExecContext) -> Chunks:
    if is_text(tensor.dtype):
        return byte_strings.write(Text.of(tensor), ctx) or [b""]
    return [raw_bytes(tensor, ctx.budget)]


def _untyped(text: Datum) -> Entry:
    """BYTES is the only datatype that can stand for a time."""
    return Entry.of(map_entries(text, lambda x: Text.of(x).untyped().tensor))


def _entry(tensor: _Input, binary: memoryview, ctx: ExecContext) -> tuple[Entry, int]:
    """An input, and how many bytes of the binary data are its own."""
    if tensor.datatype not in _DTYPES:
        raise invalid_input(f"datatype {shown(tensor.datatype)} is not one of {', '.join(_DTYPES)}")
    dtype, shape = _DTYPES[tensor.datatype], checked_shape(tensor.shape)
    size = (tensor.parameters or {}).get("binary_data_size")
    if size is None:
        if tensor.data is None:
            raise invalid_input("it has neither data nor binary_data_size")
        item = {"dtype": NAMES[dtype], "shape": shape, "data": tensor.data}
        entry = json.entry_of(item)
        return _untyped(entry.read(ctx.budget)) if is_text(dtype) else entry, 0
    if is_text(dtype):
        if type(size) is not int or not 0 <= size <= len(binary):
            raise unreadable(
                f"binary_data_size is {shown(size)}, and {len(binary):,} bytes are left"
            )
        return _untyped(byte_strings.read(binary[:size], shape, ctx).tensor), size
    needed = prod(shape) * dtype.itemsize
    if size != needed or needed > len(binary):
        raise unreadable(
            f"{tensor.datatype} {shape} is {needed:,} bytes, but binary_data_size is "
            f"{shown(size)} and {len(binary):,} are left"
        )
    return Entry.of(np.frombuffer(binary[:needed], dtype).reshape(shape)), needed
