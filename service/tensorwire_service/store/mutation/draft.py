"""A mutation in the making: the files of its new columns, and its changes to the others."""

import secrets
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from itertools import chain, count
from mmap import PAGESIZE

import numpy as np

from tensorwire._core.arguments import Progress
from tensorwire._core.dtypes import INT64, Tensor, is_text, is_time
from tensorwire._core.nulls import Datum
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, map_entries

from ...formats.contents import join
from ...ops.framework.stored import Sourced
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..format.dictionary import NO_STRINGS, encode_for, split_dictionary
from ..format.manifest import ColumnMeta
from ..format.reader import read_column
from ..format.rows import Parts, blank_mask, piece_bytes
from ..format.schema import Field, Schema
from ..format.writer import GenerationWriter
from ..fs.folder import DataFolder
from ..versions.view import TableView
from .change import Change

# One column's values may take this share of the memory that the request has left.
_HELD_SHARE = 1 / 8


class Draft(ExitStack):
    """Nothing here touches the table. Staged files go when the draft is closed."""

    def __init__(
        self, folder: DataFolder, view: TableView, ctx: ExecContext, progress: Progress | None
    ) -> None:
        super().__init__()
        self.view, self.ctx, self.progress = view, ctx, progress
        self.schema, self.rows = view.version.schema, view.version.state.totals.rows
        self.piece_bytes = piece_bytes(ctx)
        self.changes: list[Change] = []
        # A table with no key loses these rows, which `changes` do not show.
        self.removed = np.empty(0, INT64)
        # These are the columns whose files are staged, by their ids.
        self.staged: dict[int, ColumnMeta] = {}
        # The table gains this many bytes by the columns that come and go.
        self.columns_growth = 0
        self._folder, self._ids = folder, count(self.schema.manifest.next_id)
        self._opened: dict[int, Sourced] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.changes or len(self.removed)) and self.schema is self.view.version.schema

    @property
    def written(self) -> int:
        return self.writer.written if "writer" in vars(self) else 0

    @cached_property
    def writer(self) -> GenerationWriter:
        path = self.enter_context(self._folder.staging()) / secrets.token_hex(8)
        return GenerationWriter(self._folder, path, self.ctx, self.ctx.budget.room, self.progress)

    def stored(self, field: Field) -> Sourced:
        """Give a column or a mask as it is before the changes."""
        if field.id not in self._opened:
            if field.files and field.files.id in self.staged:
                self._opened[field.id] = Sourced(self._read(field.files))
            else:
                column = self.view.unmasked(field)
                self._opened[field.id] = Sourced(column.value, column)
        return self._opened[field.id]

    def _read(self, files: ColumnMeta) -> Value:
        return read_column(self.writer.path, files, self.ctx.deadline)

    def write(self, pieces: Iterable[Datum]) -> ColumnMeta:
        return self.writer.write_column(next(self._ids), pieces)

    def hold(self, pieces: Iterable[Datum]) -> Parts:
        """Join the pieces in memory or, if they are large, in staged files."""
        budget, rest = self.ctx.budget, iter(pieces)
        held, most = budget.held, min(budget.room * _HELD_SHARE, TUNING.max_held_bytes)
        kept, nbytes = [], 0
        for piece in rest:
            kept.append(piece)
            nbytes += piece.nbytes
            budget.release_to(min(budget.held, held + nbytes))
            if nbytes > most and (len(kept) > 1 or budget.held > held + most):
                with self.writer.as_scratch():
                    files = self.write(chain(kept, rest))
                budget.release_to(held)
                masks = (self._read(mask) if mask else None for mask in files.masks)
                parts = Parts(self._read(files), *masks)
                self.writer.remove_column(files.id)  # Its mappings outlive its files.
                return parts
        parts = Parts.of(join(kept, budget))
        budget.release_to(min(budget.held, held + parts.datum.nbytes))  # The pieces go.
        if is_time(dtype := kept[-1].dtype):  # Pieces that hold only nulls may lack the zone.
            return parts._replace(value=map_entries(parts.value, lambda times: times.view(dtype)))
        return parts

    def set_columns(
        self, columns: Mapping[str, ColumnMeta | None], **marked: Collection[str]
    ) -> None:
        """Add or replace columns with those that `write` gave, or with None drop them."""
        for name, files in columns.items():
            if name in self.schema.fields:
                self.columns_growth -= self._nbytes(self.schema.fields[name])
            if files:
                self.staged[files.id] = files
                self.columns_growth += files.nbytes
        self.schema = Schema.of(self.schema.manifest.changed(columns, **marked))

    def _nbytes(self, field: Field) -> int:
        if field.files and field.id not in self.view.version.state.patches:
            return field.files.nbytes
        if field.is_ragged or is_text(field.dtype):
            return self.stored(field).value.nbytes
        return self.view.rows * field.element_bytes

    def set_rows(self, field: Field, given: Parts, positions: Tensor, picks: Tensor) -> None:
        """Put row `picks[i]` at `positions[i]`. The rows have the field's dtype and shape."""
        if not len(positions):
            return
        values, strings = given.value, NO_STRINGS
        if is_text(field.dtype):
            values, strings = encode_for(self.ctx, self.stored(field), values)
        self.changes.append(Change(field, positions, picks, values, strings))
        for mask, marks in zip(field.masks, given[1:], strict=True):
            if marks is not None:
                self.changes.append(Change(mask, positions, picks, marks))
            elif self.view.version.has(mask):
                blank = blank_mask(1, mask.is_ragged)
                self.changes.append(Change(mask, positions, first_row(len(positions)), blank))

    def remove_rows(self, gone: Tensor) -> None:
        """With a key, the last rows move into the holes. The positions rise."""
        if not (self.schema.key and len(gone)):
            self.removed = gone
            return
        self.rows = rows = self.rows - len(gone)
        holes = gone[: gone.searchsorted(rows)]
        self.ctx.budget.reserve(len(gone) + 2 * holes.nbytes, "moving the last rows")
        moved = np.flatnonzero(~_marks(gone[len(holes) :], rows, len(gone))) + rows
        for field in self.view.version.stored_fields():
            # A move need not open the column, but only patches of values merge as they replay.
            is_large = len(moved) * (field.element_bytes + PAGESIZE) >= TUNING.min_move_bytes
            # A compaction may drop a mask, and so the rows that its move would read.
            is_move = is_large and not (field.is_ragged or field.is_mask)
            codes = None if is_move else split_dictionary(self.stored(field).value)[0]
            self.changes.append(Change(field, holes, moved, codes))

    def growth(self) -> int:
        """Return how many bytes the table gains. Masks are not counted."""
        total, before, rows = self.columns_growth, self.view.rows, self.rows
        for change in (each for each in self.changes if not each.field.is_mask):
            field, positions, picks, values, _ = change
            total += change.dictionary_growth
            if not isinstance(values, Ragged):
                total += field.element_bytes * (rows - before)
                continue
            elements = _elements_in(values, picks)
            if rows < before or positions[0] < before:
                old = self.stored(field).value
                assert isinstance(old, Ragged)
                elements -= _elements_in(old, positions[: positions.searchsorted(before)])
                elements -= int(old.offsets[-1] - old.offsets[min(rows, before)])
            total += field.element_bytes * elements + INT64.itemsize * (rows - before)
        return total


def first_row(count: int) -> Tensor:
    """Give picks that repeat one row."""
    return np.broadcast_to(np.int64(0), count)


def _marks(positions: Tensor, first: int, count: int) -> Tensor:
    marks = np.zeros(count, bool)
    for start in range(0, len(positions), TUNING.stretch):
        marks[positions[start : start + TUNING.stretch] - first] = True
    return marks


def _elements_in(value: Ragged, rows: Tensor) -> int:
    runs = (rows[start : start + TUNING.stretch] for start in range(0, len(rows), TUNING.stretch))
    return sum(int((value.offsets[run + 1] - value.offsets[run]).sum()) for run in runs)
