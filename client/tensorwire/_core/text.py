"""Dictionary-encoded text: integer codes into a dictionary of UTF-8 strings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np

from .dtypes import INT64, STRING, Shape, Tensor
from .errors import invalid_input, shown, unusable

CODE = np.dtype(np.int32)
# A pass over codes or offsets takes this many at a time, so its temporaries stay in the cache.
_ENTRIES_AT_ONCE = 1 << 16
# Arrow decodes strings five times as fast, which from this many on is worth loading it.
_MANY_STRINGS = 1 << 15


@dataclass(frozen=True, eq=False)
class Dictionary:
    """The string with code i is `data[offsets[i]:offsets[i + 1]]`, which is valid UTF-8.

    Both arrays are contiguous, of int64 and uint8. A value need not use every string.
    """

    offsets: Tensor
    data: Tensor
    # This is true if every string is known to be unique, as in a stored column.
    is_distinct: bool = False

    @classmethod
    def of(cls, strings: Sequence[str], first: int = 0) -> "Dictionary":
        """`first` is the place of the first string in a longer list, for messages."""
        try:
            return cls.of_bytes(list(map(str.encode, strings)))
        except UnicodeEncodeError as cause:
            raise unusable(
                f"entry {first + strings.index(cause.object)}, {shown(cause.object)}, has "
                "a lone surrogate, which UTF-8 cannot hold"
            ) from None

    @classmethod
    def of_bytes(cls, encoded: Sequence[bytes | memoryview]) -> "Dictionary":
        lengths = np.fromiter(map(len, encoded), INT64, len(encoded))
        offsets = np.cumulative_sum(lengths, include_initial=True)
        return cls(offsets, np.frombuffer(b"".join(encoded), np.uint8), len(encoded) < 2)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, code: int) -> str:
        return str(self.data[self.offsets[code] : self.offsets[code + 1]].data, "utf-8")

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + int(self.offsets[-1] - self.offsets[0])

    def lengths(self, codes: Tensor) -> Tensor:
        """In bytes."""
        lengths: Tensor = self.offsets[1:][codes] - self.offsets[codes]
        return lengths

    @property
    def longest(self) -> int:
        """In bytes."""
        starts = range(0, len(self), _ENTRIES_AT_ONCE)
        runs = (self.offsets[start : start + _ENTRIES_AT_ONCE + 1] for start in starts)
        return max((int(np.diff(run).max()) for run in runs), default=0)

    def views(self, codes: Tensor) -> Iterator[memoryview]:
        """View the bytes of each string, for codes of rank 1."""
        bounds = map(slice, self.offsets[codes].tolist(), self.offsets[1:][codes].tolist())
        return map(self.data.data.__getitem__, bounds)

    def strings(self, codes: Tensor) -> list[str]:
        if len(codes) >= _MANY_STRINGS:
            return list(self.take(codes).to_arrow().to_pylist())
        return [str(view, "utf-8") for view in self.views(codes)]

    def to_arrow(self) -> Any:
        """Give a pyarrow LargeStringArray that shares this memory."""
        import pyarrow as pa  # It is slow to load.

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    @classmethod
    def from_arrow(cls, array: Any) -> "Dictionary":
        """View a LargeStringArray. The bytes of a null are undefined."""
        if not len(array):
            return cls.of([])
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, INT64, len(array) + 1, array.offset * INT64.itemsize)
        aligned = np.require(bounds, requirements="A")
        return cls(aligned, np.frombuffer(data or b"", np.uint8))

    def take(self, codes: Tensor) -> "Dictionary":
        """Copy the strings with these codes, which have rank 1."""
        import pyarrow as pa

        buffer = pa.py_buffer(np.ascontiguousarray(codes, CODE))
        indices = pa.Array.from_buffers(pa.int32(), len(codes), [None, buffer])
        return Dictionary.from_arrow(self.to_arrow().take(indices))

    @classmethod
    def joined(cls, parts: Sequence["Dictionary"]) -> "Dictionary":
        """Concatenate the dictionaries, without removing repeats."""
        if len(parts) == 1:
            return parts[0]
        offsets = np.zeros(sum(map(len, parts)) + 1, INT64)
        for part, (start, stop) in zip(parts, pairwise(first_codes(parts)), strict=True):
            shift = offsets[start] - part.offsets[0]
            np.add(part.offsets[1:], shift, out=offsets[start + 1 : stop + 1])
        data = np.concatenate([part.data[part.offsets[0] : part.offsets[-1]] for part in parts])
        return cls(offsets, data)


def first_codes(parts: Sequence[Dictionary]) -> list[int]:
    """Give each dictionary's first code after concatenation, and then the total length."""
    starts: list[int] = np.cumsum([0, *map(len, parts)]).tolist()
    if starts[-1] > np.iinfo(CODE).max:
        raise invalid_input(f"a value has at most {np.iinfo(CODE).max:,} different strings")
    return starts


class Text:
    """A tensor of the dtype `string`. Ragged text is a `Ragged` whose `values` are one of these.

    It has a tensor's shape and views. `np.asarray` decodes it to NumPy's StringDType.

    Untyped strings are those that came with no dtype, in JSON or a Python list. They are text too,
    except that "7" and "NaN" become numbers where they meet numbers.
    """

    __slots__ = ("codes", "dictionary", "is_untyped")
    dtype = STRING

    def __init__(self, codes: Tensor, dictionary: Dictionary, is_untyped: bool = False) -> None:
        self.codes, self.dictionary, self.is_untyped = codes, dictionary, is_untyped

    @classmethod
    def listing(cls, dictionary: Dictionary) -> "Text":
        """Give text that has each string of the dictionary once, in order."""
        return cls(np.arange(first_codes([dictionary])[-1], dtype=CODE), dictionary)

    @classmethod
    def scalar(cls, string: str) -> "Text":
        if not string.isascii():
            return cls(np.zeros((), CODE), Dictionary.of([string]))
        # This path has fewer calls, since each comparison makes its constant anew.
        data = np.frombuffer(string.encode(), np.uint8)
        return cls(np.zeros((), CODE), Dictionary(np.array([0, len(data)], INT64), data, True))

    @classmethod
    def of(cls, tensor: "Tensor | Text") -> "Text":
        """Encode NumPy's strings, or pass `Text` through."""
        if isinstance(tensor, Text):
            return tensor
        return cls.listing(Dictionary.of(tensor.ravel().tolist())).reshape(tensor.shape)

    @classmethod
    def joined(cls, pieces: Sequence["Text"]) -> "Text":
        """Concatenate on axis 0. Each dictionary is copied whole, and a shared one only once."""
        parts = list(dict.fromkeys(piece.dictionary for piece in pieces))
        shifts = dict(zip(parts, first_codes(parts), strict=False))
        codes, row = np.concatenate([piece.codes for piece in pieces]), 0
        for piece in pieces:
            codes[row : row + len(piece)] += shifts[piece.dictionary]
            row += len(piece)
        return cls(codes, Dictionary.joined(parts), all(piece.is_untyped for piece in pieces))

    @property
    def tensor(self) -> Tensor:
        """Give this same object, typed for code that takes any tensor."""
        return cast(Tensor, self)

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def ndim(self) -> int:
        return self.codes.ndim

    @property
    def size(self) -> int:
        return self.codes.size

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.dictionary.nbytes

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> "Text":
        return Text(np.asarray(self.codes[index]), self.dictionary, self.is_untyped)

    def reshape(self, *shape: Any) -> "Text":
        return Text(self.codes.reshape(*shape), self.dictionary, self.is_untyped)

    def transpose(self, *axes: Any) -> "Text":
        return Text(self.codes.transpose(*axes), self.dictionary, self.is_untyped)

    def copy(self) -> "Text":
        return Text(self.codes.copy(), self.dictionary, self.is_untyped)

    def untyped(self) -> "Text":
        return Text(self.codes, self.dictionary, is_untyped=True)

    def decoded_bytes(self, nulls: Tensor | None = None) -> int:
        """Give the size of the entries if each that is not null had its own copy of its string."""
        return sum(int(self.dictionary.lengths(run).sum()) for run in self.code_runs(nulls))

    def code_runs(self, nulls: Tensor | None = None) -> Iterator[Tensor]:
        """Give the codes of the entries that are not null, in short runs."""
        codes, flat_nulls = self.codes.reshape(-1), None if nulls is None else nulls.reshape(-1)
        for start in range(0, len(codes), _ENTRIES_AT_ONCE):
            run = slice(start, start + _ENTRIES_AT_ONCE)
            yield codes[run] if flat_nulls is None else codes[run][~flat_nulls[run]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Tensor:
        codes, dictionary = self.codes.ravel(), self.dictionary
        if 2 * len(dictionary) < len(codes):  # Strings repeat, so each is decoded once.
            strings = np.array(dictionary.strings(np.arange(len(dictionary))), STRING)[codes]
        else:
            strings = np.array(dictionary.strings(codes), STRING)
        return strings.reshape(self.shape)

    def __repr__(self) -> str:
        return f"Text(shape={self.shape}, dictionary={len(self.dictionary)})"
