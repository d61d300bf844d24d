"""Writes JSON: each value as an object with flat data, or as plain nested lists."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from math import inf, prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np
import orjson

from tensorwire._core.dtypes import NAMES, Shape, Tensor, is_text
from tensorwire._core.errors import error
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.json import plain_numbers
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value, entries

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

    def entries(self, tensor: Tensor) -> None:
        """Writes them flat, with no brackets."""
        numbers, convert = self._prepare(tensor)
        self._rows(numbers.reshape(-1), convert)

    def flat(self, value: Value) -> None:
        if isinstance(value, Ragged):
            self.text(b'{"values":')
            self.flat(value.values)
            self.text(b',"offsets":[')
            self._check_size(2 * len(value.offsets))
            self._rows(value.offsets, plain_numbers)
        else:
            fields = orjson.dumps({"dtype": NAMES[value.dtype], "shape": value.shape})
            self.text(fields[:-1] + b',"data":[')
            self.entries(value)
        self.text(b"]}")

    def nested(self, value: Value) -> None:
        # A value with no entries at all may still be a billion empty lists.
        tensor = entries(value)
        lists = _count_lists(tensor.shape) + (len(value) if isinstance(value, Ragged) else 0)
        self._check_size(least := 2 * lists + tensor.size)
        self._budget.ensure_room(least, _PURPOSE)
        numbers, convert = self._prepare(tensor)
        if isinstance(value, Ragged):
            self._sequences(numbers, value.offsets, convert)
        elif numbers.ndim:
            self._list(numbers, convert)
        else:
            self._rows(numbers.reshape(1), convert)

    def _prepare(self, tensor: Tensor) -> tuple[Tensor, _Convert]:
        """Refuses entries that cannot fit. Gives their numbers or codes, and how to write those."""
        if is_text(tensor.dtype):
            text = Text.of(tensor)
            self._check_size(3 * text.size)  # Two quotes and a comma.
            self._check_size(nbytes := 3 * text.size + text.decoded_bytes())
            self._budget.ensure_room(2 * nbytes, _PURPOSE)  # As strings, and encoded.
            return text.codes, text.dictionary.strings
        self._check_size(2 * tensor.size)
        if self._int64_as_strings and tensor.dtype.kind in "iu" and tensor.itemsize == 8:
            return tensor, lambda run: list(map(str, run.tolist()))
        return tensor, plain_numbers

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
