"""JSON: nested lists, or objects that state a dtype and a shape."""

import json
from collections import Counter
from math import inf, prod
from typing import Any

import orjson

from tensorwire._core.dtypes import DTYPES, NAMES, DType, Tensor, checked_shape
from tensorwire._core.errors import (
    TensorwireError,
    about,
    error,
    invalid_input,
    label,
    listed,
    shown,
    unreadable,
)
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.json import plain_numbers
from tensorwire._core.numbers import nested_tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, from_nested

from ..resources.budget import Budget
from .contents import UNNAMED, Contents, Entry, Outputs

MEDIA_TYPE = "application/json"
# Encoding holds the GIL, so it goes a little at a time.
_NUMBERS_AT_ONCE = 8192


def has_signature(head: bytes) -> bool:
    text = head.decode(json.detect_encoding(head), "replace").lstrip()
    return text.startswith((*'{["-0123456789', "true", "false", "NaN", "Infinity"))


def parse(text: bytes | str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except TensorwireError:
        raise
    except RecursionError:
        raise unreadable("the JSON nests too deeply") from None
    except ValueError as cause:
        raise unreadable(f"invalid JSON: {cause}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise unreadable(f"the JSON has the key {label(repeated)} twice in one object")
    return fields


def read(data: memoryview, _: Budget) -> Contents:
    return contents_of(parse(bytes(data)))


def contents_of(document: Any) -> Contents:
    if not isinstance(document, dict) or _is_value(document):
        document = {UNNAMED: document}
    return Contents({name: entry_of(item) for name, item in document.items()}, strict=True)


def _is_value(fields: dict[str, Any]) -> bool:
    """Whether an object is one value, as opposed to several by name."""
    keys = fields.keys()
    return (
        keys == {"values", "offsets"}
        or keys == {"rows", "dtype"}
        or {"dtype", "data"} <= keys <= {"dtype", "shape", "data"}
    )


def entry_of(item: Any) -> Entry:
    def pieces(budget: Budget) -> list[Value]:
        value = to_value(item)
        budget.reserve(value.nbytes, "decoding it")
        return [value]

    is_list = isinstance(item, list)
    return Entry(pieces, items=(lambda: [entry_of(each) for each in item]) if is_list else None)


def to_value(item: Any) -> Value:
    if not isinstance(item, dict):
        return from_nested(item)
    keys = item.keys()
    if keys == {"values", "offsets"}:
        halves = []
        for name in ("values", "offsets"):
            with about(name):
                halves.append(_tensor(item[name]))
        return Ragged(*halves)
    if keys - {"dtype"} == {"rows"}:
        rows = item["rows"]
        if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
            raise invalid_input("rows must be a list of lists")
        return Ragged.from_rows(rows, _dtype_named(item["dtype"]) if "dtype" in keys else None)
    return _tensor(item)


def _tensor(item: Any) -> Tensor:
    fields = item if isinstance(item, dict) else {"data": item}
    if fields.keys() - {"dtype", "shape"} != {"data"}:
        raise invalid_input(
            f"an object with the keys {listed(fields)} is no value; "
            "use dtype, shape and data; values and offsets; or rows"
        )
    dtype = _dtype_named(fields["dtype"]) if "dtype" in fields else None
    tensor, lengths = nested_tensor(fields["data"], dtype)
    if lengths is not None:
        raise invalid_input('the lists differ in length; write a ragged value as {"rows": ...}')
    if "shape" not in fields:
        return tensor
    shape = checked_shape(fields["shape"])
    if prod(shape) != tensor.size:
        raise invalid_input(f"shape {shape} has {prod(shape)} entries, but data has {tensor.size}")
    if tensor.ndim > 1 and tensor.shape != shape:
        raise invalid_input(f"data is nested as {tensor.shape}, but shape is {shape}")
    return tensor.reshape(shape)


def _dtype_named(name: object) -> DType:
    if not isinstance(name, str) or name not in DTYPES:
        raise invalid_input(f"dtype {shown(name)} is not one of {', '.join(DTYPES)}")
    return DTYPES[name]


class Writer:
    """Builds JSON text in chunks, within a size limit."""

    def __init__(self, budget: Budget, max_bytes: float) -> None:
        self.chunks: Chunks = []
        self._budget = budget
        self._max_bytes = max_bytes
        self._size = 0

    def _foresee(self, nbytes: int) -> None:
        if self._size + nbytes > self._max_bytes:
            raise error(
                "limit_exceeded",
                f"as JSON the reply exceeds max_json_bytes, {self._max_bytes:,}; "
                "accept a binary format, such as application/x-npz",
            )

    def text(self, text: bytes) -> None:
        self._foresee(len(text))
        self._budget.reserve(len(text), "the JSON reply")
        self._size += len(text)
        self.chunks.append(text)

    def numbers(self, tensor: Tensor) -> None:
        self._foresee(2 * tensor.size)
        flat = tensor.reshape(-1)
        for start in range(0, len(flat), _NUMBERS_AT_ONCE):
            text = orjson.dumps(plain_numbers(flat[start : start + _NUMBERS_AT_ONCE]))[1:-1]
            self.text(b"," + text if start else text)

    def value(self, value: Value) -> None:
        if isinstance(value, Ragged):
            self.text(b'{"values":')
            self.value(value.values)
            self.text(b',"offsets":[')
            self.numbers(value.offsets)
        else:
            fields = orjson.dumps({"dtype": NAMES[value.dtype], "shape": value.shape})
            self.text(fields[:-1] + b',"data":[')
            self.numbers(value)
        self.text(b"]}")


def write(outputs: Outputs, budget: Budget, max_bytes: float = inf) -> Chunks:
    writer = Writer(budget, max_bytes)
    writer.text(b"{")
    for position, (name, value) in enumerate(outputs.items()):
        writer.text((b"," if position else b"") + orjson.dumps(name) + b":")
        writer.value(value)
    writer.text(b"}")
    return writer.chunks
