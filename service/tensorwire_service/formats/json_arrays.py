"""Reads a long JSON array into a tensor, with only a run of it as Python objects at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorwire._core.dtypes import INT64, MAX_RANK, STRING, DType, Tensor, is_text
from tensorwire._core.numbers import (
    Nesting,
    are_strings,
    flat_tensor,
    mixed_booleans,
    untyped_number,
)
from tensorwire._core.text import Dictionary, Text

from ..resources.budget import Budget
from .json_text import LongArray


def long_tensor(
    array: LongArray, dtype: DType | None, budget: Budget
) -> tuple[Tensor, Tensor | None]:
    """A tensor or, if the rows differ in length, their values and offsets."""
    is_untyped = dtype is None and _holds_only_strings(array)
    dtype = STRING if is_untyped else dtype
    builder = _Builder(dtype, dtype is None and array.may_hold_floats(), budget)
    builder.add_array(array, 0)
    values, offsets = builder.finish()
    return Text.of(values).untyped().tensor if is_untyped else values, offsets


def _holds_only_strings(array: LongArray) -> bool:
    """The first non-numeric string decides, since numbers may not be mixed with text."""
    has_strings = False
    for leaves in _leaves(array):
        if not are_strings(kinds := set(map(type, leaves))):
            return False
        if any(each is not None and untyped_number(each) is None for each in leaves):
            return True
        has_strings |= str in kinds
    return has_strings


def _leaves(array: LongArray, depth: int = 0) -> Iterator[Sequence[Any]]:
    for run in array.runs() if depth < MAX_RANK else ():
        if isinstance(run[0], LongArray):
            yield from _leaves(run[0], depth + 1)
        else:
            yield Nesting().leaves(run, depth + 1)


class _Builder:
    def __init__(self, dtype: DType | None, has_floats: bool, budget: Budget) -> None:
        self._stated = self._dtype = dtype
        self._has_floats = has_floats
        self._budget = budget
        self._nesting = Nesting()
        # These grow in place, where joining pieces would take their memory twice.
        self._values, self._lengths = bytearray(), bytearray(INT64.itemsize)
        self._texts = [Text.listing(Dictionary.of([]))]
        self._count = 0

    def add_array(self, array: LongArray, depth: int) -> None:
        self._nesting.note_lists({length := len(array)}, depth)
        if depth == 1:
            self._append(self._lengths, np.array([length], INT64))
        for run in array.runs():
            if isinstance(run[0], LongArray):
                self.add_array(run[0], depth + 1)
            else:
                self._add_items(run, depth + 1)

    def _add_items(self, items: list[Any], depth: int) -> None:
        leaves = self._nesting.leaves(items, depth)
        if depth == 1 and isinstance(items[0], list):
            self._append(self._lengths, np.fromiter(map(len, items), INT64, len(items)))
        if not leaves:
            return
        if self._has_floats:  # The extra 0.0 makes a run of integers read as floats.
            numbers = flat_tensor([*leaves, 0.0], None, self._count)[:-1]
        else:
            numbers = flat_tensor(leaves, self._stated, self._count)
        if self._dtype is not None and numbers.dtype != self._dtype:
            raise mixed_booleans()
        self._dtype, self._count = numbers.dtype, self._count + len(numbers)
        if isinstance(numbers, Text):
            self._budget.check_dictionary(numbers.dictionary)
            self._budget.reserve(2 * numbers.nbytes, "decoding it")  # Joining copies it again.
            self._texts.append(numbers)
        else:
            self._append(self._values, numbers)

    def _append(self, buffer: bytearray, numbers: Tensor) -> None:
        self._budget.reserve(numbers.nbytes, "decoding it")
        buffer += numbers.view(np.uint8).data

    def finish(self) -> tuple[Tensor, Tensor | None]:
        if self._dtype is not None and is_text(self._dtype):
            values = Text.joined(self._texts).tensor
            self._budget.held -= sum(each.nbytes for each in self._texts[1:])
        else:
            values = np.frombuffer(self._values, INT64 if self._dtype is None else self._dtype)
        if not self._nesting.is_ragged:
            self._budget.held -= len(self._lengths) - INT64.itemsize
            return values.reshape(self._nesting.shape), None
        offsets = np.frombuffer(self._lengths, INT64)
        np.add.accumulate(offsets, out=offsets)
        return values.reshape(offsets[-1], *self._nesting.shape[2:]), offsets
