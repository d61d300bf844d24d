"""Writes one array's file a piece at a time, within the table's quota."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from math import inf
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
from tensorwire._core.text import CODE, Dictionary, Text
from tensorwire._core.values import Value

from ...formats import npy
from ...formats.slicing import code_runs
from ...kernels.cpu.keys.dictionary_index import DictionaryIndex
from ...ops.framework.operands import entries
from ...resources.budget import Budget
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..fs import files
from ..fs.files import write_all
from ..fs.folder import DataFolder, scratch_bytes
from ..fs.mapping import mapped
from .dictionary import EMPTY_DICTIONARY, appended, encode_against
from .manifest import ArrayMeta, ColumnMeta, DictionaryMeta, on_disk

# Less than this is read sooner than mapped.
_MOST_BYTES_READ = 16 << 10
# Converts any layout and byte order through one small buffer.
_IN_C_ORDER: dict[str, Any] = {
    "flags": ["buffered", "external_loop", "zerosize_ok"],
    "op_flags": [["readonly", "contig"]],
    "order": "C",
    "buffersize": 1 << 20,
}


class Quota(Budget):
    def __init__(self, ctx: ExecContext, progress: Progress | None) -> None:
        super().__init__(ctx.limits.max_table_bytes)
        self._ctx = ctx
        self._progress = progress
        self._written = 0

    def wrote(self, nbytes: int) -> None:
        self._ctx.deadline.check()
        self._written += nbytes
        if self._progress:
            self._progress(self._written)

    def ensure_room(self, nbytes: int, purpose: str) -> None:
        if self.held + nbytes > self.limit:
            raise error("limit_exceeded", f"the table exceeds max_table_bytes, {self.limit:,}")


class ArrayWriter(ExitStack):
    def __init__(self, folder: DataFolder, path: Path, quota: Quota) -> None:
        super().__init__()
        self._path = path
        self._quota = quota
        self._file = self.enter_context(folder.create(path))
        self._dtype: DType = INT64
        self._shape: Shape = (0,)
        self._nbytes = self._crc = self._start = 0
        self._mapping = memoryview(b"")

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
            self._start = self._file.tell()
        stored = on_disk(self._dtype)
        source = piece.view(stored) if self._dtype == BFLOAT16 else piece
        for chunk in np.nditer(source, op_dtypes=[stored], **_IN_C_ORDER):
            data = np.asarray(chunk).view(np.uint8).data
            write_all(self._file, data)
            self._crc = zlib.crc32(data, self._crc)
            self._nbytes += len(data)
            self._quota.wrote(len(data))

    def array(self) -> Tensor:
        """What has been appended, for an array of rank 1."""
        if self._nbytes <= _MOST_BYTES_READ:
            data = os.pread(self._file.fileno(), self._nbytes, self._start)
            return np.frombuffer(data, self._dtype)
        if self._start + self._nbytes > len(self._mapping):
            self._mapping = mapped(self._file, spare=self._nbytes)
        return np.frombuffer(self._mapping, self._dtype, self.rows, self._start)

    def _write_header(self) -> None:
        """NumPy pads a header so that its length stays the same as the first axis grows."""
        self._file.seek(0)
        write_all(self._file, npy.header_bytes(on_disk(self._dtype), self._shape))

    def finish(self) -> ArrayMeta:
        self._write_header()
        files.sync_file(self._file)
        return ArrayMeta.model_validate(
            {
                "file": self._path.name,
                "dtype": NAMES[self._dtype],
                "shape": self._shape,
                "nbytes": self._nbytes,
                "crc32": self._crc,
                "mtime_ns": os.fstat(self._file.fileno()).st_mtime_ns,
            }
        )


# Larger runs need less hashing, so a request scales them by its room, in these units.
_ROOM_A_RUN, _MOST_SCALE = 64 << 20, 32


class DictionaryWriter:
    """The words of a column that is being written. They are kept only in its files."""

    def __init__(
        self, folder: DataFolder, data: ArrayWriter, offsets: ArrayWriter, ctx: ExecContext
    ) -> None:
        self._folder = folder
        self._data, self._offsets = data, offsets
        self._ctx = ctx
        room = ctx.budget.room  # A compaction has no limit, and keeps to the smallest runs.
        scale = 1 if room == inf else min(max(int(room / _ROOM_A_RUN), 1), _MOST_SCALE)
        self._entries_at_once = scale * TUNING.dictionary_run_entries
        self._bytes_at_once = scale * TUNING.dictionary_run_bytes
        self._index = DictionaryIndex(EMPTY_DICTIONARY, np.empty(0, CODE), np.empty(1, INT64))
        data.append(EMPTY_DICTIONARY.data)
        offsets.append(EMPTY_DICTIONARY.offsets)

    def encode(self, text: Text) -> Iterator[Tensor]:
        """The text's codes, in at least one run of rows."""
        if not (text.ndim and text.size):
            yield self._codes(text)
            return
        step = max(self._entries_at_once * len(text) // text.size, 1)
        for start in range(0, len(text), step):
            yield self._codes(text[start : start + step])

    def finish(self) -> DictionaryMeta:
        return DictionaryMeta(data=self._data.finish(), offsets=self._offsets.finish())

    def _codes(self, text: Text) -> Tensor:
        if text.dictionary.nbytes <= self._bytes_at_once or not text.size:
            return self._add(text)
        # Each string is taken once, since a long one may stand in every row.
        used, places = np.unique(text.codes, return_inverse=True)
        runs = code_runs(text.dictionary, used, self._bytes_at_once)
        codes = np.concatenate([self._add(Text(run, text.dictionary)) for run in runs])
        return np.asarray(codes[places]).reshape(text.shape)

    def _add(self, text: Text) -> Tensor:
        budget, known = self._ctx.budget, Dictionary(self._offsets.array(), self._data.array())
        held = budget.held
        codes, added = encode_against(self._ctx, text, known, partial(self._find, known))
        ends, data = appended(added, self._data.rows)
        self._offsets.append(ends)
        self._data.append(data)
        budget.release_to(held)
        return codes

    def _find(self, known: Dictionary, sought: Dictionary) -> Tensor:
        ctx, indexed = self._ctx, len(self._index.dictionary)
        if (count := DictionaryIndex.slots_for(len(known))) > len(self._index.slots):
            self._index = DictionaryIndex(known, self._slots(count), self._index.seed)
            self._index.fill(ctx)
        else:
            self._index = self._index._replace(dictionary=known)
            self._index.add(ctx, indexed)
        ctx.budget.reserve(CODE.itemsize * min(count, TUNING.max_dictionary_slots))
        return self._index.find(ctx, sought)

    def _slots(self, count: int) -> Tensor:
        if count <= TUNING.max_dictionary_slots:
            return np.empty(count, CODE)
        return scratch_bytes(self._folder, count * CODE.itemsize).view(CODE)


_VALUES, _OFFSETS = ".npy", ".offsets.npy"
_WORDS, _WORD_OFFSETS = ".words.npy", ".words.offsets.npy"


def write_column(
    folder: DataFolder, stem: Path, pieces: Iterable[Value], quota: Quota, ctx: ExecContext
) -> ColumnMeta:
    """If it fails, it leaves no file and gives back its quota."""
    held, stored = ctx.budget.held, quota.held
    try:
        column = _write(folder, stem, pieces, quota, ctx)
    except Exception:
        for suffix in (_VALUES, _OFFSETS, _WORDS, _WORD_OFFSETS):
            stem.with_suffix(suffix).unlink(missing_ok=True)
        quota.held = stored
        raise
    finally:
        ctx.budget.release_to(held)
    if not column.values.nbytes:
        ctx.budget.check_empty(column.values.shape)
    return column


def _write(
    folder: DataFolder, stem: Path, pieces: Iterable[Value], quota: Quota, ctx: ExecContext
) -> ColumnMeta:
    held, offsets, dictionary = ctx.budget.held, None, None
    with ExitStack() as stack:

        def create(suffix: str) -> ArrayWriter:
            return stack.enter_context(ArrayWriter(folder, stem.with_suffix(suffix), quota))

        values = create(_VALUES)
        for piece in pieces:
            if isinstance(piece, Ragged):
                if offsets is None:
                    offsets = create(_OFFSETS)
                    offsets.append(np.zeros(1, INT64))
                ends = piece.offsets[1:]
                offsets.append(ends + values.rows if values.rows else ends)
            if is_text(piece.dtype):
                if dictionary is None:
                    dictionary = DictionaryWriter(
                        folder, create(_WORDS), create(_WORD_OFFSETS), ctx
                    )
                for codes in dictionary.encode(Text.of(entries(piece))):
                    values.append(codes)
            else:
                values.append(entries(piece))
            ctx.budget.release_to(held)
        return ColumnMeta(
            values=values.finish(),
            offsets=offsets.finish() if offsets else None,
            words=dictionary.finish() if dictionary else None,
        )
