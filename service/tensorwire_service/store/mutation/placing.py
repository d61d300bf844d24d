"""Decides which row of an upsert goes where. Rows with one key apply in order, field by field."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input, listed
from tensorwire._core.values import Value

from ...formats.contents import Entry
from ...kernels.drivers import ABSENT
from ...resources.context import ExecContext
from ..format.schema import Field
from .keys import shown_key


class Placing:
    def __init__(
        self, ctx: ExecContext, keys: Value, numbers: Tensor, last: Tensor, found: Tensor, rows: int
    ) -> None:
        """`last` has the last row of each key, by rising `numbers`, and `found` its position."""
        self._ctx, self._keys, self._numbers, self._last = ctx, keys, numbers, last
        fresh = np.flatnonzero(found == ABSENT)
        fresh = fresh[last[fresh].argsort()]
        # These are the positions of the new keys, and the last row that has each.
        self.new, self.new_picks = np.arange(rows, rows + len(fresh)), last[fresh]
        found[fresh] = self.new
        self._order = found.argsort()
        self._positions, self._picks = found[self._order], last[self._order]
        self._first_new = len(found) - len(fresh)

    @cached_property
    def _places(self) -> Tensor:
        """This has the place of each row's key among `_positions`."""
        places = np.empty_like(self._order)
        places[self._order] = np.arange(len(places))
        return places[self._numbers[self._last].searchsorted(self._numbers)]

    def _last_given(self, entry: Entry) -> Tensor:
        """Return, for each of `_positions`, the last row that has the field, or ABSENT."""
        if entry.absent is None:
            return self._picks
        self._ctx.budget.ensure_room(3 * self._picks.nbytes, "placing the rows")
        rows, picks = (
            np.flatnonzero(~entry.absent(self._ctx.budget)),
            np.full_like(self._picks, ABSENT),
        )
        np.maximum.at(picks, self._places[rows], rows)
        return picks

    def picked(self, entry: Entry) -> tuple[Tensor, Tensor]:
        """Return the positions that the entry sets, which rise, and its row for each."""
        if entry.absent is None:
            return self._positions, self._picks
        self._ctx.budget.reserve(2 * self._picks.nbytes, "placing the rows")
        is_set = (picks := self._last_given(entry)) != ABSENT
        picks[~is_set] = self._picks[~is_set]  # The entry has a null there, which a new row takes.
        is_set[self._first_new :] = True
        return self._positions[is_set], picks[is_set]

    def refuse_lacking(self, fields: Iterable[Field], given: Mapping[str, Entry]) -> None:
        """A new row needs each column but those that were added. Of a struct, it needs only one."""
        if not len(self.new):
            return
        structs: dict[str, list[Field]] = {}
        for field in fields:
            structs.setdefault(field.name.partition(".")[0], []).append(field)
        lacking: dict[str, int] = {}
        for members in structs.values():
            names = [each.name for each in members if not each.is_optional]
            entries = [given[each.name] for each in members if each.name in given]
            if names and all(entry.absent for entry in entries):
                lacks = np.ones(len(self.new), bool)
                for entry in entries:
                    lacks &= self._last_given(entry)[self._first_new :] == ABSENT
                if lacks.any():
                    lacking |= dict.fromkeys(names, int(self.new_picks[lacks.argmax()]))
        if lacking:
            row = min(lacking.values())
            names = [name for name in lacking if lacking[name] == row]
            raise invalid_input(
                f"the key {shown_key(self._keys, row)} in row {row} is new, so it needs every "
                f"column, if only as null; the body lacks {listed(names)}"
            )
