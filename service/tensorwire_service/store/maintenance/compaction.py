"""Compacts a table into a new generation with the same rows, positions and version.

Writers go on meanwhile. They wait only while the new WAL catches up with their last writes.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from tensorwire._core.dtypes import is_text
from tensorwire._core.errors import TensorwireError
from tensorwire._core.text import Dictionary

from ...formats.slicing import slices_within
from ...ops.framework.dictionary import DICTIONARY_INDEX, dictionary_of
from ...ops.framework.keys import KEY_INDEXES
from ...ops.framework.quantized import QUANTIZED_INDEX, range_after_compaction
from ...ops.framework.stored import IndexKind, Sourced, StoredColumn
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..format.dictionary import encode_for, strings_of, with_dictionary
from ..format.manifest import Manifest
from ..format.pointer import is_current
from ..format.rows import byte_offsets, slice_rows
from ..format.schema import Field
from ..format.writer import GenerationWriter
from ..fs.folder import DataFolder
from ..indexes.index_file import saved_kinds
from ..versions import publishing
from ..versions.cache import TableCache
from ..versions.generation import Generation, Version
from ..wal import log_file
from ..wal.log_file import Record, Totals
from ..wal.patch import Patch
from .garbage import delete_garbage

_KINDS = {kind.name: kind for kind in (*KEY_INDEXES, DICTIONARY_INDEX, QUANTIZED_INDEX)}


class ColumnsChanged(Exception):
    """A column was added, replaced or dropped meanwhile, so the compaction has to start again."""


def compact(
    folder: DataFolder, cache: TableCache, old: Generation, staging: Path, ctx: ExecContext
) -> bool:
    """Return False if the table has been replaced or deleted meanwhile."""
    table, path = old.path.parent, staging / secrets.token_hex(8)
    if not is_current(old.path):
        return False
    # Only one retired generation is kept, so publishing would end the last one's grace anyway.
    with folder.lock():
        delete_garbage(table, grace=0)
    copied = old.latest(ctx.time_slice)
    writer = GenerationWriter(folder, path, ctx, memory=0)
    manifest = _copy_columns(writer, cache, copied)
    totals = Totals(copied.id, manifest.rows, manifest.nbytes)
    build_indexes(cache, copied, path, ctx)
    publishing.prepare(folder, path)
    copier = _WalCopier(writer, cache, copied, totals)
    copier.catch_up()  # This leaves little to do while the writers wait.
    with publishing.writer_lock(folder, old.table) as current:
        if current != old.id:
            return False
        ctx.deadline.check()
        copier.catch_up()
        publishing.replace(folder, old.path, path)
    return True


def _copy_columns(writer: GenerationWriter, cache: TableCache, version: Version) -> Manifest:
    old, manifest = version.generation, version.schema.manifest
    columns = dict(manifest.columns)
    try:
        changed = [
            name
            for name, files in columns.items()
            if files.id in version.state.patches or not writer.link_column(old.path, files)
        ]
    except OSError as cause:
        raise old.failure("its columns", cause) from None
    # All columns are opened while this version is the latest, since an earlier one is slow to make.
    opened = {name: cache.column(version, name, writer.ctx) for name in changed}
    untyped = [name for name, column in opened.items() if column.is_untyped]
    for name in changed:
        columns[name] = writer.write_column(columns[name].id, [opened.pop(name).datum])
    manifest = manifest.changed({name: columns[name] for name in changed}, untyped=untyped)
    assert manifest.keyed is not None
    manifest.keyed.version = version.id
    log_file.create(writer.folder, writer.path, version.id)
    writer.finish(manifest)
    return manifest


def build_indexes(cache: TableCache, old: Version, path: Path, ctx: ExecContext) -> None:
    """Build the indexes that any process saved in the old generation, so that no reader waits."""
    saved, linked = saved_kinds(old.generation.path), saved_kinds(path)
    with cache.staged(old.generation.table, path, ctx) as open_column:
        for name, meta in old.schema.manifest.columns.items():
            file = meta.values.file
            for kind_name in saved.get(file, set()) - linked.get(file, set()):
                ctx.deadline.check()
                with suppress(TensorwireError):  # A reader who needs the index will be told why.
                    column = open_column(name)
                    if kind := _kind(kind_name, meta.rows, len(column.value)):
                        column.index(ctx, kind)


def _kind(name: str, old_rows: int, rows: int) -> IndexKind | None:
    if shard := range_after_compaction(name, old_rows, rows):
        return shard.kind if range(rows)[shard.start : shard.stop] else None
    return _KINDS.get(name)


class _WalCopier:
    """Appends to the new generation's WAL what the old one's has gained since `copied`."""

    def __init__(
        self, writer: GenerationWriter, cache: TableCache, copied: Version, totals: Totals
    ) -> None:
        self._folder, self._path, self._ctx = writer.folder, writer.path, writer.ctx
        self._cache, self._copied, self._totals = cache, copied, totals
        self._batch: dict[int, Record] = {}
        self._batch_bytes = 0

    def catch_up(self) -> None:
        old, before = self._copied
        latest = old.latest(self._ctx.time_slice)
        if (now := latest.state).end == before.end:
            return
        if now.schema is not before.schema:
            raise ColumnsChanged
        nbytes = self._totals.nbytes + now.totals.nbytes - before.totals.nbytes
        with self._cache.staged(old.table, self._path, self._ctx) as open_column:
            for field in latest.stored_fields():
                rows, log = before.totals.rows, old.wal.log_of(field.id)
                if not self._copied.has(field):  # A new mask starts blank, with these rows.
                    rows = log.locations[0].sizes.rows
                start, stop = before.patches[field.id], now.patches[field.id]
                for _, patch, _ in log.merged(field, start, stop, TUNING.catch_up_bytes):
                    nbytes += self._copy(latest, field, patch, rows, open_column)
                    rows = patch.rows
        self._append(now.totals._replace(nbytes=nbytes))
        self._copied = latest

    def _copy(
        self,
        latest: Version,
        field: Field,
        patch: Patch,
        rows: int,
        open_column: Callable[[str], StoredColumn],
    ) -> int:
        """The column had `rows` before the patch. Return how many more bytes its strings add."""
        ctx, dictionary, growth = self._ctx, None, -patch.dictionary_growth
        if is_text(field.dtype) and not patch.is_move:
            dictionary = dictionary_of(self._cache.column(latest, field.name, ctx).value)
        for piece in _pieces(patch, rows, dictionary):
            ctx.deadline.check()
            if field.id in self._batch or self._batch_bytes >= TUNING.catch_up_bytes:
                # No reader sees this version, in which only some of the columns have changed.
                self._append(self._totals._replace(version=secrets.token_hex(8)))
            if dictionary is not None:  # The new dictionary lacks unused strings, so codes differ.
                text = with_dictionary(piece.values, dictionary)
                column = open_column(field.name)
                codes, added = encode_for(ctx, Sourced(column.value, column), text)
                piece = Patch(*piece[:2], codes, strings_of(added))
                del column  # Its buffer is needed for the next piece.
            self._batch[field.id] = Record.of_patch(field, piece)
            growth += piece.dictionary_growth
            self._batch_bytes += piece.positions.nbytes + piece.values.nbytes + piece.strings.nbytes
        return growth

    def _append(self, totals: Totals) -> None:
        head = log_file.read_head(self._path)
        log_file.append(self._folder, self._path, head, totals, self._batch.values())
        self._totals, self._batch, self._batch_bytes = totals, {}, 0


def _pieces(patch: Patch, rows: int, dictionary: Dictionary | None) -> Iterator[Patch]:
    """Cut a patch to a column of so many rows into small ones, and leave out its strings."""
    if patch.is_move or not len(patch.positions):
        yield Patch(*patch[:3], is_move=patch.is_move)
        return
    for part in slices_within(byte_offsets(patch.values, dictionary), TUNING.catch_up_bytes):
        positions = patch.positions[part]
        rows = min(max(rows, int(positions[-1]) + 1), patch.rows)
        yield Patch(rows, positions, slice_rows(patch.values, part.start, part.stop))
