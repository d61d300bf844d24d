"""A batch of sequences of different lengths."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .dtypes import BFLOAT16, INT64, MAX_RANK, STRING, DType, Tensor, is_float, is_text, native
from .errors import about, error, invalid_input
from .intake import ArrowColumn, accepted
from .numbers import flat_tensor, joined_exactly, nested_tensor
from .text import Text


class Ragged:
    """B sequences: sequence i is `values[offsets[i]:offsets[i + 1]]`.

    `values` has shape (total, *E); `offsets` rises from 0 to total in B + 1 entries. The shape
    is (B, None, *E), axis 1 being the ragged axis.
    """

    __slots__ = ("_offsets", "_values")

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        with about("values"):
            self._values = _dense(values)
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
        sequences: list[Any] = list(rows)
        wanted = None if dtype is None else _dtype_of(dtype)
        if all(type(row) in (list, tuple) for row in sequences):
            steps = [step for row in sequences for step in row]
            return cls.from_lengths(_dense(steps, wanted), [len(row) for row in sequences])
        tensors = []
        for number, row in enumerate(sequences):
            with about(f"row {number}"):
                tensors.append(_dense(row, wanted))
                if tensors[-1].ndim == 0:
                    raise invalid_input("it is one number, not a sequence")
        # An empty list says nothing about the dtype or the shape of the elements.
        telling = {
            number: tensor
            for number, (tensor, row) in enumerate(zip(tensors, sequences, strict=True))
            if len(tensor) or type(row) not in (list, tuple)
        }
        return cls.from_lengths(_joined(telling), [len(tensor) for tensor in tensors])

    @classmethod
    def from_arrow(cls, array: Any) -> Self:
        """Read a pyarrow array or chunked array of any list type."""
        value = arrow_value(array)
        if isinstance(value, Ragged):
            return cls._trusted(np.asarray(value.values), value.offsets)
        if value.ndim < 2:
            raise invalid_input(f"an Arrow array of {array.type} holds no sequences")
        return cls.from_lengths(merge_batch(value), np.full(len(value), value.shape[1]))

    def to_arrow(self) -> Any:
        """A pyarrow LargeListArray that shares this value's memory."""
        from .arrow_arrays import ragged_array  # pyarrow is slow to load.

        if self.dtype == BFLOAT16:
            raise error("not_acceptable", "Arrow has no bfloat16; convert the values first")
        return ragged_array(self._values, self._offsets)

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
        return same_rows and np.array_equal(self._values, other._values)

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


def arrow_value(array: Any) -> Tensor | Ragged:
    from .arrow_arrays import array_pieces  # pyarrow is slow to load.

    return join_rows([value_of(*piece) for piece in array_pieces(array)])


def join_rows(pieces: Sequence[Tensor | Ragged]) -> Tensor | Ragged:
    """Join consecutive runs of rows into one value."""
    if len(pieces) == 1:
        return pieces[0]
    tensors = [piece.values if isinstance(piece, Ragged) else piece for piece in pieces]
    # A piece with no rows may not know the shape of a row.
    filled = [tensor for tensor in tensors if len(tensor)] or tensors[:1]
    if is_text(filled[0].dtype):
        values = Text.joined(list(map(Text.of, filled))).tensor
    else:
        values = np.concatenate(filled)
    lengths = [piece.lengths for piece in pieces if isinstance(piece, Ragged)]
    return value_of(values, offsets_of(np.concatenate(lengths)) if lengths else None)


def offsets_of(lengths: Tensor) -> Tensor:
    offsets = np.zeros(len(lengths) + 1, INT64)
    np.add.accumulate(lengths, dtype=INT64, out=offsets[1:])
    return offsets


def merge_batch(x: Tensor) -> Tensor:
    """Reshape (B, T, *E) to (B * T, *E)."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def _dense(source: Any, dtype: DType | None = None) -> Tensor:
    given = accepted(source)
    if isinstance(given, ArrowColumn | np.ndarray):
        tensor = arrow_value(given.array) if isinstance(given, ArrowColumn) else given
        if isinstance(tensor, Ragged):
            raise invalid_input("its elements are lists of any length; use Ragged.from_arrow")
        tensor = np.asarray(tensor)  # Users get text as NumPy's strings.
        if dtype is None or dtype == tensor.dtype:
            return tensor
        return np.asarray(flat_tensor(tensor.ravel().tolist(), dtype)).reshape(tensor.shape)
    if holds_arrays(given):
        return _joined({row: _dense(item, dtype)[None] for row, item in enumerate(given)})
    tensor, lengths = nested_tensor(given, dtype)
    if lengths is not None:
        raise invalid_input("the elements differ in length; only axis 1 may be ragged")
    return np.asarray(tensor)


def holds_arrays(items: Any) -> bool:
    """Whether the first leaf of nested lists is an array or a NumPy scalar, which has a dtype."""
    for _ in range(MAX_RANK):
        items = next((item for item in items if type(item) not in (list, tuple) or item), None)
        if type(items) not in (list, tuple):
            break
    is_array = hasattr(items, "__array__") or hasattr(items, "__dlpack__")
    return is_array and not isinstance(items, str)  # NumPy's strings have __array__ too.


def _joined(rows: dict[int, Tensor]) -> Tensor:
    # np.array([]) is float64 only by default, so empty rows count only when all are empty.
    rows = {number: row for number, row in rows.items() if len(row)} or rows
    first = next(iter(rows.values()))
    for number, row in rows.items():
        if row.shape[1:] != first.shape[1:]:
            raise invalid_input(
                f"row {number} has elements of shape {row.shape[1:]} where others have "
                f"{first.shape[1:]}; only axis 1 may be ragged"
            )
    return joined_exactly(list(rows.values()))


def _counts(source: ArrayLike, name: str) -> Tensor:
    with about(name):
        counts = _dense(source)
        if counts.ndim != 1 or counts.dtype.kind in "bT":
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
