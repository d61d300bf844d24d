"""Writes an upload's columns as a version folder, a piece at a time."""

import os
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tensorwire._core.arguments import ONLY_COLUMN, Progress
from tensorwire._core.dtypes import BFLOAT16, INT64, NAMES, DType, Shape, Tensor, native
from tensorwire._core.errors import (
    UnusableColumn,
    about,
    error,
    invalid_input,
    label,
)
from tensorwire._core.ragged import Ragged
from tensorwire._core.upload.choosing import NOT_ASKED_FOR, check_choice

from ..formats import npy
from ..formats.contents import Contents, Entry
from ..resources.budget import Budget
from ..resources.work import Work
from .files import sync_folder, write_all
from .folder import Folder
from .manifest import FILE_NAME, FORMAT, Manifest, StoredArray, StoredColumn, on_disk

_VALUES, _OFFSETS = ".npy", ".offsets.npy"
# Converts any layout and byte order through one small buffer.
_IN_C_ORDER: dict[str, Any] = {
    "flags": ["buffered", "external_loop", "zerosize_ok"],
    "op_flags": [["readonly", "contig"]],
    "order": "C",
    "buffersize": 1 << 20,
}


def write_version(
    folder: Folder,
    path: Path,
    contents: Contents,
    wanted: Sequence[str] | None,
    work: Work,
    progress: Progress | None,
) -> Manifest:
    entries, skipped = _chosen(contents, wanted)
    work.limits.check_outputs(len(entries))
    quota = _Quota(work, progress)
    quota.foresee(sum(e.decoded_bytes() for e in entries.values() if e.decoded_bytes), "")
    folder.with_room(path.mkdir)
    columns = {}
    for number, (name, entry) in enumerate(entries.items()):
        stem, held, stored = path / str(number), work.budget.held, quota.held
        with about(f"column {label(name)}"):
            try:
                columns[name] = _write_column(folder, stem, entry, quota, work)
            except UnusableColumn as failure:  # Such as a null among integers, far down a file.
                if wanted is not None:
                    raise
                skipped[name] = failure.detail
                for suffix in (_VALUES, _OFFSETS):
                    stem.with_suffix(suffix).unlink(missing_ok=True)
                work.budget.release_to(held)
                quota.held = stored
    if not columns:
        reasons = [f"; {label(name)}: {reason}" for name, reason in skipped.items()]
        raise invalid_input(f"there is no numeric column to store{''.join(reasons[:4])}")
    manifest = Manifest(format=FORMAT, columns=columns, skipped=skipped)
    folder.write_durably(path / FILE_NAME, manifest.model_dump_json(indent=1).encode())
    sync_folder(path)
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


class _Quota(Budget):
    def __init__(self, work: Work, progress: Progress | None) -> None:
        super().__init__(work.limits.max_table_bytes)
        self._work = work
        self._progress = progress
        self._written = 0

    def wrote(self, nbytes: int) -> None:
        self._work.deadline.check()
        self._written += nbytes
        if self._progress:
            self._progress(self._written)

    def foresee(self, nbytes: int, purpose: str) -> None:
        if self.held + nbytes > self.limit:
            raise error("limit_exceeded", f"the table exceeds max_table_bytes, {self.limit:,}")


def _write_column(
    folder: Folder, stem: Path, entry: Entry, quota: _Quota, work: Work
) -> StoredColumn:
    held = work.budget.held
    with ExitStack() as files:
        values = files.enter_context(_ArrayFile(folder, stem.with_suffix(_VALUES), quota))
        offsets = None
        for piece in entry.pieces(work.budget):
            if isinstance(piece, Ragged):
                if offsets is None:
                    offsets = files.enter_context(
                        _ArrayFile(folder, stem.with_suffix(_OFFSETS), quota)
                    )
                    offsets.append(np.zeros(1, INT64))
                ends = piece.offsets[1:]
                offsets.append(ends + values.rows if values.rows else ends)
            values.append(piece.values if isinstance(piece, Ragged) else piece)
            work.budget.release_to(held)
        stored = StoredColumn(values=values.finish(), offsets=offsets.finish() if offsets else None)
    if not stored.values.nbytes:
        work.budget.check_empty(stored.values.shape)
    return stored


class _ArrayFile(ExitStack):
    def __init__(self, folder: Folder, path: Path, quota: _Quota) -> None:
        super().__init__()
        self._path = path
        self._quota = quota
        self._file = self.enter_context(folder.create(path))
        self._dtype: DType = INT64
        self._shape: Shape = (0,)
        self._nbytes = self._crc = 0

    @property
    def rows(self) -> int:
        return self._shape[0]

    def append(self, piece: Tensor) -> None:
        self._quota.reserve(piece.nbytes)
        if self.rows:
            self._shape = (self.rows + len(piece), *self._shape[1:])
        else:  # Until there are rows, the shape of one may not be known.
            self._dtype, self._shape = native(piece.dtype), piece.shape
            self._file.truncate(0)
            self._write_header()
        stored = on_disk(self._dtype)
        source = piece.view(stored) if self._dtype == BFLOAT16 else piece
        for chunk in np.nditer(source, op_dtypes=[stored], **_IN_C_ORDER):
            data = np.asarray(chunk).view(np.uint8).data
            write_all(self._file, data)
            self._crc = zlib.crc32(data, self._crc)
            self._nbytes += len(data)
            self._quota.wrote(len(data))

    def _write_header(self) -> None:
        """NumPy pads a header so that its length stays the same as the first axis grows."""
        self._file.seek(0)
        write_all(self._file, npy.header_bytes(on_disk(self._dtype), self._shape))

    def finish(self) -> StoredArray:
        self._write_header()
        os.fsync(self._file.fileno())
        return StoredArray.model_validate(
            {
                "file": self._path.name,
                "dtype": NAMES[self._dtype],
                "shape": self._shape,
                "nbytes": self._nbytes,
                "crc32": self._crc,
                "mtime_ns": os.fstat(self._file.fileno()).st_mtime_ns,
            }
        )
