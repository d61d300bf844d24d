"""An index as bytes: its arrays one after another, and then a checksum."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor

from ...ops.framework.stored import Index
from ...resources.deadline import Deadline
from ..fs import files
from ..fs.errors import SHORT_OF_RESOURCES
from ..fs.folder import DataFolder, allocate
from ..fs.mapping import ALIGNMENT, Stamp, checksum, mapped

_CHECKSUM_BYTES = 4


class IndexLayout:
    """The file has no header: its reader works out the same layout, and checks size and sum."""

    def __init__(self, arrays: Mapping[str, tuple[Shape, DType]], source: str) -> None:
        self._arrays = {name: (shape, np.dtype(dtype)) for name, (shape, dtype) in arrays.items()}
        self._spans: dict[str, slice] = {}
        end = 0
        for name, (shape, dtype) in self._arrays.items():
            start = end + -end % ALIGNMENT
            end = start + prod(shape) * dtype.itemsize
            self._spans[name] = slice(start, end)
        self.nbytes = end + _CHECKSUM_BYTES
        # The sum starts from this, so the intact index of other data or another layout fails it.
        kinds = [(n, *map(int, shape), dtype.str) for n, (shape, dtype) in self._arrays.items()]
        self._seed = zlib.crc32(f"{source}{kinds}".encode())

    def view(self, data: Tensor) -> Index:
        return {
            name: data[self._spans[name]].view(dtype).reshape(shape)
            for name, (shape, dtype) in self._arrays.items()
        }

    def checksum(self, data: memoryview, deadline: Deadline) -> bytes:
        crc = checksum(data[:-_CHECKSUM_BYTES], deadline, self._seed)
        return crc.to_bytes(_CHECKSUM_BYTES, "little")


class MappedIndex(NamedTuple):
    data: Tensor
    # None if it could not be given its name.
    stamp: Stamp | None


def load(path: Path, layout: IndexLayout, deadline: Deadline) -> MappedIndex | None:
    """None if it is missing or damaged. Kernels trust an index, so every byte is checked."""
    try:
        with path.open("rb", buffering=0) as file:
            stamp, data = Stamp.of(file.fileno()), mapped(file)
    except OSError as cause:
        if cause.errno in SHORT_OF_RESOURCES:
            raise
        return None
    if len(data) != layout.nbytes or data[-_CHECKSUM_BYTES:] != layout.checksum(data, deadline):
        return None
    return MappedIndex(np.frombuffer(data, np.uint8), stamp)


def save(
    folder: DataFolder,
    staged: Path,
    path: Path,
    layout: IndexLayout,
    fill: Callable[[Index], None],
    deadline: Deadline,
) -> MappedIndex:
    """There is no fsync: what a crash leaves fails its checksum, and is built again."""
    with folder.create(staged) as file:
        folder.retry_if_full(partial(allocate, file, staged.parent, layout.nbytes))
        writable, data = mapped(file, writable=True), mapped(file)
        fill(layout.view(np.frombuffer(writable, np.uint8)))
        writable[-_CHECKSUM_BYTES:] = layout.checksum(writable, deadline)
        del writable
    stamp = None
    with suppress(OSError), folder.lock():  # Its version may be gone, yet a request still use it.
        stamp = Stamp.of(files.rename(staged, path))
    return MappedIndex(np.frombuffer(data, np.uint8), stamp)
