"""Compacts a keyed table: a new folder with the same rows, positions and version.

Writers go on meanwhile. They wait only while what they have written is carried over.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

from tensorwire._core.dtypes import is_text
from tensorwire._core.errors import TensorwireError
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ..ops._keys import KEY_INDEXES
from ..ops._operands import entries, map_entries
from ..ops._screen import SCREEN
from ..ops._words import WORD_CODES, words_of
from ..resources.work import Work
from . import log_file, retirement
from .column_files import Quota, write_column
from .columns import OpenTables
from .committing import sole_writer
from .dictionary import Dictionary
from .folder import Folder
from .following import has_saved_index
from .log_file import LOG_NAME, START, Head, Totals
from .manifest import Manifest
from .patches import Patch
from .version import Version
from .writing import write_manifest

# Those that the old folder has are built before the new one is used, so that no reader waits.
_INDEXES = (*KEY_INDEXES, WORD_CODES, SCREEN)
# Coding so many takes some tens of megabytes.
_TEXT_ROWS_AT_ONCE = 1 << 18


def rewrite(folder: Folder, tables: OpenTables, old: Version, staging: Path, work: Work) -> bool:
    """False if the table has been replaced or deleted meanwhile."""
    name, table, path = old.table, old.folder.parent, staging / secrets.token_hex(8)
    if not old.is_current():
        return False
    # Only one retired folder is kept, so publishing would end this one's grace.
    with folder.lock():
        retirement.delete_litter(table, grace=0)
    copied = old.latest(work.lane)
    dictionaries = {each: Dictionary() for each in old.manifest.columns}
    folder.with_room(path.mkdir)
    manifest = _write_folder(folder, tables, copied, path, dictionaries, work)
    _build_indexes(tables, old, path, work)
    retirement.prepare(folder, path)
    totals = Totals(copied.id, manifest.rows or 0, manifest.nbytes)
    carrier = _Carrier(folder, tables, path, copied, totals, dictionaries, work)
    carrier.catch_up()  # So that little is left to do while the writers wait.
    with sole_writer(folder, name) as current:
        if current != old.folder.name:
            return False
        work.deadline.check()
        carrier.catch_up()
        retirement.seal(folder, old.folder, path.name)
        with folder.lock():
            retirement.publish(folder, path, table, current)
    return True


def _write_folder(
    folder: Folder,
    tables: OpenTables,
    copied: Version,
    path: Path,
    dictionaries: dict[str, Dictionary],
    work: Work,
) -> Manifest:
    quota, old, columns = Quota(work, None), copied.manifest, {}
    # All at once, while they are the latest: an earlier version takes longer to make.
    values = {name: tables.column(copied, name, work).value for name in old.columns}
    for number, name in enumerate(old.columns):
        pieces, stem = _pieces(values.pop(name)), path / str(number)
        columns[name] = write_column(folder, stem, pieces, quota, work, dictionaries[name])
    folder.write_durably(path / LOG_NAME, log_file.head_bytes(Head(START, copied.id)))
    keyed = old.keyed and old.keyed.model_copy(update={"version": copied.id})
    return write_manifest(folder, path, columns, old.skipped, keyed)


def _pieces(value: Value) -> Iterator[Value]:
    if not (is_text(value.dtype) and len(value)):
        yield value
        return
    for start in range(0, len(value), _TEXT_ROWS_AT_ONCE):
        stop = start + _TEXT_ROWS_AT_ONCE
        if isinstance(value, Ragged):
            bounds = value.offsets[start : stop + 1]
            yield Ragged._trusted(value.values[bounds[0] : bounds[-1]], bounds - bounds[0])
        else:
            yield value[start:stop]


def _build_indexes(tables: OpenTables, old: Version, path: Path, work: Work) -> None:
    files = [each.name for each in old.folder.iterdir()]
    with tables.staged(old.table, path, work) as open_column:
        for name, column in old.manifest.columns.items():
            for kind in _INDEXES:
                work.deadline.check()
                if has_saved_index(files, column.values.file, kind):
                    with suppress(TensorwireError):  # A reader who needs it will be told why.
                        open_column(name).index(work, kind)


class _Carrier:
    """Adds to the new folder's log what has been written to the old one's since it was copied."""

    def __init__(
        self,
        folder: Folder,
        tables: OpenTables,
        path: Path,
        carried: Version,
        totals: Totals,
        dictionaries: dict[str, Dictionary],
        work: Work,
    ) -> None:
        self._folder = folder
        self._tables = tables
        self._path = path
        self._carried = carried
        self._totals = totals
        self._dictionaries = dictionaries
        self._work = work

    def catch_up(self) -> None:
        latest = self._carried.latest(self._work.lane)
        log, before, now = latest.log, self._carried.state, latest.state
        if not (log and before and now) or now == before:
            return
        patches, nbytes = {}, self._totals.nbytes + now.totals.nbytes - before.totals.nbytes
        for name, number in log.numbers.items():
            for run in log.runs(number, before.patches[number], now.patches[number], inf):
                patches[number] = patch = self._recoded(latest, name, run.patch)
                nbytes += patch.words.nbytes - run.patch.words.nbytes
        totals = now.totals._replace(nbytes=nbytes)
        batch = log_file.batch_bytes(self._totals.version, totals, patches)
        head = log_file.read_head(self._path)
        log_file.append(self._folder, self._path, head, batch, totals.version)
        self._carried, self._totals = latest, totals

    def _recoded(self, latest: Version, name: str, patch: Patch) -> Patch:
        """The new folder has only the words in use, and so other codes."""
        if not latest.manifest.columns[name].words:
            return patch
        words = words_of(self._tables.column(latest, name, self._work).value)
        text = Text(entries(patch.values), words)
        codes, added = self._dictionaries[name].encode(self._work, text)
        return patch._replace(values=map_entries(patch.values, lambda _: codes), words=added)
