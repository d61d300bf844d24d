"""Writes one column's files, a piece at a time."""

import os
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tensorwire._core.arguments import Progress
from tensorwire._core.dtypes import (
    BFLOAT16,
    DTYPES,
    INT64,
    NAMES,
    DType,
    Shape,
    Tensor,
    is_text,
    native,
)
from tensorwire._core.errors import error
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Text
from tensorwire._core.values import Value

from ..formats import npy
from ..ops._operands import entries
from ..resources.budget import Budget
from ..resources.work import Work
from .dictionary import Dictionary
from .files import write_all
from .folder import Folder
from .manifest import StoredArray, StoredColumn, StoredWords, on_disk

_VALUES, _OFFSETS = ".npy", ".offsets.npy"
_WORDS, _WORD_OFFSETS = ".words.npy", ".words.offsets.npy"
# Converts any layout and byte order through one small buffer.
_IN_C_ORDER: dict[str, Any] = {
    "flags": ["buffered", "external_loop", "zerosize_ok"],
    "op_flags": [["readonly", "contig"]],
    "order": "C",
    "buffersize": 1 << 20,
}


class Quota(Budget):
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


def write_column(
    folder: Folder,
    stem: Path,
    pieces: Iterable[Value],
    quota: Quota,
    work: Work,
    dictionary: Dictionary | None = None,
) -> StoredColumn:
    """If it fails, it leaves no file and gives back its quota. Text is coded by `dictionary`."""
    held, stored = work.budget.held, quota.held
    try:
        column = _write(folder, stem, pieces, quota, work, dictionary or Dictionary())
    except Exception:
        for suffix in (_VALUES, _OFFSETS, _WORDS, _WORD_OFFSETS):
            stem.with_suffix(suffix).unlink(missing_ok=True)
        quota.held = stored
        raise
    finally:
        work.budget.release_to(held)
    if not column.values.nbytes:
        work.budget.check_empty(column.values.shape)
    return column


def _write(
    folder: Folder,
    stem: Path,
    pieces: Iterable[Value],
    quota: Quota,
    work: Work,
    dictionary: Dictionary,
) -> StoredColumn:
    held, offsets, words = work.budget.held, None, None
    with ExitStack() as files:

        def create(suffix: str) -> _ArrayFile:
            return files.enter_context(_ArrayFile(folder, stem.with_suffix(suffix), quota))

        def whole(suffix: str, tensor: Tensor) -> StoredArray:
            (file := create(suffix)).append(tensor)
            return file.finish()

        values = create(_VALUES)
        for piece in pieces:
            if isinstance(piece, Ragged):
                if offsets is None:
                    offsets = create(_OFFSETS)
                    offsets.append(np.zeros(1, INT64))
                ends = piece.offsets[1:]
                offsets.append(ends + values.rows if values.rows else ends)
            tensor = entries(piece)
            if is_text(tensor.dtype):
                tensor, words = dictionary.encode(work, Text.of(tensor))[0], dictionary.words
            values.append(tensor)
            work.budget.release_to(held)
            if words is not None:
                work.budget.reserve(dictionary.nbytes, "the column's different strings")
        column = StoredColumn(values=values.finish(), offsets=offsets.finish() if offsets else None)
        if words is not None:
            data, bounds = whole(_WORDS, words.data), whole(_WORD_OFFSETS, words.offsets)
            column.words = StoredWords(data=data, offsets=bounds)
    return column


class _ArrayFile(ExitStack):
    def __init__(self, folder: Folder, path: Path, quota: Quota) -> None:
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
            # By its name, since npy cannot keep the mark of numbers that came as strings.
            self._dtype, self._shape = DTYPES[NAMES[native(piece.dtype)]], piece.shape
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
