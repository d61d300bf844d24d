"""Writes one array's file a piece at a time, within the table's quota."""

import os
import zlib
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
    native,
)
from tensorwire._core.errors import error

from ..formats import npy
from ..resources.budget import Budget
from ..resources.context import ExecContext
from . import fs
from .files import write_all
from .folder import DataFolder
from .manifest import ArrayMeta, on_disk
from .mapping import mapped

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
        fs.sync_file(self._file)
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
