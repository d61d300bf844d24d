"""Picks rows of a value, and splits a value with nulls into the parts that are stored.

A field has up to two masks, each a column of its own with the same rows. The first marks the rows
that are null. The second is ragged, and marks the null entries of lists and vectors. It has an
empty row wherever no entry is null, so its size follows the nulls.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor, is_text, is_time
from tensorwire._core.nulls import (
    Datum,
    Nullable,
    as_nullable,
    has_own_null,
    with_nulls,
)
from tensorwire._core.ragged import Ragged, offsets_of
from tensorwire._core.rows import Rows, all_null
from tensorwire._core.text import CODE, Dictionary
from tensorwire._core.values import Value, datum_of, entries

from ...formats.slicing import slices_within
from ...resources.context import ExecContext
from ...resources.tuning import TUNING

# A piece takes this share of a request's memory at most, since a few copies of it are made.
_PIECE_SHARE = 1 / 32
# A row costs this much besides its entries, for its position and its offset.
_BYTES_A_ROW = 16
# Encoding an entry of text takes this many bytes, besides its string.
_BYTES_A_STRING = 32


class Parts(NamedTuple):
    value: Value
    null_rows: Value | None = None
    null_entries: Value | None = None

    @classmethod
    def of(cls, datum: Datum) -> "Parts":
        """Leave out each mask that marks nothing."""
        if not isinstance(datum, Nullable):
            return cls(datum)
        value, nulls = datum.value, None if is_time(datum.dtype) else datum.nulls
        rows = datum.null_rows if value.ndim > 1 else nulls
        rows = rows if rows is not None and rows.any() else None
        if nulls is None or value.ndim < 2 or not nulls.size:
            return cls(value, rows)
        has_null = np.asarray(nulls.reshape(len(nulls), -1).any(axis=1))
        if isinstance(value, Ragged):
            has_null = np.diff(offsets_of(has_null)[value.offsets]) > 0
        if rows is not None:
            has_null &= ~rows
        if not has_null.any():
            return cls(value, rows)
        lengths = value.lengths if isinstance(value, Ragged) else 1
        marks, counts = nulls[has_null.repeat(lengths)], has_null * lengths * nulls[0].size
        return cls(value, rows, Ragged._trusted(marks.reshape(-1), offsets_of(counts)))

    def map(self, pick: Callable[[Value], Value]) -> "Parts":
        return Parts(pick(self.value), *(None if each is None else pick(each) for each in self[1:]))

    @property
    def has_nulls(self) -> bool:
        return any(mask is not None and entries(mask).any() for mask in self[1:])

    @property
    def datum(self) -> Datum:
        value, marks, nulls = self.value, self.null_entries, None
        rows = None if self.null_rows is None else entries(self.null_rows)
        if value.ndim < 2:
            return with_nulls(value, rows)
        if isinstance(marks, Ragged) and len(marks.values):
            nulls, marked = np.zeros(entries(value).shape, BOOL), np.flatnonzero(marks.lengths)
            if isinstance(value, Ragged):
                marked = _entries_in(value, marked)[0]
            nulls[marked] = marks.values.reshape(-1, *nulls.shape[1:])
        if rows is None or not rows.any():
            return value if nulls is None else Nullable(value, nulls)
        if not isinstance(value, Ragged) and (nulls is not None or not has_own_null(value.dtype)):
            nulls = np.zeros(value.shape, BOOL) if nulls is None else nulls
            nulls[rows] = True
        return Nullable(value, nulls, rows)


def blank_mask(rows: int, is_ragged: bool) -> Value:
    if is_ragged:
        return Ragged._trusted(np.zeros(0, BOOL), np.zeros(rows + 1, INT64))
    return np.zeros(rows, BOOL)


def has_values(datum: Datum) -> bool:
    """Tell whether any entry is not null."""
    given = as_nullable(datum)
    masks = (mask for mask in (given.nulls, given.null_rows) if mask is not None)
    return bool(entries(given.value).size) and not any(mask.all() for mask in masks)


def is_all_missing(datum: Datum) -> bool:
    """Tell whether each row is one null, NaN or NaT. pandas has those for any missing value."""
    if datum.ndim != 1:
        return False
    is_nan = has_own_null(datum.dtype) and np.isnan(entries(datum)).all()
    return bool(is_nan) or not has_values(datum)


def null_runs(ctx: ExecContext, count: int, model: Rows) -> Iterator[Datum]:
    """Yield so many null rows of the type of `model`."""
    step = piece_bytes(ctx) // (_BYTES_A_ROW * max(prod(model.values.shape[1:]), 1)) + 1
    for start in range(0, count, step):
        yield datum_of(all_null(min(step, count - start), model))


def take_rows(value: Value, rows: Tensor) -> Value:
    if not isinstance(value, Ragged):
        return value[rows]
    places, lengths = _entries_in(value, rows)
    return Ragged._trusted(value.values[places], offsets_of(lengths))


def slice_rows(value: Value, start: int, stop: int) -> Value:
    if not isinstance(value, Ragged):
        return value[start:stop]
    bounds = value.offsets[start : stop + 1]
    offsets = bounds - bounds[0] if start else bounds
    return Ragged._trusted(value.values[bounds[0] : bounds[-1]], offsets)


def _entries_in(value: Ragged, rows: Tensor) -> tuple[Tensor, Tensor]:
    starts = value.offsets[rows]
    lengths = value.offsets[rows + 1] - starts
    return expand_ranges(starts, lengths), lengths


def expand_ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """Return the positions in each of these ranges, one range after another."""
    bounds = offsets_of(lengths)
    positions: Tensor = np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])
    return positions


def bytes_to_take(value: Value, rows: Tensor) -> Tensor:
    """Return the memory that `take_rows` needs for each of these rows. Text counts as its codes."""
    tensor = entries(value)
    nbytes = prod(tensor.shape[1:]) * (CODE if is_text(tensor.dtype) else tensor.dtype).itemsize
    if not isinstance(value, Ragged):
        return np.full(len(rows), _BYTES_A_ROW + nbytes)
    lengths = value.offsets[rows + 1] - value.offsets[rows]
    sizes: Tensor = _BYTES_A_ROW + (nbytes + _BYTES_A_ROW) * lengths
    return sizes


def byte_offsets(value: Value, dictionary: Dictionary | None) -> Tensor:
    """Return the bytes before each row and after the last. A code counts with its string."""
    tensor, width = entries(value), prod(entries(value).shape[1:])
    bounds = width * (value.offsets if isinstance(value, Ragged) else np.arange(len(value) + 1))
    if dictionary is None:
        return tensor.itemsize * bounds
    return offsets_of(dictionary.lengths(tensor.reshape(-1)) + _BYTES_A_STRING)[bounds]


def piece_bytes(ctx: ExecContext) -> int:
    """Return the size of the pieces in which a request writes or reads many rows."""
    return max(int(min(TUNING.piece_bytes, ctx.budget.room * _PIECE_SHARE)), 1)


def runs_within(count: int, sizes: Callable[[slice], Tensor], most: int) -> Iterator[slice]:
    """Cut so many rows into at least one run, each of about `most` by the sizes of its rows."""
    if not count:
        yield slice(0, 0)
    for first in range(0, count, TUNING.piece_rows):
        measured = sizes(slice(first, min(first + TUNING.piece_rows, count)))
        for run in slices_within(offsets_of(measured), most):
            yield slice(first + run.start, first + run.stop)
