"""A change is all that a mutation does to one column. It becomes patches a piece at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ...formats.slicing import code_runs
from ..format.dictionary import EMPTY_DICTIONARY, NO_STRINGS, strings_of
from ..format.rows import bytes_to_take, runs_within, take_rows
from ..format.schema import Field
from ..wal.patch import Patch


class Change(NamedTuple):
    """Row `picks[i]` of `values` goes to `positions[i]`, and the positions rise.

    Text is given as codes, which hold once `strings` are added to the column's dictionary.
    """

    field: Field
    positions: Tensor
    picks: Tensor
    # With None, the picks are rows of the column itself, and only their numbers are logged.
    values: Value | None
    strings: Text = NO_STRINGS

    @property
    def dictionary_growth(self) -> int:
        count = len(self.strings)
        return self.strings.decoded_bytes() + INT64.itemsize * count if count else 0

    def patches(self, before: int, after: int, most: int) -> Iterator[Patch]:
        """The column has `before` rows, and gets `after`. A patch has about `most` bytes."""
        _, positions, picks, values, _ = self
        source = picks if values is None else values
        strings = EMPTY_DICTIONARY
        if self.dictionary_growth <= most:
            strings = strings_of(self.strings)
        else:
            for codes in code_runs(self.strings.dictionary, self.strings.codes, most):
                added = self.strings.dictionary.take(codes)
                yield Patch(before, positions[:0], take_rows(source, picks[:0]), added)

        def sizes(run: slice) -> Tensor:
            return bytes_to_take(source, picks[run])

        # Measuring the rows would be much of a small write's time.
        row_bytes = INT64.itemsize if values is None else self.field.element_bytes
        dense_bytes = len(picks) * (INT64.itemsize + row_bytes)
        is_small = len(picks) < 2 or (not self.field.is_ragged and dense_bytes <= most)
        for run in [slice(len(picks))] if is_small else runs_within(len(picks), sizes, most):
            rows = after if run.stop >= len(picks) else max(before, positions[run.stop - 1] + 1)
            piece = picks[run] if values is None else take_rows(values, picks[run])
            yield Patch(int(rows), positions[run], piece, strings, is_move=values is None)
            strings = EMPTY_DICTIONARY
