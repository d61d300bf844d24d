"""Arrow's strings as `Text`, and back: plain, large or views, and dictionaries of them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .dtypes import INT64, Tensor
from .text import CODE, Dictionary, Text

# A reader calls this with the bytes and the purpose of each allocation, before it allocates.
Reserve: TypeAlias = Callable[[int, str], None]
# An encoder turns text of rank 1 into an Arrow array, as `text_array` does.
TextEncoder: TypeAlias = Callable[[Text, Reserve], Any]

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# A string view is four int32, of which the first is its length.
_VIEW_FIELDS = 4


class TextReader:
    """Reads one column's validated chunks, which have no nulls and may share a dictionary."""

    def __init__(self, reserve: Reserve) -> None:
        self._reserve = reserve
        # The array is kept alive, so that no other array can reuse its addresses.
        self._latest: tuple[Any, Text] | None = None

    def read(self, array: Any) -> Text:
        if not pa.types.is_dictionary(array.type):
            return self._plain(array)
        if self._latest is None or _place(self._latest[0]) != _place(array.dictionary):
            self._latest = array.dictionary, self._plain(array.dictionary)
        strings = self._latest[1]
        self._reserve(len(array) * 2 * CODE.itemsize, "decoding it")
        codes = np.zeros(len(array), CODE)
        if len(array) and len(strings):
            places = primitive_view(array.indices).astype(CODE, copy=False)
            strings.codes.take(places, out=codes, mode="clip")
        return Text(codes, strings.dictionary)

    def _plain(self, array: Any) -> Text:
        nbytes = len(array) * (CODE.itemsize + INT64.itemsize) + viewed_bytes(array)
        self._reserve(nbytes, "decoding it")
        return Text.listing(Dictionary.from_arrow(array.cast(pa.large_string())))


def _place(array: Any) -> tuple[object, ...]:
    return array.offset, len(array), *(buffer and buffer.address for buffer in array.buffers())


def primitive_view(array: Any) -> Tensor:
    """Views a primitive array's data. `to_numpy` would import pandas, and copy around nulls."""
    family = "f" if pa.types.is_floating(array.type) else str(array.type)[0]
    dtype = np.dtype(f"{family}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _view_lengths(array: Any) -> Tensor:
    start = array.offset * _VIEW_FIELDS * CODE.itemsize
    fields = np.frombuffer(array.buffers()[1], np.int32, _VIEW_FIELDS * len(array), start)
    return fields[::_VIEW_FIELDS]


def viewed_bytes(array: Any) -> int:
    """Give the total length of string views. They may overlap, so it can exceed their buffers."""
    if not (pa.types.is_string_view(array.type) and len(array)):
        return 0
    lengths = _view_lengths(array)
    return int(lengths.sum(dtype=INT64, where=lengths > 0))


def leaf_array(array: Any) -> Any:
    """What a column holds inside all its lists, or in its dictionary."""
    for part in ("storage", "values", "dictionary"):
        if (inner := getattr(array, part, None)) is not None:
            return leaf_array(inner)
    return array


def longest_string(array: Any) -> int:
    """Give the length of the longest string, or 0 for views, whose strings are not copied."""
    leaf = leaf_array(array)
    if leaf.type not in (pa.string(), pa.large_string()):
        return 0
    return Dictionary.from_arrow(leaf.cast(pa.large_string())).longest


def text_array(text: Text, reserve: Reserve) -> Any:
    """Encode text of rank 1, copying only the strings that its entries use."""
    reserve(len(text) * (CODE.itemsize + INT64.itemsize), "the Arrow reply")
    reserve(text.decoded_bytes(), "the text of the Arrow reply")
    return text.dictionary.take(text.codes).to_arrow()
