"""Writes a generation's columns a piece at a time, and then its manifest."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorwire._core.arguments import Progress
from tensorwire._core.dtypes import BFLOAT16, DTYPES, INT64, NAMES, Shape, Tensor, is_text, native
from tensorwire._core.errors import TensorwireError, error
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import CODE, Dictionary, Text
from tensorwire._core.values import Value, entries

from ...formats import npy
from ...formats.slicing import code_runs
from ...kernels.cpu.keys.dictionary_index import DictionaryIndex
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..fs.files import sync_file, write_all
from ..fs.folder import DataFolder
from ..fs.mapping import mapped
from .dictionary import EMPTY_DICTIONARY, appended, encode_against
from .manifest import (
    FORMAT,
    MANIFEST_NAME,
    ArrayMeta,
    ColumnMeta,
    DictionaryMeta,
    KeyMeta,
    Manifest,
    on_disk,
)

# A smaller array is read sooner than it is mapped.
_MAX_BYTES_READ = 16 << 10
# With these options, nditer converts any layout and byte order through one small buffer.
_IN_C_ORDER: dict[str, Any] = {
    "flags": ["buffered", "external_loop", "zerosize_ok"],
    "op_flags": [["readonly", "contig"]],
    "order": "C",
    "buffersize": 1 << 20,
}
# Longer runs of text need less hashing, so they grow by one step for each so much memory.
_MEMORY_A_STEP, _MAX_STEPS = 64 << 20, 32


def table_too_large(limit: float) -> TensorwireError:
    return error("limit_exceeded", f"the table exceeds max_table_bytes, {limit:,}")


class GenerationWriter:
    """Makes the folder `path`, and fills it. `memory` is how many bytes the writing may take."""

    def __init__(
        self,
        folder: DataFolder,
        path: Path,
        ctx: ExecContext,
        memory: float,
        progress: Progress | None = None,
    ) -> None:
        self.folder, self.path, self.ctx = folder, path, ctx
        self.run_scale = int(min(max(memory / _MEMORY_A_STEP, 1), _MAX_STEPS))
        self.columns: dict[str, ColumnMeta] = {}
        self._progress = progress
        # The second count includes columns that failed and were written again.
        self._nbytes = self._written = 0
        folder.retry_if_full(path.mkdir)

    def ensure_room(self, nbytes: int) -> None:
        if self._nbytes + nbytes > self.ctx.limits.max_table_bytes:
            raise table_too_large(self.ctx.limits.max_table_bytes)

    def note_written(self, nbytes: int) -> None:
        self.ctx.deadline.check()
        self._nbytes += nbytes
        self._written += nbytes
        if self._progress:
            self._progress(self._written)

    def add_column(self, name: str, pieces: Iterable[Value]) -> None:
        """A column that fails leaves no file, so it can be added again in another form."""
        budget, held, nbytes = self.ctx.budget, self.ctx.budget.held, self._nbytes
        try:
            column = self._write(pieces)
        except Exception:
            for suffix in ("", ".offsets", ".words", ".words.offsets"):
                self._array_path(suffix).unlink(missing_ok=True)
            self._nbytes = nbytes
            raise
        finally:
            budget.release_to(held)
        if not column.values.nbytes:
            budget.check_empty(column.values.shape)
        self.columns[name] = column

    def _array_path(self, suffix: str) -> Path:
        return self.path / f"{len(self.columns)}{suffix}.npy"

    def _write(self, pieces: Iterable[Value]) -> ColumnMeta:
        held, offsets, dictionary = self.ctx.budget.held, None, None
        with ExitStack() as files:

            def create(suffix: str) -> _ArrayWriter:
                return files.enter_context(_ArrayWriter(self, self._array_path(suffix)))

            values = create("")
            for piece in pieces:
                if isinstance(piece, Ragged):
                    if offsets is None:
                        offsets = create(".offsets")
                        offsets.append(np.zeros(1, INT64))
                    ends = piece.offsets[1:]
                    offsets.append(ends + values.rows if values.rows else ends)
                if is_text(piece.dtype):
                    if dictionary is None:
                        arrays = create(".words"), create(".words.offsets")
                        dictionary = _DictionaryWriter(self, *arrays)
                    for codes in dictionary.encode(Text.of(entries(piece))):
                        values.append(codes)
                else:
                    values.append(entries(piece))
                self.ctx.budget.release_to(held)
            return ColumnMeta(
                values=values.finish(),
                offsets=offsets.finish() if offsets else None,
                words=dictionary.finish() if dictionary else None,
            )

    def finish(self, skipped: dict[str, str], keyed: KeyMeta | None) -> Manifest:
        manifest = Manifest(format=FORMAT, columns=self.columns, skipped=skipped, keyed=keyed)
        text = manifest.model_dump_json(indent=1).encode()
        self.folder.write_durably(self.path / MANIFEST_NAME, text)
        return manifest


class _ArrayWriter(ExitStack):
    def __init__(self, generation: GenerationWriter, path: Path) -> None:
        super().__init__()
        self._generation = generation
        self._path = path
        self._file = self.enter_context(generation.folder.create(path))
        self._dtype = INT64
        self._shape: Shape = (0,)
        self._nbytes = self._crc = self._start = 0
        self._mapping = memoryview(b"")

    @property
    def rows(self) -> int:
        return self._shape[0]

    def append(self, piece: Tensor) -> None:
        self._generation.ensure_room(piece.nbytes)
        if self.rows:
            self._shape = (self.rows + len(piece), *self._shape[1:])
        else:  # Until there are rows, the shape of one may not be known.
            # The name drops the mark of numbers that came as strings, which npy cannot keep.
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
            self._generation.note_written(len(data))

    def array(self) -> Tensor:
        """Return what has been appended to an array of rank 1."""
        if self._nbytes <= _MAX_BYTES_READ:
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
        sync_file(self._file)
        layout = {"file": self._path.name, "dtype": NAMES[self._dtype], "shape": self._shape}
        mtime_ns = os.fstat(self._file.fileno()).st_mtime_ns
        checks = {"nbytes": self._nbytes, "crc32": self._crc, "mtime_ns": mtime_ns}
        return ArrayMeta.model_validate(layout | checks)


class _DictionaryWriter:
    """Keeps a column's dictionary only in its files, so that it may be larger than memory."""

    def __init__(
        self, generation: GenerationWriter, data: _ArrayWriter, offsets: _ArrayWriter
    ) -> None:
        self._folder, self._ctx = generation.folder, generation.ctx
        self._data, self._offsets = data, offsets
        self._run_entries = generation.run_scale * TUNING.dictionary_run_entries
        self._run_bytes = generation.run_scale * TUNING.dictionary_run_bytes
        self._index = DictionaryIndex(EMPTY_DICTIONARY, np.empty(0, CODE), np.empty(1, INT64))
        data.append(EMPTY_DICTIONARY.data)
        offsets.append(EMPTY_DICTIONARY.offsets)

    def encode(self, text: Text) -> Iterator[Tensor]:
        """Yield the text's codes, in at least one run of rows."""
        if not (text.ndim and text.size):
            yield self._codes(text)
            return
        step = max(self._run_entries * len(text) // text.size, 1)
        for start in range(0, len(text), step):
            yield self._codes(text[start : start + step])

    def finish(self) -> DictionaryMeta:
        return DictionaryMeta(data=self._data.finish(), offsets=self._offsets.finish())

    def _codes(self, text: Text) -> Tensor:
        if text.dictionary.nbytes <= self._run_bytes or not text.size:
            return self._add(text)
        # Each string is taken once, since a long one may stand in every row.
        used, places = np.unique(text.codes, return_inverse=True)
        runs = code_runs(text.dictionary, used, self._run_bytes)
        codes = np.concatenate([self._add(Text(run, text.dictionary)) for run in runs])
        return np.asarray(codes[places]).reshape(text.shape)

    def _add(self, text: Text) -> Tensor:
        known, held = Dictionary(self._offsets.array(), self._data.array()), self._ctx.budget.held
        codes, added = encode_against(self._ctx, text, known, partial(self._find, known))
        ends, data = appended(added, self._data.rows)
        self._offsets.append(ends)
        self._data.append(data)
        self._ctx.budget.release_to(held)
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
        return self._folder.scratch(count * CODE.itemsize).view(CODE)
