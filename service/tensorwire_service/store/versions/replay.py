"""Applies patches to a copy-on-write copy of a column."""

from collections.abc import Sequence

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Dictionary
from tensorwire._core.values import Value

from ...formats.slicing import slices_within
from ...ops.framework.operands import entries
from ...resources.tuning import TUNING
from ..format.dictionary import appended, split_dictionary, with_dictionary
from ..format.rows import expand_ranges
from ..fs.mapping import SourceFile
from ..memory.accounting import Account
from ..memory.buffers import CowArray, Pin
from ..wal.patch import Patch


class ColumnCopy:
    def __init__(self, base: Value, sources: Sequence[SourceFile], account: Account) -> None:
        """`sources` are in the order of the manifest's `arrays`. A blank mask has none."""
        (codes, dictionary), files = split_dictionary(base), iter(sources)

        def copy(array: Tensor) -> CowArray:
            return CowArray(array, next(files, "zeros"), account)

        self._values = copy(entries(codes))
        self._offsets = copy(codes.offsets) if isinstance(codes, Ragged) else None
        self._dictionary = (
            None if dictionary is None else (copy(dictionary.data), copy(dictionary.offsets))
        )

    def value(self, pin: Pin) -> Value:
        tensor, dictionary = pin.view(self._values.array), None
        codes = Ragged._trusted(tensor, pin.view(self._offsets.array)) if self._offsets else tensor
        if self._dictionary:
            data, offsets = (pin.view(each.array) for each in self._dictionary)
            dictionary = Dictionary(offsets, data, is_distinct=True)
        return with_dictionary(codes, dictionary)

    def apply(self, patch: Patch) -> None:
        if patch.is_move:
            self._move(patch.positions, entries(patch.values))
            self._values.resize(patch.rows)
            return
        if self._dictionary:
            data, offsets = self._dictionary
            ends, added = appended(patch.strings, len(data.array))
            offsets.extend(ends)
            data.extend(added)
        positions = patch.positions
        if self._offsets and isinstance(patch.values, Ragged):
            self._apply_sequences(self._offsets, patch.rows, positions, patch.values)
        else:
            self._values.resize(patch.rows)
            self._values.for_writing(positions, positions + 1)[positions] = patch.values

    def _move(self, positions: Tensor, sources: Tensor) -> None:
        values = self._values.for_writing(positions, positions + 1)
        step = TUNING.replay_bytes // max(values[:1].nbytes, 1) + 1
        for start in range(0, len(positions), step):
            values[positions[start : start + step]] = values[sources[start : start + step]]

    def _apply_sequences(
        self, offsets: CowArray, rows: int, positions: Tensor, new: Ragged
    ) -> None:
        """The rows after the first whose length changes have to move. The others stay."""
        bounds, lengths = offsets.array, new.lengths
        staying = min(len(bounds) - 1, rows)
        known = positions[positions < staying]
        growth = lengths[: len(known)] - (bounds[known + 1] - bounds[known])
        offsets.resize(staying + 1)
        self._values.resize(int(bounds[staying]))
        if growth.any():
            self._shift(offsets, known[growth != 0], growth[growth != 0].cumsum())
        offsets.extend(offsets.array[-1] + lengths[len(known) :].cumsum())
        self._values.resize(int(offsets.array[-1]))
        starts = offsets.array[positions]
        values = self._values.for_writing(starts, starts + lengths)
        for part in slices_within(new.offsets, TUNING.replay_entries):
            given = slice(new.offsets[part.start], new.offsets[part.stop])
            values[expand_ranges(starts[part], lengths[part])] = new.values[given]

    def _shift(self, offsets: CowArray, resized: Tensor, shifts: Tensor) -> None:
        """Move in place the rows between each resized row and the next, by so many entries."""
        rows, end = len(offsets.array) - 1, len(self._values.array)
        starts, stops = offsets.array[resized + 1], offsets.array[np.append(resized[1:], rows)]
        self._values.resize(end + max(int(shifts[-1]), 0))
        # In this order, no move overwrites entries that have yet to move.
        order = np.concatenate([np.flatnonzero(shifts < 0), np.flatnonzero(shifts > 0)[::-1]])
        order = order[starts[order] < stops[order]]
        moves = np.stack([starts[order], stops[order], shifts[order]], axis=1)
        values = self._values.for_writing(moves[:, 0] + moves[:, 2], moves[:, 1] + moves[:, 2])
        data = values.reshape(-1).view(np.uint8).data  # Unlike NumPy, it moves with no temporary.
        for start, stop, shift in map(np.ndarray.tolist, moves * values[:1].nbytes):
            data[start + shift : stop + shift] = data[start:stop]
        bounds = offsets.for_writing(int(resized[0]) + 1, rows + 1)
        runs = np.stack([resized + 1, np.append(resized[1:], rows) + 1, shifts], axis=1)
        for start, stop, shift in map(np.ndarray.tolist, runs[shifts != 0]):
            bounds[start:stop] += shift
