"""A private copy of a column, and how a patch changes it."""

from collections.abc import Sequence

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Words
from tensorwire._core.values import Value

from ..ops._operands import entries
from .copies import Growing, Lease
from .mapping import Source
from .patches import Patch, spread, with_words, without_words


class GrowingWords:
    def __init__(self, data: Growing, offsets: Growing) -> None:
        self._data, self._offsets = data, offsets

    def extend(self, more: Words) -> None:
        first, last = more.offsets[[0, -1]]
        self._offsets.extend(more.offsets[1:] + (len(self._data.array) - first))
        self._data.extend(more.data[first:last])

    def words(self, lease: Lease) -> Words:
        offsets, data = lease.view(self._offsets.array), lease.view(self._data.array)
        return Words(offsets, data, is_distinct=True)


class ColumnCopy:
    def __init__(self, base: Value, sources: Sequence[Source]) -> None:
        """`sources` are in the order of the manifest's `arrays`."""
        (codes, words), files = without_words(base), iter(sources)
        self._values = Growing(entries(codes), next(files))
        self._offsets = Growing(codes.offsets, next(files)) if isinstance(codes, Ragged) else None
        self._words = None
        if words is not None:
            self._words = GrowingWords(*map(Growing, (words.data, words.offsets), files))

    def value(self, lease: Lease) -> Value:
        tensor = lease.view(self._values.array)
        codes = (
            Ragged._trusted(tensor, lease.view(self._offsets.array)) if self._offsets else tensor
        )
        return with_words(codes, self._words.words(lease) if self._words else None)

    def apply(self, patch: Patch) -> None:
        if self._words:
            self._words.extend(patch.words)
        if self._offsets and isinstance(patch.values, Ragged):
            self._apply_sequences(self._offsets, patch.rows, patch.positions, patch.values)
        else:
            self._values.resize(patch.rows)[patch.positions] = patch.values

    def _apply_sequences(self, offsets: Growing, rows: int, positions: Tensor, new: Ragged) -> None:
        """The rows after the first whose length changes have to move. The others stay."""
        bounds, lengths = offsets.array, new.lengths
        staying = min(len(bounds) - 1, rows)
        known = positions[positions < staying]
        resized = known[bounds[known + 1] - bounds[known] != lengths[: len(known)]]
        first = int(resized[0]) if len(resized) else staying
        later = positions >= first
        old_lengths = np.diff(bounds[first : staying + 1])
        is_kept, tail_lengths = np.ones(rows - first, bool), np.zeros(rows - first, INT64)
        tail_lengths[: len(old_lengths)] = old_lengths
        is_kept[positions[later] - first] = False
        tail_lengths[positions[later] - first] = lengths[later]
        start = int(bounds[first])
        old_tail = self._values.array[start : bounds[staying]]
        kept = old_tail[np.repeat(is_kept[: len(old_lengths)], old_lengths)]

        bounds = offsets.resize(rows + 1)
        bounds[first + 1 :] = start + np.cumsum(tail_lengths)
        values = self._values.resize(int(bounds[-1]))
        values[start:][np.repeat(is_kept, tail_lengths)] = kept
        values[spread(bounds[positions], lengths)] = new.values
