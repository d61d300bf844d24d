"""Reads JSON: nested lists, or objects that state a dtype and a shape."""

import json
import re
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from tensorwire._core.dtypes import (
    INT64,
    MAX_RANK,
    DType,
    checked_shape,
    is_text,
)
from tensorwire._core.errors import (
    about,
    invalid_input,
    listed,
)
from tensorwire._core.lists import nested_rows
from tensorwire._core.nulls import Datum
from tensorwire._core.numbers import Scalar
from tensorwire._core.rows import Rows
from tensorwire._core.text import Text
from tensorwire._core.times import dtype_named
from tensorwire._core.values import datum_of, untyped

from ..resources.budget import Budget
from ..resources.context import ExecContext
from .contents import UNNAMED, Contents, Entry, ragged_datum
from .json_arrays import long_rows
from .json_text import JsonParser, LongArray, expanded

MEDIA_TYPE = "application/json"
# Only alone: a CSV file too may begin with a number or a string. A string may outrun the head.
_ONE_SCALAR = re.compile(r'"(?:[^"\\]|\\.?)*+"?|-?[0-9][-+.eE0-9]*|true|false|null|NaN|-?Infinity')


def has_signature(head: bytes) -> bool:
    text = head.decode(json.detect_encoding(head), "replace").strip()
    return text.startswith(("{", "[")) or _ONE_SCALAR.fullmatch(text) is not None


def read(data: memoryview, ctx: ExecContext) -> Contents:
    return contents_of(JsonParser(ctx).parse(data))


def contents_of(document: Any) -> Contents:
    if not isinstance(document, dict) or is_value(document):
        document = {UNNAMED: document}
    return Contents({name: entry_of(item) for name, item in document.items()}, strict=True)


def is_value(fields: dict[str, Any]) -> bool:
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
    def pieces(budget: Budget) -> list[Datum]:
        held = budget.held
        value = to_value(item, budget) if dtype is None else datum_of(_nested(item, dtype, budget))
        budget.reserve(max(held + value.nbytes - budget.held, 0), "decoding it")
        return [value]

    def items() -> list[Entry]:
        return [entry_of(each) for each in (item if isinstance(item, list) else item.items())]

    if not isinstance(item, list | LongArray):
        return JsonEntry(pieces, item=item)
    return JsonEntry(pieces, items=items, as_dtype=partial(entry_of, item), item=item)


def to_value(item: Any, budget: Budget | None = None) -> Datum:
    """Only a long array tells the budget of its memory, since it takes that bit by bit."""
    if item is None:
        raise invalid_input("it is null, not a value")
    if not isinstance(item, dict):
        return datum_of(_nested(item, None, budget))
    keys = item.keys()
    if keys == {"values", "offsets"}:
        with about("values"):
            values = _tensor(item["values"], budget)
        with about("offsets"):
            offsets = _tensor(item["offsets"], budget)
            if is_text(offsets.values.dtype) and not has_dtype(item["offsets"]):
                offsets = _tensor(item["offsets"], budget, INT64)
        if is_text(offsets.values.dtype) or offsets.nulls is not None:
            raise invalid_input("offsets must be integers, not text or nulls")
        if budget:  # Ragged keeps a copy of its offsets.
            budget.ensure_room(offsets.values.nbytes, "decoding it")
        return ragged_datum(datum_of(values), offsets.values)
    if keys - {"dtype"} == {"rows"}:
        dtype = dtype_named(item["dtype"]) if "dtype" in keys else None
        return datum_of(_rows(item["rows"], dtype, budget))
    return datum_of(_tensor(item, budget))


def has_dtype(item: Any) -> bool:
    return isinstance(item, dict) and ("dtype" in item or has_dtype(item.get("values")))


def to_operand(item: Any, budget: Budget | None = None) -> Datum | Scalar:
    """As `to_value`, but numbers with no dtype stay weakly typed."""
    if isinstance(item, int | float):
        return item
    value = to_value(item, budget)
    return value if has_dtype(item) else untyped(value)


def _rows(given: Any, dtype: DType | None, budget: Budget | None) -> Rows:
    if not isinstance(given, list | LongArray):
        raise invalid_input("rows must be a list of lists")
    rows = _nested(given, dtype, budget)
    if rows.offsets is None and rows.values.ndim == 1:
        if rows.length and not (rows.nulls is not None and rows.nulls.all()):
            raise invalid_input("rows must be a list of lists")
        rows = Rows(rows.values[:0].reshape(0, 0)).with_null_rows(rows.nulls)
    if budget:
        budget.ensure_room(8 * rows.length, "decoding it")
    return rows.as_lists()


def _tensor(item: Any, budget: Budget | None, dtype: DType | None = None) -> Rows:
    fields = item if isinstance(item, dict) else {"data": item}
    if fields.keys() - {"dtype", "shape"} != {"data"}:
        raise invalid_input(
            f"an object with the keys {listed(fields)} is no value; "
            "use dtype, shape and data; values and offsets; or rows"
        )
    dtype = dtype_named(fields["dtype"]) if "dtype" in fields else dtype
    if (rows := _nested(fields["data"], dtype, budget).as_vectors()) is None:
        raise invalid_input('the lists differ in length; write a ragged value as {"rows": ...}')
    if "shape" not in fields:
        return rows
    tensor, sizes = rows.values, fields["shape"]
    if isinstance(sizes, list | LongArray) and len(sizes) > MAX_RANK:
        raise invalid_input(f"rank {len(sizes)} is above the highest, {MAX_RANK}")
    shape = checked_shape(expanded(sizes))
    if prod(shape) != tensor.size:
        raise invalid_input(f"shape {shape} has {prod(shape)} entries, but data has {tensor.size}")
    if tensor.ndim > 1 and tensor.shape != shape:
        raise invalid_input(f"data is nested as {tensor.shape}, but shape is {shape}")
    return rows if tensor.shape == shape else rows.reshaped(shape)


def _nested(data: Any, dtype: DType | None, budget: Budget | None) -> Rows:
    if isinstance(data, LongArray):
        return long_rows(data, dtype, budget or Budget())
    rows = nested_rows(data, dtype)
    if budget and isinstance(rows.values, Text):
        budget.check_dictionary(rows.values.dictionary)
    return rows
