"""Compacts a keyed table: a new folder with the same rows, positions and version.

Writers go on meanwhile. They wait only while what they have written is carried over.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import TensorwireError
from tensorwire._core.ragged import Ragged, offsets_of
from tensorwire._core.text import Dictionary
from tensorwire._core.values import Value

from ...formats.slicing import slices_within
from ...ops.framework.dictionary import DICTIONARY_INDEX, dictionary_of
from ...ops.framework.keys import KEY_INDEXES
from ...ops.framework.operands import entries
from ...ops.framework.quantized import QUANTIZED_INDEX, range_after_compaction
from ...ops.framework.stored import IndexKind, StoredColumn
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..format.dictionary import encoded_for, with_dictionary
from ..format.manifest import Manifest
from ..format.writer import Quota, write_column
from ..fs.folder import DataFolder
from ..mutation.upload import write_manifest
from ..versions import publishing
from ..versions.cache import TableCache
from ..versions.column import saved_index_names
from ..versions.generation import Version
from ..versions.publishing import writer_lock
from ..wal import log_file
from ..wal.log_file import START, WAL_NAME, Head, Totals
from ..wal.patch import Patch
from . import garbage


def rewrite(
    folder: DataFolder, tables: TableCache, old: Version, staging: Path, ctx: ExecContext
) -> bool:
    """False if the table has been replaced or deleted meanwhile."""
    name, table, path = old.table, old.folder.parent, staging / secrets.token_hex(8)
    if not old.is_current():
        return False
    # Only one retired folder is kept, so publishing would end this one's grace.
    with folder.lock():
        garbage.delete_garbage(table, grace=0)
    copied = old.latest(ctx.time_slice)
    folder.retry_if_full(path.mkdir)
    manifest = _write_folder(folder, tables, copied, path, ctx)
    build_indexes(tables, old, path, ctx)
    publishing.prepare(folder, path)
    totals = Totals(copied.id, manifest.rows or 0, manifest.nbytes)
    carrier = CatchUp(folder, tables, path, copied, totals, ctx)
    carrier.catch_up()  # So that little is left to do while the writers wait.
    with writer_lock(folder, name) as current:
        if current != old.folder.name:
            return False
        ctx.deadline.check()
        carrier.catch_up()
        publishing.seal(folder, old.folder, path.name)
        with folder.lock():
            publishing.publish(folder, path, table, current)
    return True


def _write_folder(
    folder: DataFolder, tables: TableCache, copied: Version, path: Path, ctx: ExecContext
) -> Manifest:
    quota, old, columns = Quota(ctx, None), copied.manifest, {}
    # All at once, while they are the latest: an earlier version takes longer to make.
    values = {name: tables.column(copied, name, ctx).value for name in old.columns}
    for number, name in enumerate(old.columns):
        pieces, stem = [values.pop(name)], path / str(number)
        columns[name] = write_column(folder, stem, pieces, quota, ctx)
    folder.write_durably(path / WAL_NAME, log_file.head_bytes(Head(START, copied.id)))
    keyed = old.keyed and old.keyed.model_copy(update={"version": copied.id})
    return write_manifest(folder, path, columns, old.skipped, keyed)


_INDEXES = {kind.name: kind for kind in (*KEY_INDEXES, DICTIONARY_INDEX, QUANTIZED_INDEX)}
# What recoding holds for an entry of text, besides its string.
_BYTES_AN_ENTRY = 32


def build_indexes(tables: TableCache, old: Version, path: Path, ctx: ExecContext) -> None:
    """Those that any process saved in the old folder, so that no reader waits for them."""
    names = saved_index_names(old.folder)
    with tables.staged(old.table, path, ctx) as open_column:
        for name, stored in old.manifest.columns.items():
            for index_name in names.get(stored.values.file.partition(".")[0], ()):
                ctx.deadline.check()
                with suppress(TensorwireError):  # A reader who needs it will be told why.
                    column = open_column(name)
                    if kind := _kind(index_name, old.manifest.rows or 0, len(column.value)):
                        column.index(ctx, kind)


def _kind(name: str, old_rows: int, rows: int) -> IndexKind | None:
    if shard := range_after_compaction(name, old_rows, rows):
        return shard.kind if range(rows)[shard.start : shard.stop] else None
    return _INDEXES.get(name)


class CatchUp:
    """Adds to the new folder's log what has been written to the old one's since it was copied."""

    def __init__(
        self,
        folder: DataFolder,
        tables: TableCache,
        path: Path,
        carried: Version,
        totals: Totals,
        ctx: ExecContext,
    ) -> None:
        self._folder = folder
        self._tables = tables
        self._path = path
        self._carried = carried
        self._totals = totals
        self._ctx = ctx
        # The next batch, by the columns' numbers, and its size.
        self._patches: dict[int, Patch] = {}
        self._nbytes = 0

    def catch_up(self) -> None:
        latest = self._carried.latest(self._ctx.time_slice)
        log, before, now = latest.log, self._carried.state, latest.state
        if not (log and before and now) or now == before:
            return
        nbytes = self._totals.nbytes + now.totals.nbytes - before.totals.nbytes
        with self._tables.staged(latest.table, self._path, self._ctx) as open_column:
            for name, number in log.numbers.items():
                rows, start, stop = before.totals.rows, before.patches[number], now.patches[number]
                for run in log.runs(number, start, stop, TUNING.catch_up_bytes):
                    nbytes += self._carry(latest, name, number, run.patch, rows, open_column)
                    rows = run.patch.rows
        self._append(now.totals._replace(nbytes=nbytes))
        self._carried = latest

    def _carry(
        self,
        latest: Version,
        name: str,
        number: int,
        patch: Patch,
        rows: int,
        open_column: Callable[[str], StoredColumn],
    ) -> int:
        """The column had `rows` before the patch. Gives how many more bytes its words now add."""
        ctx, words, growth = self._ctx, None, 0
        if latest.manifest.columns[name].words:
            words = dictionary_of(self._tables.column(latest, name, ctx).value)
            growth = -patch.added_bytes
        for piece in _pieces(patch, rows, words):
            ctx.deadline.check()
            if number in self._patches or self._nbytes >= TUNING.catch_up_bytes:
                # No reader sees this version, in which only some of the columns have changed.
                self._append(self._totals._replace(version=secrets.token_hex(8)))
            if words is not None:  # The new folder has only the words in use, and so other codes.
                codes, added = encoded_for(
                    ctx, open_column(name), with_dictionary(piece.values, words)
                )
                piece = piece._replace(values=codes, words=added)
            self._patches[number] = piece
            self._nbytes += piece.positions.nbytes + piece.values.nbytes + piece.added_bytes
            growth += piece.added_bytes
        return growth

    def _append(self, totals: Totals) -> None:
        batch = log_file.batch_bytes(self._totals.version, totals, self._patches)
        head = log_file.read_head(self._path)
        log_file.append(self._folder, self._path, head, batch, totals.version)
        self._totals, self._patches, self._nbytes = totals, {}, 0


def _pieces(patch: Patch, rows: int, words: Dictionary | None) -> Iterator[Patch]:
    """Small patches that together do the same to a column of so many rows, but for its words."""
    if not len(patch.positions):
        yield Patch(patch.rows, patch.positions, patch.values)
    for part in slices_within(_row_offsets(patch.values, words), TUNING.catch_up_bytes):
        positions = patch.positions[part]
        rows = min(max(rows, int(positions[-1]) + 1), patch.rows)
        yield Patch(rows, positions, _rows(patch.values, part))


def _row_offsets(value: Value, words: Dictionary | None) -> Tensor:
    """The bytes before each row and after the last, with the strings of its codes."""
    tensor, width = entries(value), prod(entries(value).shape[1:])
    bounds = width * (value.offsets if isinstance(value, Ragged) else np.arange(len(value) + 1))
    if words is None:
        return tensor.itemsize * bounds
    return offsets_of(words.lengths(tensor.reshape(-1)) + _BYTES_AN_ENTRY)[bounds]


def _rows(value: Value, part: slice) -> Value:
    if not isinstance(value, Ragged):
        return value[part]
    bounds = value.offsets[part.start : part.stop + 1]
    return Ragged._trusted(value.values[bounds[0] : bounds[-1]], bounds - bounds[0])
