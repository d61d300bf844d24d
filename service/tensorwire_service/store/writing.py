"""Writes an upload as a version folder: which columns are kept, and in which form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.arguments import ONLY_COLUMN, Progress
from tensorwire._core.dtypes import is_float, is_spelled, is_text
from tensorwire._core.errors import (
    UnusableColumn,
    about,
    invalid_input,
    label,
    listed,
    suggestion,
    unusable,
)
from tensorwire._core.ragged import Ragged
from tensorwire._core.upload.choosing import NOT_ASKED_FOR, check_choice
from tensorwire._core.values import Value, as_uniform, describe

from ..formats.contents import Contents, Entry
from ..ops._operands import entries as entries_of
from ..resources.work import Work
from . import fs
from .column_files import Quota, write_column
from .conforming import as_sequences, required_text
from .folder import Folder
from .log_file import LOG_NAME, START, Head, head_bytes
from .manifest import FILE_NAME, FIRST_FORMAT, FORMAT, Keyed, Manifest, StoredColumn

_TEXT_LEFT_OUT = "it is text, which is kept only in a table with a key, or if columns names it"


class Choices(NamedTuple):
    """What the caller asked of an upload. None leaves each as it usually is."""

    columns: Sequence[str] | None = None
    # Empty for no key, even if the table has one.
    key: str | None = None
    ragged: Sequence[str] | None = None


class _NotUniform(Exception):
    pass


def write_version(
    folder: Folder,
    path: Path,
    contents: Contents,
    choices: Choices,
    kept: Keyed | None,
    work: Work,
    progress: Progress | None,
) -> Manifest:
    """`kept` is of the table that this replaces, if its key is to stay."""
    entries, skipped = _chosen(contents, choices.columns)
    choices = _settled(choices, kept, entries, skipped)
    if not choices.key and choices.columns is None:
        # Text is left out, so its size is no fault. Only JSON must be read to find it.
        work.budget.max_text_bytes = inf
        skipped |= {name: _TEXT_LEFT_OUT for name, entry in entries.items() if entry.is_text}
        entries = {name: entry for name, entry in entries.items() if not entry.is_text}
    work.limits.check_outputs(len(entries))
    quota = Quota(work, progress)
    quota.foresee(sum(e.decoded_bytes() for e in entries.values() if e.decoded_bytes), "")
    folder.with_room(path.mkdir)
    columns, key, ragged = {}, choices.key, choices.ragged or ()
    for number, (name, entry) in enumerate(entries.items()):
        stem = path / str(number)
        with about(f"column {label(name)}"):
            try:
                columns[name] = _write_column(folder, stem, name, entry, choices, quota, work)
            except UnusableColumn as failure:  # Such as a null among integers, far down a file.
                if choices.columns is not None or name == key or name in ragged:
                    raise
                skipped[name] = failure.detail
    if not columns:
        reasons = [f"; {label(name)}: {reason}" for name, reason in skipped.items()]
        raise invalid_input(f"there is no numeric column to store{''.join(reasons[:4])}")
    keyed = Keyed(key=key, ragged=list(ragged), version=path.name) if key else None
    if keyed:
        _check_rows(columns, keyed.key)
        folder.write_durably(path / LOG_NAME, head_bytes(Head(START, keyed.version)))
    return write_manifest(folder, path, columns, skipped, keyed)


def write_manifest(
    folder: Folder,
    path: Path,
    columns: dict[str, StoredColumn],
    skipped: dict[str, str],
    keyed: Keyed | None,
) -> Manifest:
    needs_latest = keyed or any(each.words for each in columns.values())
    format = FORMAT if needs_latest else FIRST_FORMAT
    manifest = Manifest(format=format, columns=columns, skipped=skipped, keyed=keyed)
    added_later: dict[str, Any] = {"keyed": True, "columns": {"__all__": {"words"}}}
    text = manifest.model_dump_json(indent=1, exclude=None if needs_latest else added_later)
    folder.write_durably(path / FILE_NAME, text.encode())
    fs.sync_folder(path)
    return manifest


def _chosen(
    contents: Contents, wanted: Sequence[str] | None
) -> tuple[dict[str, Entry], dict[str, str]]:
    entries = {name or ONLY_COLUMN: entry for name, entry in contents.entries.items()}
    for name in entries:
        if not name.isprintable():
            raise invalid_input(f"the column name {label(name)} has an unprintable character")
    check_choice({name: entry.problem for name, entry in entries.items()}, wanted)
    skipped, asked_for = {}, set(wanted or ())
    for name, entry in entries.items():
        if wanted is not None and name not in asked_for:
            skipped[name] = NOT_ASKED_FOR
        elif entry.problem:
            skipped[name] = entry.problem
        elif wanted is None and name.startswith("__index_level_"):
            skipped[name] = "it is an unnamed pandas index"
    return {name: entries[name] for name in wanted or entries if name not in skipped}, skipped


def _settled(
    choices: Choices, kept: Keyed | None, entries: Mapping[str, Entry], skipped: Mapping[str, str]
) -> Choices:
    """With the key and the ragged columns that hold, all of which the upload has."""
    key, ragged = kept.key if kept else choices.key, choices.ragged
    if kept and ragged is None:
        ragged = [name for name in kept.ragged if name in entries]
    for name in [*([key] if key else ()), *(ragged or ())]:
        if name not in entries:
            role = "the key" if name == key else "ragged"
            lack = f"there is no such column{suggestion(name, entries)}"
            advice = "; an empty key makes it a table without one" if kept and name == key else ""
            reason = skipped.get(name) or f"{lack}; the columns are: {listed(entries)}"
            raise invalid_input(f"{label(name)} is to be {role}, but {reason}{advice}")
    return Choices(choices.columns, key, ragged)


def _write_column(
    folder: Folder, stem: Path, name: str, entry: Entry, choices: Choices, quota: Quota, work: Work
) -> StoredColumn:
    def pieces() -> Iterator[Value]:
        for piece in entry.pieces(work.budget):
            if is_text(piece.dtype) and not choices.key and choices.columns is None:
                raise unusable(_TEXT_LEFT_OUT)
            if choices.key and not piece.ndim:
                raise invalid_input("it is one value, but a table with a key has one in each row")
            yield required_text(piece) if choices.key and is_spelled(piece.dtype) else piece

    if name == choices.key:
        return write_column(folder, stem, _as_key(pieces()), quota, work)
    if name in (choices.ragged or ()):
        return write_column(folder, stem, _as_ragged(pieces(), work), quota, work)
    try:
        shaped = _as_dense(pieces()) if choices.key else pieces()
        return write_column(folder, stem, shaped, quota, work)
    except _NotUniform:
        return write_column(folder, stem, pieces(), quota, work)


def _as_key(pieces: Iterable[Value]) -> Iterator[Value]:
    row = 0
    for piece in pieces:
        if (
            piece.ndim == 1
            and is_float(piece.dtype)
            and (gaps := np.isnan(entries_of(piece))).any()
        ):
            raise invalid_input(f"row {row + gaps.argmax()} has a null, which a key cannot be")
        if piece.ndim != 1 or not (is_text(piece.dtype) or piece.dtype.kind in "iu"):
            raise invalid_input(f"a key is one integer or text in each row, not {describe(piece)}")
        row += len(piece)
        yield piece


def _as_ragged(pieces: Iterable[Value], work: Work) -> Iterator[Value]:
    for piece in pieces:
        if piece.ndim < 2:
            raise invalid_input(f"it is to be ragged, but {describe(piece)} has no lists")
        yield as_sequences(work, piece)


def _as_dense(pieces: Iterable[Value]) -> Iterator[Value]:
    """Lists of floats that all have one length are vectors, as when pandas saves embeddings."""
    shape, has_yielded = None, False
    for piece in pieces:
        if isinstance(piece, Ragged) and len(piece):
            tensor = as_uniform(piece) if is_float(piece.dtype) and len(piece.values) else None
            if tensor is None or shape not in (None, tensor.shape[1:]):
                raise _NotUniform
            piece, shape = tensor, tensor.shape[1:]
        if not isinstance(piece, Ragged):
            has_yielded = True
            yield piece
    if not has_yielded:
        raise _NotUniform


def _check_rows(columns: Mapping[str, StoredColumn], key: str) -> None:
    for name, column in columns.items():
        if column.rows != columns[key].rows:
            raise invalid_input(
                f"column {label(name)} has {column.rows} rows, but the key has "
                f"{columns[key].rows}; in a table with a key, every column has one entry a row"
            )
