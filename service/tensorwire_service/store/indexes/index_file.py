"""An index's file, which has its arrays one after another, and then a checksum."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import Tensor

from ...ops.framework.stored import ArrayTypes, Index
from ...resources.deadline import Deadline
from ..format.manifest import INDEX_SUFFIX
from ..fs import files
from ..fs.errors import SHORT_OF_RESOURCES
from ..fs.folder import DataFolder
from ..fs.mapping import SourceFile, Stamp, checksum, mapped
from ..memory.buffers import ALIGNMENT

_CHECKSUM_BYTES = 4


def index_path(column_file: Path, kind: str, capacity: int | None) -> Path:
    name = kind if capacity is None else f"{kind}-for-{capacity}"
    return column_file.with_suffix(f".{name}{INDEX_SUFFIX}")


def saved_kinds(generation: Path) -> dict[str, set[str]]:
    """Return the kinds of index that are saved with a capacity, by the file of their column."""
    kinds: dict[str, set[str]] = {}
    for path in generation.glob(f"*-for-*{INDEX_SUFFIX}"):
        stem, _, name = path.stem.partition(".")
        kinds.setdefault(f"{stem}.npy", set()).add(name.rpartition("-for-")[0])
    return kinds


class BuiltIndex(NamedTuple):
    arrays: Index
    data: Tensor
    layout: "IndexLayout"
    # An index has no source if it is held in memory, or if its file could not be given its name.
    source: SourceFile | None


class IndexLayout:
    """The file has no header: its reader works out the same layout, and checks size and sum."""

    def __init__(self, arrays: ArrayTypes, origin: str, name: str) -> None:
        self.name = name
        self._arrays = {key: (shape, np.dtype(dtype)) for key, (shape, dtype) in arrays.items()}
        self._spans: dict[str, slice] = {}
        end = 0
        for key, (shape, dtype) in self._arrays.items():
            start = end + -end % ALIGNMENT
            end = start + prod(shape) * dtype.itemsize
            self._spans[key] = slice(start, end)
        self.nbytes = end + _CHECKSUM_BYTES
        # The sum starts from this, so the intact index of other data or another layout fails it.
        types = [(key, *map(int, shape), dtype.str) for key, (shape, dtype) in self._arrays.items()]
        self._seed = zlib.crc32(f"{origin}/{name}{types}".encode())

    def view(self, data: Tensor) -> Index:
        return {
            key: data[self._spans[key]].view(dtype).reshape(shape)
            for key, (shape, dtype) in self._arrays.items()
        }

    def over(self, data: Tensor, source: SourceFile | None = None) -> BuiltIndex:
        return BuiltIndex(self.view(data), data, self, source)

    def checksum(self, data: memoryview, deadline: Deadline) -> bytes:
        crc = checksum(data[:-_CHECKSUM_BYTES], deadline, self._seed)
        return crc.to_bytes(_CHECKSUM_BYTES, "little")


def load(path: Path, layout: IndexLayout, deadline: Deadline) -> BuiltIndex | None:
    """Return None if the file is missing or damaged. Kernels trust it, so every byte is checked."""
    try:
        with path.open("rb", buffering=0) as file:
            source, data = SourceFile(path, Stamp.of(file.fileno())), mapped(file)
    except OSError as cause:
        if cause.errno in SHORT_OF_RESOURCES:
            raise
        return None
    if len(data) != layout.nbytes or data[-_CHECKSUM_BYTES:] != layout.checksum(data, deadline):
        return None
    return layout.over(np.frombuffer(data, np.uint8), source)


def save(
    folder: DataFolder,
    staged: Path,
    path: Path,
    layout: IndexLayout,
    fill: Callable[[Index], None],
    deadline: Deadline,
) -> BuiltIndex:
    """The file is not synced: what a crash leaves fails its checksum, and is built again."""
    with folder.create(staged) as file:
        folder.allocate(file, layout.nbytes)
        writable, data = mapped(file, writable=True), mapped(file)
        fill(layout.view(np.frombuffer(writable, np.uint8)))
        writable[-_CHECKSUM_BYTES:] = layout.checksum(writable, deadline)
        del writable
    source = None
    with (
        suppress(OSError),
        folder.lock(),
    ):  # The generation may be gone, yet a request still use it.
        source = SourceFile(path, Stamp.of(files.rename(staged, path)))
    return layout.over(np.frombuffer(data, np.uint8), source)
