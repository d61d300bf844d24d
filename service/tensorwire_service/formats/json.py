"""Reads JSON: nested lists, or objects that state a dtype and a shape."""

import json
import re
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorwire._core.dtypes import (
    INT64,
    MAX_RANK,
    NAMES,
    DType,
    Tensor,
    checked_shape,
    is_text,
)
from tensorwire._core.errors import (
    about,
    invalid_input,
    listed,
    shown,
)
from tensorwire._core.numbers import Scalar, nested_tensor
from tensorwire._core.ragged import Ragged, checked_ragged, offsets_of, value_of
from tensorwire._core.text import Text
from tensorwire._core.values import Value, untyped

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import UNNAMED, Contents, Entry
from .json_arrays import long_tensor
from .json_text import JsonParser, LongArray, expanded

MEDIA_TYPE = "application/json"
_DTYPES = {name: dtype for dtype, name in NAMES.items()}
# Only alone: a CSV file too may begin with a number or a string. A string may outrun the head.
_ONE_SCALAR = re.compile(r'"(?:[^"\\]|\\.?)*+"?|-?[0-9][-+.eE0-9]*|true|false|null|NaN|-?Infinity')


def has_signature(head: bytes) -> bool:
    text = head.decode(json.detect_encoding(head), "replace").strip()
    return text.startswith(("{", "[")) or _ONE_SCALAR.fullmatch(text) is not None


def read(data: memoryview, ctx: ExecContext) -> Contents:
    return contents_of(JsonParser(ctx).parse(data))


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


@dataclass(slots=True)
class JsonEntry(Entry):
    """It keeps the parsed JSON, since a bare number or a parameter is no tensor."""

    item: Any = None


def entry_of(item: Any, dtype: DType | None = None) -> Entry:
    def pieces(budget: Budget) -> list[Value]:
        held = budget.held
        value = to_value(item, budget) if dtype is None else value_of(*_nested(item, dtype, budget))
        budget.reserve(max(held + value.nbytes - budget.held, 0), "decoding it")
        return [value]

    def items() -> list[Entry]:
        return [entry_of(each) for each in (item if isinstance(item, list) else item.items())]

    if not isinstance(item, list | LongArray):
        return JsonEntry(pieces, item=item)
    return JsonEntry(pieces, items=items, as_dtype=partial(entry_of, item), item=item)


def to_value(item: Any, budget: Budget | None = None) -> Value:
    """Only a long array tells the budget of its memory, since it takes that bit by bit."""
    if not isinstance(item, dict):
        values, offsets = _nested(item, None, budget)
        return value_of(values, offsets)
    keys = item.keys()
    if keys == {"values", "offsets"}:
        halves = []
        for name in ("values", "offsets"):
            with about(name):
                halves.append(_tensor(item[name], budget))
        if is_text(halves[1].dtype):
            if has_dtype(item["offsets"]):
                raise invalid_input("offsets must be integers, not text")
            with about("offsets"):
                halves[1] = _tensor(item["offsets"], budget, INT64)
        if budget:
            budget.ensure_room(
                halves[1].nbytes, "decoding it"
            )  # Ragged keeps a copy of its offsets.
        return checked_ragged(*halves)
    if keys - {"dtype"} == {"rows"}:
        return _rows(item["rows"], _dtype_named(item["dtype"]) if "dtype" in keys else None, budget)
    return _tensor(item, budget)


def has_dtype(item: Any) -> bool:
    return isinstance(item, dict) and ("dtype" in item or has_dtype(item.get("values")))


def to_operand(item: Any, budget: Budget | None = None) -> Value | Scalar:
    """As `to_value`, but numbers with no dtype stay weakly typed."""
    if isinstance(item, int | float):
        return item
    value = to_value(item, budget)
    return value if has_dtype(item) else untyped(value)


def _rows(rows: Any, dtype: DType | None, budget: Budget | None) -> Ragged:
    if not isinstance(rows, list | LongArray):
        raise invalid_input("rows must be a list of lists")
    values, offsets = _nested(rows, dtype, budget)
    if offsets is not None:
        return Ragged._trusted(values, offsets)
    if values.ndim == 1 and len(values):
        raise invalid_input("rows must be a list of lists")
    if budget:
        budget.ensure_room(8 * len(values), "decoding it")
    count, length, *element = (*values.shape, 0) if values.ndim == 1 else values.shape
    offsets = np.arange(count + 1, dtype=INT64)
    offsets *= length
    return Ragged._trusted(values.reshape(count * length, *element), offsets)


def _tensor(item: Any, budget: Budget | None, dtype: DType | None = None) -> Tensor:
    fields = item if isinstance(item, dict) else {"data": item}
    if fields.keys() - {"dtype", "shape"} != {"data"}:
        raise invalid_input(
            f"an object with the keys {listed(fields)} is no value; "
            "use dtype, shape and data; values and offsets; or rows"
        )
    dtype = _dtype_named(fields["dtype"]) if "dtype" in fields else dtype
    tensor, offsets = _nested(fields["data"], dtype, budget)
    if offsets is not None:
        raise invalid_input('the lists differ in length; write a ragged value as {"rows": ...}')
    if "shape" not in fields:
        return tensor
    sizes = fields["shape"]
    if isinstance(sizes, list | LongArray) and len(sizes) > MAX_RANK:
        raise invalid_input(f"rank {len(sizes)} is above the highest, {MAX_RANK}")
    shape = checked_shape(expanded(sizes))
    if prod(shape) != tensor.size:
        raise invalid_input(f"shape {shape} has {prod(shape)} entries, but data has {tensor.size}")
    if tensor.ndim > 1 and tensor.shape != shape:
        raise invalid_input(f"data is nested as {tensor.shape}, but shape is {shape}")
    return tensor.reshape(shape)


def _nested(data: Any, dtype: DType | None, budget: Budget | None) -> tuple[Tensor, Tensor | None]:
    """A tensor or, if the rows differ in length, their values and offsets."""
    if isinstance(data, LongArray):
        return long_tensor(data, dtype, budget or Budget())
    tensor, lengths = nested_tensor(data, dtype)
    if budget and isinstance(tensor, Text):
        budget.check_dictionary(tensor.dictionary)
    return tensor, None if lengths is None else offsets_of(np.array(lengths, INT64))


def _dtype_named(name: object) -> DType:
    if not isinstance(name, str) or name not in _DTYPES:
        raise invalid_input(f"dtype {shown(name)} is not one of {', '.join(_DTYPES)}")
    return _DTYPES[name]
