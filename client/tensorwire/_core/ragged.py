"""A batch of sequences of different lengths."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .dtypes import BFLOAT16, INT64, MAX_RANK, STRING, DType, Tensor, is_float, is_text, native
from .errors import about, error, invalid_input
from .intake import arrow_rows, dense_rows, sequence_rows
from .intake import holds_arrays as holds_arrays
from .rows import offsets_of as offsets_of
from .text import Text


class Ragged:
    """B sequences: sequence i is `values[offsets[i]:offsets[i + 1]]`.

    `values` has shape (total, *E); `offsets` rises from 0 to total in B + 1 entries. The shape
    is (B, None, *E), axis 1 being the ragged axis. Nulls are masked, or None among text.
    """

    __slots__ = ("_offsets", "_values")

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        with about("values"):
            self._values = dense_rows(values).masked()
        if not 1 <= self._values.ndim < MAX_RANK:
            raise invalid_input(
                f"values need rank 1 to {MAX_RANK - 1}, not shape {self._values.shape}"
            )
        # The offsets are copied and frozen, since kernels rely on them staying as checked.
        self._offsets = checked_offsets(offsets, len(self._values))
        self._offsets.flags.writeable = False

    @classmethod
    def _trusted(cls, values: Tensor, offsets: Tensor) -> Self:
        ragged = cls.__new__(cls)
        offsets.flags.writeable = False
        ragged._values, ragged._offsets = values, offsets
        return ragged

    @classmethod
    def from_lengths(cls, values: ArrayLike, lengths: ArrayLike) -> Self:
        """Cut `values` into consecutive sequences of the given lengths."""
        counts = _counts(lengths, "lengths")
        if (counts < 0).any():
            row = int(np.argmax(counts < 0))
            raise invalid_input(f"lengths: row {row} has the negative length {counts[row]}")
        return cls(values, offsets_of(counts))

    @classmethod
    def from_rows(cls, rows: Iterable[ArrayLike], dtype: DTypeLike | None = None) -> Self:
        """Join sequences, each a list or an array. A `dtype` that loses a value is refused."""
        read = sequence_rows(list(rows), None if dtype is None else _dtype_of(dtype))
        assert read.offsets is not None
        return cls(read.masked(), read.offsets)

    @classmethod
    def from_arrow(cls, array: Any) -> Self:
        """Read a pyarrow array or chunked array of any list type."""
        rows = arrow_rows(array)
        if rows.offsets is None and rows.values.ndim < 2:
            raise invalid_input(f"an Arrow array of {array.type} holds no sequences")
        lists = rows.as_lists()
        assert lists.offsets is not None
        return cls._trusted(lists.masked(), lists.offsets)

    def to_arrow(self) -> Any:
        """A pyarrow LargeListArray that shares this value's memory."""
        from .arrow_writing import rows_array  # pyarrow is slow to load.

        if self.dtype == BFLOAT16:
            raise error("not_acceptable", "Arrow has no bfloat16; convert the values first")
        return rows_array(dense_rows(self._values)._replace(offsets=self._offsets))

    def to_rows(self) -> list[Tensor]:
        """The sequences, as views of `values`."""
        return list(self)

    def tolist(self) -> list[Any]:
        """The sequences, as nested Python lists."""
        return [row.tolist() for row in self]

    @property
    def values(self) -> Tensor:
        return self._values

    @property
    def offsets(self) -> Tensor:
        return self._offsets

    @property
    def lengths(self) -> Tensor:
        lengths: Tensor = self._offsets[1:] - self._offsets[:-1]
        return lengths

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (len(self), None, *self._values.shape[1:])

    @property
    def ndim(self) -> int:
        return self._values.ndim + 1

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self._offsets.nbytes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> Tensor:
        row = range(len(self))[row]
        return self._values[self._offsets[row] : self._offsets[row + 1]]

    def __iter__(self) -> Iterator[Tensor]:
        return (self._values[start:stop] for start, stop in pairwise(self._offsets.tolist()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            return NotImplemented
        same_rows = np.array_equal(self._offsets, other._offsets)
        mine, theirs = self._values, other._values
        if np.ma.is_masked(mine) or np.ma.is_masked(theirs) or is_text(self.dtype):
            return same_rows and bool(mine.tolist() == theirs.tolist())
        return same_rows and np.array_equal(mine, theirs, equal_nan=mine.dtype.kind in "mM")

    def __repr__(self) -> str:
        return f"Ragged(values={self._values!r}, offsets={self._offsets!r})"


def _dtype_of(given: DTypeLike) -> DType:
    is_string = given == "string" if isinstance(given, str) else False
    return STRING if is_string or np.dtype(given).kind in "UT" else native(np.dtype(given))


def checked_ragged(values: Tensor, offsets: ArrayLike) -> Ragged:
    """Do as `Ragged(values, offsets)` does, but keep `Text` encoded."""
    if not isinstance(values, Text):
        return Ragged(values, offsets)
    return Ragged._trusted(values, Ragged(values.codes, offsets).offsets)


def value_of(values: Tensor, offsets: Tensor | None) -> Tensor | Ragged:
    """Give a tensor, or a ragged value whose offsets are trusted without a check."""
    return values if offsets is None else Ragged._trusted(values, offsets)


def merge_batch(x: Tensor) -> Tensor:
    """Reshape (B, T, *E) to (B * T, *E)."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def _counts(source: ArrayLike, name: str) -> Tensor:
    with about(name):
        counts, _, nulls, _ = dense_rows(source)
        if nulls is not None:
            raise invalid_input(f"entry {nulls.argmax()} is null")
        if counts.ndim != 1 or counts.dtype.kind in "bTmM":
            raise invalid_input(f"expected integers of rank 1, not {counts.dtype} {counts.shape}")
        with np.errstate(invalid="ignore"):
            exact = counts.astype(INT64)
            if is_float(counts.dtype) and (exact != counts).any():
                raise invalid_input(f"{counts[np.argmax(exact != counts)]} is not a whole number")
        return exact


def checked_offsets(source: ArrayLike, total: int | None) -> Tensor:
    """Give a checked copy as int64. `total` is the number of values, if that is known yet."""
    offsets = _counts(source, "offsets")
    check_offsets(offsets, total)
    return offsets


def check_offsets(offsets: Tensor, total: int | None) -> None:
    if len(offsets) == 0 or offsets[0] != 0:
        found = offsets[0] if len(offsets) else "nothing"
        raise invalid_input(f"offsets must start at 0, not at {found}")
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        row = int(falls.argmax())
        raise invalid_input(f"offsets fall from {offsets[row]} to {offsets[row + 1]} at row {row}")
    if total is not None and offsets[-1] != total:
        raise invalid_input(f"offsets end at {offsets[-1]}, but there are {total} values")
