"""One immutable version of a table, mapped into memory as its columns are asked for."""

import json
import mmap
import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tensorwire._core.dtypes import DTYPES, INT64, Tensor
from tensorwire._core.errors import error, label, listed, suggestion
from tensorwire._core.ragged import Ragged, check_offsets
from tensorwire._core.values import Value

from ..formats import npy
from ..ops._stored import Index, IndexKind, Sourced
from ..resources.work import Work
from .manifest import FILE_NAME, FORMAT, Manifest, StoredArray
from .writing import on_disk


class OpenColumn:
    def __init__(self, value: Value, stamps: list[tuple[int, int, int]]) -> None:
        self.value = value
        self.stamps = stamps
        self._indexes: dict[str, Index] = {}

    def index(self, work: Work, kind: IndexKind) -> Index:
        if kind.name not in self._indexes:
            self._indexes[kind.name] = Sourced(self.value).index(work, kind)
        return self._indexes[kind.name]

    def index_if_ready(self, work: Work, kind: IndexKind) -> Index | None:
        return self.index(work, kind)


def mapped(file: IO[bytes], writable: bool = False) -> memoryview:
    if not os.fstat(file.fileno()).st_size:
        return memoryview(b"")
    access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
    return memoryview(mmap.mmap(file.fileno(), 0, access=access))


@contextmanager
def damage_to(table: str, part: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError) as cause:
        reason = cause.strerror if isinstance(cause, OSError) else str(cause).partition("\n")[0]
        detail = f"table {table} is damaged, so upload it again: {part}: {reason}"
        raise error("damaged_table", detail) from None


class Version:
    def __init__(self, table: str, folder: Path) -> None:
        self.table = table
        self.id = folder.name
        self.folder = folder
        self._open: dict[str, OpenColumn] = {}
        self._opening = threading.Lock()
        with damage_to(table, "its manifest"):
            fields = json.loads((folder / FILE_NAME).read_bytes())
            if fields["format"] > FORMAT:
                detail = f"table {table} has format {fields['format']}, which needs a newer release"
                raise error("damaged_table", detail)
            self.manifest = Manifest.model_validate(fields)

    def described(self) -> dict[str, Any]:
        columns = self.manifest.columns
        return {
            "name": self.table,
            "version": self.id,
            "nbytes": sum(array.nbytes for each in columns.values() for array in each.arrays),
            "columns": {name: each.described() for name, each in columns.items()},
            "skipped": self.manifest.skipped,
        }

    def values(self, names: Sequence[str] | None) -> dict[str, Value]:
        return {name: self.column(name).value for name in names or self.manifest.columns}

    def column(self, name: str | None) -> OpenColumn:
        name = self._named(name)
        stored = self.manifest.columns[name]
        with damage_to(self.table, f"column {label(name)}"), self._opening:
            # Reading the map of a file that has since been cut short would end the process.
            stats = [os.stat(f"{self.folder}/{array.file}") for array in stored.arrays]  # noqa: PTH116
            stamps = [(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]
            if name not in self._open or self._open[name].stamps != stamps:
                self._open[name] = OpenColumn(self._value(*stored.arrays), stamps)
            return self._open[name]

    def _named(self, name: str | None) -> str:
        names = self.manifest.columns
        if name is None and len(names) == 1:
            return next(iter(names))
        if name is None:
            detail = f"table {self.table} has the columns {listed(names)}; name one"
            raise error("invalid_input", f"{detail}, as in @{self.table}.{next(iter(names), '')}")
        if name not in names:
            raise error(
                "not_found",
                f"table {self.table} has no column {label(name)}{suggestion(name, names)}; "
                f"its columns are: {listed(names)}",
            )
        return name

    def _value(self, values: StoredArray, offsets: StoredArray | None = None) -> Value:
        tensor = self._tensor(values)
        if offsets is None:
            return tensor
        bounds = self._tensor(offsets)
        if bounds.dtype != INT64 or bounds.ndim != 1:
            raise ValueError("its offsets are not int64")
        check_offsets(bounds, len(tensor))
        return Ragged._trusted(tensor, bounds)

    def _tensor(self, stored: StoredArray) -> Tensor:
        with (self.folder / stored.file).open("rb") as file:
            data, mtime_ns = mapped(file), os.fstat(file.fileno()).st_mtime_ns
        tensor, dtype = npy.read_tensor(data), DTYPES[stored.dtype]
        found = (tensor.dtype, tensor.shape, tensor.flags.c_contiguous)
        if found != (on_disk(dtype), stored.shape, True):
            raise ValueError(f"{stored.file} does not match the manifest")
        if (
            mtime_ns != stored.mtime_ns
            and zlib.crc32(tensor.reshape(-1).view("u1").data) != stored.crc32
        ):
            raise ValueError(f"{stored.file} fails its checksum")
        return tensor.view(dtype)
