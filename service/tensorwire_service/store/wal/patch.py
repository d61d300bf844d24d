"""A patch is what one mutation does to one column. This has its form in memory and as bytes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged, offsets_of
from tensorwire._core.text import Dictionary
from tensorwire._core.values import Value, entries

from ..format.dictionary import EMPTY_DICTIONARY
from ..format.rows import take_rows
from ..format.schema import Field


class Patch(NamedTuple):
    """The column gets `rows` rows, and `values` at `positions`, which rise. No row lacks a value.

    The values of text are codes, which hold once `strings` are added to the column's dictionary.
    """

    rows: int
    positions: Tensor
    values: Value
    strings: Dictionary = EMPTY_DICTIONARY
    # In a move, `values` are the positions of the column's own rows that go to `positions`.
    is_move: bool = False

    @property
    def dictionary_growth(self) -> int:
        return self.strings.nbytes - EMPTY_DICTIONARY.nbytes


class PatchSizes(NamedTuple):
    """With the column's field, these counts tell where each array lies among a patch's bytes."""

    rows: int
    positions: int
    elements: int
    strings: int
    string_bytes: int


def encode_patch(patch: Patch) -> tuple[PatchSizes, list[memoryview]]:
    positions, values, strings = patch.positions, entries(patch.values), patch.strings
    lengths = patch.values.lengths if isinstance(patch.values, Ragged) else np.empty(0, INT64)
    text = strings.data[strings.offsets[0] : strings.offsets[-1]]
    arrays = positions, lengths, np.diff(strings.offsets), values, text
    sizes = PatchSizes(patch.rows, len(positions), len(values), len(strings), len(text))
    return sizes, [np.ascontiguousarray(each).reshape(-1).view(np.uint8).data for each in arrays]


def _split(field: Field, sizes: PatchSizes, data: memoryview) -> list[memoryview]:
    """Return the arrays that `encode_patch` gave."""
    counts = sizes.positions, sizes.positions if field.is_ragged else 0, sizes.strings
    spans = [INT64.itemsize * count for count in counts]
    spans += sizes.elements * field.element_bytes, sizes.string_bytes
    return [data[start:stop] for start, stop in pairwise(accumulate(spans, initial=0))]


def decode_move(sizes: PatchSizes, data: memoryview) -> Patch:
    positions, sources = np.frombuffer(data, INT64).reshape(2, sizes.positions)
    return Patch(sizes.rows, positions.copy(), sources, is_move=True)


def decode_merged(
    field: Field, patches: Sequence[tuple[PatchSizes, memoryview]]
) -> tuple[Patch, Tensor]:
    """Return one patch that does what these do in order, and every position that they touch."""
    arrays = zip(*(_split(field, *each) for each in patches), strict=True)
    parts = [b"".join(each) if len(each) > 1 else each[0] for each in arrays]
    # The positions are kept for long, so they must not view the rest.
    positions, lengths, string_lengths = (np.frombuffer(part, INT64).copy() for part in parts[:3])
    shape = sum(sizes.elements for sizes, _ in patches), *field.element_shape
    tensor = np.frombuffer(parts[3], field.storage_dtype).reshape(shape)
    values = Ragged._trusted(tensor, offsets_of(lengths)) if field.is_ragged else tensor
    strings = Dictionary(offsets_of(string_lengths), np.frombuffer(parts[4], np.uint8))
    rows = patches[-1][0].rows
    if len(patches) == 1:
        return Patch(rows, positions, values, strings), positions
    kept = last_of_each(positions)
    kept = kept[positions[kept] < rows]
    return Patch(rows, positions[kept], take_rows(values, kept), strings), positions


def last_of_each(numbers: Tensor) -> Tensor:
    """Return where each distinct number occurs last, in the numbers' rising order."""
    places: Tensor = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
    return places
