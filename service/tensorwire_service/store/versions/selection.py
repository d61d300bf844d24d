"""Some rows and columns of one version, for a download or an export."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor, is_text
from tensorwire._core.nulls import Datum
from tensorwire._core.text import Text
from tensorwire._core.values import Value, entries, map_entries

from ...formats.contents import TableNotes
from ...formats.slicing import slices_within
from ...ops.framework.dictionary import with_compact_dictionary
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..format.dictionary import split_dictionary
from ..format.rows import (
    Parts,
    byte_offsets,
    bytes_to_take,
    piece_bytes,
    runs_within,
    slice_rows,
    take_rows,
)
from ..format.schema import columns_named
from .view import TableView

# A filter gives the positions that it keeps as runs, which rise.
Filter: TypeAlias = Callable[[TableView], Iterable[Tensor]]


class Selection:
    """It has its columns open, so later writes and compactions do not reach it."""

    def __init__(
        self,
        view: TableView,
        names: Sequence[str] | None,
        ctx: ExecContext,
        where: Filter | None,
        offset: int,
        limit: int | None,
    ) -> None:
        self.version = view.version.id
        self._view = view
        names = [each for name in names or view.fields for each in columns_named(name, view.fields)]
        self._columns = {name: view.column(name, is_download=True) for name in names}
        self._range = slice(offset, None if limit is None else offset + limit)
        # Each run that a filter keeps is its first position, and a bit for each row from there.
        self._kept: list[tuple[int, Tensor]] | None = None
        values = [column.value for column in self._columns.values()]
        lengths = {len(value) if value.ndim else None for value in values}
        count = lengths.pop() if len(lengths) == 1 else None
        # This is None if the columns have no rows in common, as may be so with no key.
        self.rows = None if count is None else len(range(count)[self._range])
        if where:
            self._filter(where(view), ctx)

    def _filter(self, runs: Iterable[Tensor], ctx: ExecContext) -> None:
        start, stop, seen = self._range.start, self._range.stop, 0
        ctx.budget.reserve(self._view.rows // 8, "the rows that match")
        self._kept, self.rows = [], 0
        for run in runs:
            kept = run[max(start - seen, 0) : None if stop is None else stop - seen]
            if len(kept):
                marks = np.zeros(kept[-1] - kept[0] + 1, bool)
                marks[kept - kept[0]] = True
                self._kept.append((int(kept[0]), np.packbits(marks)))
                self.rows += len(kept)
            seen += len(run)
            if stop is not None and seen >= stop:
                break

    @property
    def notes(self) -> TableNotes:
        key, fields = self._view.key, [self._view.fields[name] for name in self._columns]
        return TableNotes(
            key=key.name if key and key.name in self._columns else None,
            ragged=[field.name for field in fields if field.is_ragged],
            untyped=[name for name, column in self._columns.items() if column.is_untyped],
            optional=[field.name for field in fields if field.is_optional],
            nullable=[name for name, column in self._columns.items() if column.parts.has_nulls],
        )

    def whole(self, ctx: ExecContext) -> dict[str, Datum]:
        """With no filter, the values are views of the columns."""
        if self._kept is None:
            if self._range == slice(0, None):
                return {name: column.datum for name, column in self._columns.items()}
            pick = partial(_sliced, self._range)
        else:
            ctx.budget.reserve(2 * INT64.itemsize * (self.rows or 0), "the rows that match")
            positions = np.concatenate([np.empty(0, INT64), *self._runs()])
            ctx.budget.reserve(int(self._sizes(positions).sum()), "the rows that match")
            pick = partial(_taken, positions)
        return {name: column.parts.map(pick).datum for name, column in self._columns.items()}

    def pieces(self, ctx: ExecContext) -> Iterator[dict[str, Datum]]:
        """Yield at least one run of rows. Its text has a dictionary of its own."""
        if self.rows is None:
            yield self.whole(ctx)
            return
        if not self.rows:
            none = partial(_sliced, slice(0))
            yield {name: _trimmed(ctx, c.parts.map(none)) for name, c in self._columns.items()}
        most = piece_bytes(ctx)
        for positions in self._runs():
            # Rows are first cut by their codes, and then by the strings that those stand for.
            for run in runs_within(len(positions), partial(self._sizes, positions), most):
                pick = partial(_taken, positions[run])
                taken = {name: column.parts.map(pick) for name, column in self._columns.items()}
                sizes = (byte_offsets(*split_dictionary(each.value)) for each in taken.values())
                for part in slices_within(np.asarray(sum(sizes)), most):
                    held, pick = ctx.budget.held, partial(_sliced, part)
                    yield {name: _trimmed(ctx, each.map(pick)) for name, each in taken.items()}
                    ctx.budget.release_to(held)

    def _runs(self) -> Iterator[Tensor]:
        """Yield the positions, some tens of thousands at a time."""
        step = TUNING.piece_rows
        if self._kept is None:
            stop = self._range.start + (self.rows or 0)
            for start in range(self._range.start, stop, step):
                yield np.arange(start, min(start + step, stop))
            return
        waiting, count = [], 0
        for at, (first, bits) in enumerate(self._kept, 1):
            waiting.append(first + np.flatnonzero(np.unpackbits(bits)))
            if (count := count + len(waiting[-1])) >= step or at == len(self._kept):
                yield np.concatenate(waiting)
                waiting, count = [], 0

    def _sizes(self, positions: Tensor, run: slice = np.s_[:]) -> Tensor:
        values = (column.value for column in self._columns.values())
        return np.asarray(sum(bytes_to_take(value, positions[run]) for value in values))


def _sliced(rows: slice, value: Value) -> Value:
    return slice_rows(value, *rows.indices(len(value))[:2]) if value.ndim else value


def _taken(positions: Tensor, value: Value) -> Value:
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return slice_rows(value, int(positions[0]), int(positions[-1]) + 1)
    return take_rows(value, positions)


def _trimmed(ctx: ExecContext, parts: Parts) -> Datum:
    if is_text(parts.value.dtype):
        text = Text.of(entries(parts.value))
        [own] = with_compact_dictionary(ctx, [text.codes], [text.dictionary])
        parts = parts._replace(value=map_entries(parts.value, lambda _: own.tensor))
    return parts.datum
