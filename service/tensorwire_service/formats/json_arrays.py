"""Reads a long JSON array into a tensor, with only a run of it as Python objects at a time."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, MAX_RANK, STRING, DType, Tensor, is_float, is_text
from tensorwire._core.lists import Nesting, first_present, flat_rows, split_nulls
from tensorwire._core.numbers import are_strings, mixed_booleans, untyped_number
from tensorwire._core.rows import Rows, all_null, is_null_type, joined, no_rows
from tensorwire._core.text import Text

from ..resources.budget import Budget
from .json_text import LongArray


def runs_of(array: list[Any] | LongArray) -> Iterable[list[Any]]:
    return array.runs() if isinstance(array, LongArray) else [array] if array else []


def first_item(array: list[Any] | LongArray) -> Any:
    """Give the first item that is not null, if there is one."""
    return first_present(item for run in runs_of(array) for item in run)


def long_rows(array: LongArray, dtype: DType | None, budget: Budget) -> Rows:
    is_untyped = dtype is None and _holds_only_strings(array)
    dtype = STRING if is_untyped else dtype
    builder = _Builder(dtype, dtype is None and array.may_hold_floats(), budget)
    builder.has_lists = isinstance(first_item(array), list | LongArray)
    builder.add_array(array, 0)
    rows = builder.finish()
    return rows._replace(values=Text.of(rows.values).untyped().tensor) if is_untyped else rows


def _holds_only_strings(array: LongArray) -> bool:
    """The first non-numeric string decides, since numbers may not be mixed with text."""
    has_strings = False
    for leaves in _leaves(array):
        present, _ = split_nulls(leaves)
        if not are_strings(set(map(type, present))):
            return False
        if any(untyped_number(each) is None for each in present):
            return True
        has_strings |= bool(present)
    return has_strings


def _leaves(array: LongArray, depth: int = 0) -> Iterator[Sequence[Any]]:
    for run in array.runs() if depth < MAX_RANK else ():
        if isinstance(run[0], LongArray):
            yield from _leaves(run[0], depth + 1)
        else:
            yield Nesting().leaves(split_nulls(run)[0], depth + 1)


class _Builder:
    def __init__(self, dtype: DType | None, has_floats: bool, budget: Budget) -> None:
        self._stated = self._dtype = dtype
        self._has_floats = has_floats
        self._budget = budget
        self._nesting = Nesting()
        # These grow in place, where joining pieces would take their memory twice.
        self._values, self._lengths = bytearray(), bytearray(INT64.itemsize)
        self._texts: list[Rows] = []
        self._count = 0
        # These are the positions of the null entries, and of the null rows among lists.
        self._nulls, self._null_rows = bytearray(), bytearray()
        self.has_lists = False

    def add_array(self, array: LongArray, depth: int) -> None:
        self._nesting.note_lists({length := len(array)}, depth)
        if depth == 1:
            self._append(self._lengths, np.array([length], INT64))
        for run in array.runs():
            if isinstance(run[0], LongArray):
                self.add_array(run[0], depth + 1)
            else:
                self._add_items(run, depth + 1)

    def _add_items(self, items: Sequence[Any], depth: int) -> None:
        if depth == 1 and self.has_lists:
            items = self._add_lengths(items)
        if not (leaves := self._nesting.leaves(items, depth)):
            return
        if self._has_floats:  # The extra 0.0 makes a run of integers read as floats.
            rows = flat_rows([*leaves, 0.0], None, self._count).take(slice(len(leaves)))
        else:
            rows = flat_rows(leaves, self._stated, self._count)
        numbers, first, self._count = rows.values, self._count, self._count + len(leaves)
        if isinstance(numbers, Text):
            self._budget.check_dictionary(numbers.dictionary)
            self._budget.reserve(2 * numbers.nbytes, "decoding it")  # Joining copies it again.
            self._texts.append(rows)
            return
        if rows.nulls is not None:
            self._append(self._nulls, first + np.flatnonzero(rows.nulls))
        if not is_null_type(numbers.dtype):
            if self._dtype is not None and numbers.dtype != self._dtype:
                raise mixed_booleans()
            self._dtype = numbers.dtype
            self._pad(first)
            self._append(self._values, numbers)

    def _add_lengths(self, items: Sequence[Any]) -> Sequence[Any]:
        """Give the rows that are not null."""
        present, nulls = (
            ([], np.ones(len(items), BOOL)) if first_present(items) is None else split_nulls(items)
        )
        if nulls is not None:
            first = len(self._lengths) // INT64.itemsize - 1
            self._append(self._null_rows, first + np.flatnonzero(nulls))
        lengths = (len(each) if isinstance(each, list) else 0 for each in items)
        self._append(self._lengths, np.fromiter(lengths, INT64, len(items)))
        return present

    def _pad(self, count: int) -> None:
        """A run of only nulls has no dtype, so its integers or booleans are added later."""
        assert self._dtype is not None
        if missing := count * self._dtype.itemsize - len(self._values):
            self._budget.reserve(missing, "decoding it")
            self._values += bytes(missing)

    def _append(self, buffer: bytearray, numbers: Tensor) -> None:
        self._budget.reserve(numbers.nbytes, "decoding it")
        buffer += numbers.view(np.uint8).data

    def _mask(self, positions: bytearray, size: int) -> Tensor | None:
        if not positions:
            return None
        self._budget.reserve(size, "decoding it")
        mask = np.zeros(size, BOOL)
        mask[np.frombuffer(positions, INT64)] = True
        return mask

    def _entries(self) -> Rows:
        if self._dtype is not None and is_text(self._dtype):
            self._budget.held -= sum(each.values.nbytes for each in self._texts)
            return joined(self._texts or [no_rows(STRING)])
        if self._dtype is None:
            self._budget.reserve(10 * self._count, "decoding it")
            return all_null(self._count) if self._count else no_rows(INT64)
        self._pad(self._count)
        values = np.frombuffer(self._values, self._dtype)
        return Rows(values, None, self._mask(self._nulls, self._count))

    def finish(self) -> Rows:
        flat, shape = self._entries(), self._nesting.shape
        if not (self._nesting.is_ragged or self._null_rows):
            self._budget.held -= len(self._lengths) - INT64.itemsize
            return flat.reshaped(shape)
        offsets = np.frombuffer(self._lengths, INT64)
        np.add.accumulate(offsets, out=offsets)
        values, _, nulls, _ = flat.reshaped((offsets[-1], *shape[2:]))
        rows = Rows(values, offsets, nulls, self._mask(self._null_rows, shape[0]))
        if self._nesting.is_ragged:
            return rows
        if is_float(values.dtype):
            self._budget.reserve(prod(shape) * (values.itemsize + 1), "decoding it")
        return rows.dense_if_uniform()
