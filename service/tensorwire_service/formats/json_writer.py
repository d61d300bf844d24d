"""Writes JSON."""

from collections.abc import Callable
from math import inf
from typing import Any

import orjson

from tensorwire._core.dtypes import (
    NAMES,
    Tensor,
    is_text,
)
from tensorwire._core.errors import (
    error,
)
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.json import plain_numbers
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ..resources.budget import Budget
from .contents import Outputs

# Encoding holds the GIL, so it goes a little at a time.
_NUMBERS_AT_ONCE = 8192


class Writer:
    """Builds JSON text in chunks, within a size limit."""

    def __init__(self, budget: Budget, max_bytes: float, int64_as_strings: bool = False) -> None:
        self.chunks: Chunks = []
        self._budget = budget
        self._max_bytes = max_bytes
        self._int64_as_strings = int64_as_strings
        self._size = 0

    def _foresee(self, nbytes: int) -> None:
        if self._size + nbytes > self._max_bytes:
            raise error(
                "limit_exceeded",
                f"as JSON the reply exceeds max_json_bytes, {self._max_bytes:,}; "
                "accept a binary format, such as application/x-npz or, for text, Arrow",
            )

    def text(self, text: bytes) -> None:
        self._foresee(len(text))
        self._budget.reserve(len(text), "the JSON reply")
        self._size += len(text)
        self.chunks.append(text)

    def entries(self, tensor: Tensor) -> None:
        if is_text(tensor.dtype):
            text = Text.of(tensor)
            self._foresee(3 * text.size)  # Two quotes and a comma.
            self._foresee(nbytes := 3 * text.size + text.decoded_bytes())
            self._budget.ensure_room(2 * nbytes, "the JSON reply")  # As strings, and encoded.
            self._listed(text.codes, text.dictionary.strings)
        elif self._int64_as_strings and tensor.dtype.kind in "iu" and tensor.itemsize == 8:
            self._listed(tensor, lambda run: list(map(str, run.tolist())))
        else:
            self._listed(tensor, plain_numbers)

    def _listed(self, tensor: Tensor, items_of: Callable[[Tensor], list[Any]]) -> None:
        self._foresee(2 * tensor.size)
        flat = tensor.reshape(-1)
        for start in range(0, len(flat), _NUMBERS_AT_ONCE):
            text = orjson.dumps(items_of(flat[start : start + _NUMBERS_AT_ONCE]))[1:-1]
            self.text(b"," + text if start else text)

    def value(self, value: Value) -> None:
        if isinstance(value, Ragged):
            self.text(b'{"values":')
            self.value(value.values)
            self.text(b',"offsets":[')
            self._listed(value.offsets, plain_numbers)
        else:
            fields = orjson.dumps({"dtype": NAMES[value.dtype], "shape": value.shape})
            self.text(fields[:-1] + b',"data":[')
            self.entries(value)
        self.text(b"]}")


def write(
    outputs: Outputs, budget: Budget, max_bytes: float = inf, int64_as_strings: bool = False
) -> Chunks:
    writer = Writer(budget, max_bytes, int64_as_strings)
    writer.text(b"{")
    for position, (name, value) in enumerate(outputs.items()):
        writer.text((b"," if position else b"") + orjson.dumps(name) + b":")
        writer.value(value)
    writer.text(b"}")
    return writer.chunks
