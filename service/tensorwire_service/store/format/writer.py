"""Writes a generation's columns a piece at a time, and then its manifest."""

import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorwire._core.arguments import Progress
from tensorwire._core.dtypes import INT64, NAMES, Shape, Tensor, is_text, native
from tensorwire._core.errors import TensorwireError, error
from tensorwire._core.nulls import Datum
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import CODE, Dictionary, Text
from tensorwire._core.times import zone_of
from tensorwire._core.values import Value, entries

from ...formats import npy
from ...formats.slicing import code_runs
from ...kernels.cpu.keys.dictionary_index import DictionaryIndex
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ..fs.files import sync_file, write_all
from ..fs.folder import DataFolder
from ..fs.mapping import Stamp, mapped
from .dictionary import EMPTY_DICTIONARY, appended, encode_against, strings_of
from .manifest import (
    INDEX_SUFFIX,
    MANIFEST_NAME,
    STORED_DTYPES,
    ArrayMeta,
    ColumnMeta,
    DictionaryMeta,
    Manifest,
    on_disk,
)
from .rows import Parts, blank_mask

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
        self.is_durable = True
        self._progress = progress
        # The second count includes columns that failed and were written again.
        self._nbytes = self.written = 0
        folder.retry_if_full(path.mkdir)

    def ensure_room(self, nbytes: int) -> None:
        if self._nbytes + nbytes > self.ctx.limits.max_table_bytes:
            raise table_too_large(self.ctx.limits.max_table_bytes)

    def note_written(self, nbytes: int) -> None:
        self.ctx.deadline.check()
        self._nbytes += nbytes
        self.written += nbytes
        if self._progress:
            self._progress(self.written)

    @contextmanager
    def as_scratch(self) -> Iterator[None]:
        """What is written meanwhile is only read back, so it is not synced."""
        nbytes, self.is_durable = self._nbytes, False
        try:
            yield
        finally:
            self._nbytes, self.is_durable = nbytes, True

    def link_column(self, source: Path, column: ColumnMeta) -> bool:
        """Share a column's files with another generation, if the volume has hard links.

        Files that may have been written to are not shared, or every reader would check them.
        """
        arrays = column.all_arrays
        if any(Stamp.of(source / each.file).mtime_ns != each.mtime_ns for each in arrays):
            return False
        try:
            for each in arrays:
                os.link(source / each.file, self.path / each.file)
        except OSError:
            self.remove_column(column.id)
            return False
        for index in source.glob(f"{column.id}.*{INDEX_SUFFIX}"):
            with suppress(OSError):
                os.link(index, self.path / index.name)
        return True

    def remove_column(self, id: int) -> None:
        for path in self.path.glob(f"{id}.*"):
            path.unlink()

    def write_column(self, id: int, pieces: Iterable[Datum]) -> ColumnMeta:
        """A column that fails leaves no file, so it can be written again in another form."""
        budget, held, nbytes = self.ctx.budget, self.ctx.budget.held, self._nbytes
        try:
            column = self._write(id, pieces)
        except Exception:
            self.remove_column(id)
            self._nbytes = nbytes
            raise
        finally:
            budget.release_to(held)
        if not column.values.nbytes:
            budget.check_empty(column.values.shape)
        return column

    def _write(self, id: int, pieces: Iterable[Datum]) -> ColumnMeta:
        held, rows = self.ctx.budget.held, 0
        with ExitStack() as files:
            values = files.enter_context(_ValueWriter(self, f"{id}"))
            masks: dict[str, _ValueWriter] = {}
            for piece in pieces:
                parts = Parts.of(piece)
                values.append(parts.value)
                for name, mask in zip(Parts._fields[1:], parts[1:], strict=True):
                    if mask is not None and name not in masks:
                        stem = f"{id}.{name.replace('_', '.')}"
                        masks[name] = files.enter_context(_ValueWriter(self, stem))
                    if mask is not None:
                        masks[name].pad_to(rows, isinstance(mask, Ragged))
                        masks[name].append(mask)
                rows = values.rows
                self.ctx.budget.release_to(held)
            for name, writer in masks.items():
                writer.pad_to(rows, name == "null_entries")
            finished = {name: writer.finish(id) for name, writer in masks.items()}
            return values.finish(id).model_copy(update=finished)

    def finish(self, manifest: Manifest) -> None:
        self.folder.write_durably(self.path / MANIFEST_NAME, manifest.to_bytes())


class _ValueWriter(ExitStack):
    def __init__(self, generation: GenerationWriter, stem: str) -> None:
        super().__init__()
        self.rows = 0
        self._generation, self._stem = generation, stem
        self._values = self._create("")
        self._offsets: _ArrayWriter | None = None
        self._dictionary: _DictionaryWriter | None = None
        self._zone: str | None = None

    def _create(self, suffix: str) -> "_ArrayWriter":
        path = self._generation.path / f"{self._stem}{suffix}.npy"
        return self.enter_context(_ArrayWriter(self._generation, path))

    def append(self, piece: Value) -> None:
        values, self._zone = self._values, self._zone or zone_of(piece.dtype)
        if isinstance(piece, Ragged):
            if self._offsets is None:
                self._offsets = self._create(".offsets")
                self._offsets.append(np.zeros(1, INT64))
            ends = piece.offsets[1:]
            self._offsets.append(ends + values.rows if values.rows else ends)
        if is_text(piece.dtype):
            if self._dictionary is None:
                arrays = self._create(".words"), self._create(".words.offsets")
                self._dictionary = _DictionaryWriter(self._generation, *arrays)
            for codes in self._dictionary.encode(Text.of(entries(piece))):
                values.append(codes)
        else:
            values.append(entries(piece))
        self.rows += len(piece) if piece.ndim else 0

    def pad_to(self, rows: int, is_ragged: bool) -> None:
        """Add rows with no null to a mask."""
        for start in range(self.rows, rows, TUNING.stretch):
            self.append(blank_mask(min(TUNING.stretch, rows - start), is_ragged))

    def finish(self, id: int) -> ColumnMeta:
        return ColumnMeta(
            id=id,
            origin=secrets.token_hex(8),
            values=self._values.finish(),
            offsets=self._offsets.finish() if self._offsets else None,
            words=self._dictionary.finish() if self._dictionary else None,
            zone=self._zone,
        )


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
            self._dtype, self._shape = STORED_DTYPES[NAMES[native(piece.dtype)]], piece.shape
            self._file.truncate(0)
            self._write_header()
            self._start = self._file.tell()
        stored = on_disk(self._dtype)
        source = (
            piece if stored == self._dtype else piece.astype(self._dtype, copy=False).view(stored)
        )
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
        if self._generation.is_durable:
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
        ends, data = appended(strings_of(added), self._data.rows)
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
