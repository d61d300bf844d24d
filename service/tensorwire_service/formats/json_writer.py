"""Writes JSON: each value as an object with flat data, or as plain nested lists."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from math import inf, prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np
import orjson

from tensorwire._core.dtypes import Shape, Tensor, is_float, is_text
from tensorwire._core.errors import error
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.json import plain_entries
from tensorwire._core.nulls import Datum
from tensorwire._core.rows import Rows
from tensorwire._core.text import Text
from tensorwire._core.times import dtype_name
from tensorwire._core.values import rows_of

from ..resources.budget import Budget
from .contents import Outputs

# Gives the entries of a tensor of rank 1 in JSON's types.
_Convert: TypeAlias = Callable[[Tensor], list[Any]]

# Encoding holds the GIL, so it goes a few entries and lists at a time.
_ITEMS_AT_ONCE = 8192
_PURPOSE = "the JSON reply"


class Writer:
    """Builds JSON text in chunks, within a size limit."""

    def __init__(self, budget: Budget, max_bytes: float, int64_as_strings: bool = False) -> None:
        self.chunks: Chunks = []
        self._budget = budget
        self._max_bytes = max_bytes
        self._int64_as_strings = int64_as_strings
        self._size = 0

    def _check_size(self, nbytes: int) -> None:
        if self._size + nbytes > self._max_bytes:
            raise error(
                "limit_exceeded",
                f"as JSON the reply exceeds max_json_bytes, {self._max_bytes:,}; "
                "accept a binary format, such as application/x-npz or, for text, Arrow",
            )

    def text(self, text: bytes) -> None:
        self._check_size(len(text))
        self._budget.reserve(len(text), _PURPOSE)
        self._size += len(text)
        self.chunks.append(text)

    def entries(self, rows: Rows) -> None:
        """Writes them flat, with no brackets."""
        numbers, convert = self._prepare(rows)
        self._rows(numbers.reshape(-1), convert)

    def flat(self, value: Datum) -> None:
        rows = rows_of(value)
        fields = orjson.dumps({"dtype": dtype_name(value.dtype), "shape": rows.values.shape})
        self.text(b'{"values":' * (rows.offsets is not None) + fields[:-1] + b',"data":[')
        self.entries(rows)
        if rows.offsets is not None:
            self.text(b']},"offsets":[')
            self._check_size(2 * len(rows.offsets))
            self._rows(rows.offsets, plain_entries)
        self.text(b"]}")

    def nested(self, value: Datum) -> None:
        # A value with no entries at all may still be a billion empty lists.
        tensor, offsets, *_ = rows = rows_of(value)
        lists = _count_lists(tensor.shape) + (0 if offsets is None else len(value))
        self._check_size(least := 2 * lists + tensor.size)
        self._budget.ensure_room(least, _PURPOSE)
        numbers, convert = self._prepare(rows)
        if offsets is not None:
            self._sequences(numbers, offsets, convert)
        elif numbers.ndim:
            self._list(numbers, convert)
        else:
            self._rows(numbers.reshape(1), convert)

    def _prepare(self, rows: Rows) -> tuple[Tensor, _Convert]:
        """Refuses entries that cannot fit. Gives their numbers or codes, and how to write those."""
        tensor, nulls = rows.values, rows.nulls
        convert: _Convert = plain_entries
        self._check_size(2 * tensor.size)
        if is_text(tensor.dtype):
            text = Text.of(tensor)
            self._check_size(3 * text.size)  # Two quotes and a comma.
            self._check_size(nbytes := 3 * text.size + text.decoded_bytes(nulls))
            self._budget.ensure_room(2 * nbytes, _PURPOSE)  # As strings, and encoded.
            tensor, convert = text.codes, text.dictionary.strings
        elif self._int64_as_strings and tensor.dtype.kind in "iu" and tensor.itemsize == 8:
            convert = _as_strings
        if nulls is None or is_float(tensor.dtype):
            return tensor, convert
        return np.ma.MaskedArray(tensor, nulls), partial(_with_nulls, convert)

    def _list(self, tensor: Tensor, convert: _Convert, before: bytes = b"") -> None:
        self.text(before + b"[")
        self._rows(tensor, convert)
        self.text(b"]")

    def _rows(self, tensor: Tensor, convert: _Convert) -> None:
        """Writes the items of its first axis, with commas between them."""
        count = _rows_at_once(tensor)
        for start in range(0, len(tensor), count or 1):
            comma = b"," if start else b""
            if count:
                rows = _as_lists(tensor[start : start + count], convert)
                self.text(comma + orjson.dumps(rows)[1:-1])
            else:
                self._list(tensor[start], convert, comma)

    def _sequences(self, steps: Tensor, offsets: Tensor, convert: _Convert) -> None:
        self.text(b"[")
        start, most_steps = 0, _rows_at_once(steps)
        while start < len(offsets) - 1:
            comma, bounds = b"," if start else b"", offsets[start : start + _ITEMS_AT_ONCE]
            first = int(bounds[0])
            if count := int(np.searchsorted(bounds, first + most_steps, side="right")) - 1:
                rows = _as_lists(steps[first : bounds[count]], convert)
                cuts = pairwise((bounds[: count + 1] - first).tolist())
                self.text(comma + orjson.dumps([rows[a:b] for a, b in cuts])[1:-1])
            else:
                self._list(steps[first : bounds[1]], convert, comma)
            start += count or 1
        self.text(b"]")


def _as_strings(integers: Tensor) -> list[Any]:
    return list(map(str, integers.tolist()))


def _with_nulls(convert: _Convert, masked: Any) -> list[Any]:
    present = iter(convert(masked.compressed()))
    return [None if is_null else next(present) for is_null in masked.mask.tolist()]


def _count_lists(shape: Shape) -> int:
    return sum(accumulate(shape[:-1], mul, initial=1)) if shape else 0


def _rows_at_once(tensor: Tensor) -> int:
    """It is 0 if even one row is too large."""
    return _ITEMS_AT_ONCE // (prod(tensor.shape[1:]) + _count_lists(tensor.shape[1:]))


def _as_lists(tensor: Tensor, convert: _Convert) -> list[Any]:
    items = convert(tensor.reshape(-1))
    if tensor.ndim > 1:
        items = np.array(items, object).reshape(tensor.shape).tolist()
    return items


def write(
    outputs: Outputs,
    budget: Budget,
    max_bytes: float = inf,
    *,
    is_nested: bool = False,
    int64_as_strings: bool = False,
) -> Chunks:
    writer = Writer(budget, max_bytes, int64_as_strings)
    writer.text(b"{")
    for position, (name, value) in enumerate(outputs.items()):
        writer.text((b"," if position else b"") + orjson.dumps(name) + b":")
        (writer.nested if is_nested else writer.flat)(value)
    writer.text(b"}")
    return writer.chunks
