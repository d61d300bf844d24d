"""What a write does to one column, in memory and as bytes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DTYPES, INT64, Tensor
from tensorwire._core.ragged import Ragged, offsets_of
from tensorwire._core.text import Dictionary
from tensorwire._core.values import Value

from ...ops.framework.operands import entries
from ..format.dictionary import EMPTY_DICTIONARY
from ..format.manifest import ColumnMeta


class Patch(NamedTuple):
    """The column gets `rows` rows, and `values` at `positions`, which rise. No row lacks a value.

    Text is given as codes, once `words` are added to the column's own.
    """

    rows: int
    positions: Tensor
    values: Value
    words: Dictionary = EMPTY_DICTIONARY

    @property
    def added_bytes(self) -> int:
        """What its words add to the column's."""
        return self.words.nbytes - EMPTY_DICTIONARY.nbytes


class PatchSizes(NamedTuple):
    """With the column's type, they tell where each array lies among a patch's bytes."""

    rows: int
    positions: int
    entries: int
    words: int
    word_bytes: int

    def spans(self, column: ColumnMeta) -> list[int]:
        """The bytes of each array, in the order of `encoded`."""
        entry = prod(column.values.shape[1:]) * DTYPES[column.values.dtype].itemsize
        counts = self.positions, self.positions if column.offsets else 0, self.words
        return [*(INT64.itemsize * n for n in counts), self.entries * entry, self.word_bytes]


def taken(value: Value, rows: Tensor) -> Value:
    if not isinstance(value, Ragged):
        return value[rows]
    starts = value.offsets[rows]
    lengths = value.offsets[rows + 1] - starts
    return Ragged._trusted(value.values[spread(starts, lengths)], offsets_of(lengths))


def spread(starts: Tensor, lengths: Tensor) -> Tensor:
    """The positions in each of these stretches, one stretch after another."""
    bounds = offsets_of(lengths)
    positions: Tensor = np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])
    return positions


def last_of_each(numbers: Tensor) -> Tensor:
    """Where each distinct number occurs last, in the numbers' rising order."""
    places: Tensor = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
    return places


def encoded(patch: Patch) -> tuple[PatchSizes, list[memoryview]]:
    values, words = patch.values, patch.words
    lengths = values.lengths if isinstance(values, Ragged) else np.empty(0, INT64)
    text = words.data[words.offsets[0] : words.offsets[-1]]
    arrays = patch.positions, lengths, np.diff(words.offsets), entries(values), text
    sizes = PatchSizes(
        patch.rows, len(patch.positions), len(entries(values)), len(words), len(text)
    )
    return sizes, [np.ascontiguousarray(each).reshape(-1).view(np.uint8).data for each in arrays]


def _arrays(data: memoryview, spans: list[int]) -> list[memoryview]:
    return [data[start:stop] for start, stop in pairwise(accumulate(spans, initial=0))]


def merged(
    column: ColumnMeta, patches: Sequence[tuple[PatchSizes, bytes | memoryview]]
) -> tuple[Patch, Tensor]:
    """One patch that does what these do in turn, and all of their positions."""
    arrays = zip(
        *(_arrays(memoryview(data), sizes.spans(column)) for sizes, data in patches), strict=True
    )
    parts = [b"".join(each) if len(each) > 1 else each[0] for each in arrays]
    # The positions are kept for long, so they must not view the rest.
    positions, lengths, word_lengths = (np.frombuffer(part, INT64).copy() for part in parts[:3])
    shape = sum(sizes.entries for sizes, _ in patches), *column.values.shape[1:]
    tensor = np.frombuffer(parts[3], DTYPES[column.values.dtype]).reshape(shape)
    values = Ragged._trusted(tensor, offsets_of(lengths)) if column.offsets else tensor
    words = Dictionary(offsets_of(word_lengths), np.frombuffer(parts[4], np.uint8))
    rows = patches[-1][0].rows
    if len(patches) == 1:
        return Patch(rows, positions, values, words), positions
    kept = last_of_each(positions)
    kept = kept[positions[kept] < rows]
    return Patch(rows, positions[kept], taken(values, kept), words), positions
