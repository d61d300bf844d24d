"""Arrow's strings as `Text`, and back: plain, large or views, and dictionaries of them."""

from binascii import hexlify
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .dtypes import INT64, DType, Tensor
from .text import CODE, Dictionary, Text

# A reader calls this with the bytes and the purpose of each allocation, before it allocates.
Reserve: TypeAlias = Callable[[int, str], None]
# An encoder turns text of rank 1 and its nulls into an Arrow array, as `text_array` does.
TextEncoder: TypeAlias = Callable[[Text, Tensor | None, Reserve], Any]

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# A string view is four int32, of which the first is its length.
_VIEW_FIELDS = 4
_UUID_LETTERS = 36


class TextReader:
    """Reads one column's validated chunks, which may share a dictionary. Nulls are left out."""

    def __init__(self, reserve: Reserve) -> None:
        self._reserve = reserve
        # The array is kept alive, so that no other array can reuse its addresses.
        self._latest: tuple[Any, Text] | None = None

    def read(self, array: Any) -> Text:
        if not pa.types.is_dictionary(array.type):
            return self._plain(array, keeps_nulls=False)
        if self._latest is None or _place(self._latest[0]) != _place(array.dictionary):
            self._latest = array.dictionary, self._plain(array.dictionary, keeps_nulls=True)
        strings = self._latest[1]
        self._reserve(len(array) * 2 * CODE.itemsize, "decoding it")
        codes = np.zeros(len(array), CODE)
        if len(array) and len(strings):
            places = primitive_view(array.indices).astype(CODE, copy=False)
            strings.codes.take(places, out=codes, mode="clip")
        nulls = null_mask(array)
        return Text(codes if nulls is None else codes[~nulls], strings.dictionary)

    def _plain(self, array: Any, keeps_nulls: bool) -> Text:
        nbytes = len(array) * (CODE.itemsize + INT64.itemsize) + viewed_bytes(array)
        self._reserve(nbytes, "decoding it")
        strings = array.cast(pa.large_string())
        if strings.null_count:  # The bytes under a null may be anything.
            self._reserve(strings.nbytes, "decoding it")
            strings = strings.fill_null("") if keeps_nulls else strings.drop_null()
        return Text.listing(Dictionary.from_arrow(strings))


def uuid_text(array: Any, reserve: Reserve) -> Text:
    """Write 16 bytes each in the canonical form."""
    reserve(len(array) * 4 * _UUID_LETTERS, "decoding it")
    raw = array.buffers()[1][16 * array.offset :][: 16 * len(array)] if len(array) else b""
    digits = np.frombuffer(hexlify(raw), np.uint8).reshape(-1, 32)
    letters = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).reshape(-1)
    return Text.listing(Dictionary(np.arange(len(array) + 1) * _UUID_LETTERS, letters))


def null_mask(array: Any) -> Tensor | None:
    # A null may also stand in a dictionary, where null_count does not see it.
    is_encoded = pa.types.is_dictionary(array.type)
    if not (array.null_count or (is_encoded and array.dictionary.null_count)):
        return None
    return primitive_view(array.is_null().cast(pa.uint8())).view(np.bool_)


def validity(nulls: Tensor | None) -> Any:
    """Give Arrow's bitmap for a mask."""
    if nulls is None:
        return None
    bits = np.packbits(nulls, axis=None, bitorder="little")
    return pa.py_buffer(np.invert(bits, out=bits))


def _place(array: Any) -> tuple[object, ...]:
    return array.offset, len(array), *(buffer and buffer.address for buffer in array.buffers())


def primitive_view(array: Any, dtype: DType | None = None) -> Tensor:
    """Views a primitive array's data. `to_numpy` would import pandas, and copy around nulls."""
    family = "f" if pa.types.is_floating(array.type) else "iu"[str(array.type)[0] == "u"]
    dtype = dtype or np.dtype(f"{family}{array.type.byte_width}")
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


def text_array(text: Text, nulls: Tensor | None, reserve: Reserve) -> Any:
    """Encode text of rank 1, copying only the strings that its entries use."""
    reserve(len(text) * (CODE.itemsize + INT64.itemsize), "the Arrow reply")
    reserve(text.decoded_bytes(nulls), "the text of the Arrow reply")
    codes = pa.py_buffer(np.ascontiguousarray(text.codes, CODE))
    places = pa.Array.from_buffers(pa.int32(), len(text), [validity(nulls), codes])
    return text.dictionary.to_arrow().take(places)
