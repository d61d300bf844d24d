"""Maps a column's files as a value, and checks them. Damage raises ValueError."""

from mmap import PAGESIZE
from pathlib import Path

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.text import Dictionary, Text
from tensorwire._core.values import Value

from ...formats import npy
from ...resources.deadline import Deadline
from ...resources.tuning import TUNING
from ..fs.mapping import Stamp, checksum, mapped
from .manifest import STORED_DTYPES, ArrayMeta, ColumnMeta, on_disk


def bytes_to_check(column: ColumnMeta, stamps: list[Stamp]) -> int:
    """`read_column` reads all offsets, and any file that may have been written to."""
    pairs = zip(column.arrays, stamps, strict=True)
    touched = sum(array.nbytes for array, stamp in pairs if array.mtime_ns != stamp.mtime_ns)
    offsets = column.offsets, column.words.offsets if column.words else None
    return touched + sum(each.nbytes for each in offsets if each)


def read_column(path: Path, column: ColumnMeta, deadline: Deadline) -> Value:
    values = _read_array(path, column.values, deadline).view(column.storage_dtype)
    if column.words:
        data = _read_array(path, column.words.data, deadline)
        offsets = _read_offsets(path, column.words.offsets, len(data), deadline)
        values = Text(values, Dictionary(offsets, data, is_distinct=True)).tensor
    if column.offsets is None:
        return values
    return Ragged._trusted(values, _read_offsets(path, column.offsets, len(values), deadline))


def _read_array(path: Path, array: ArrayMeta, deadline: Deadline) -> Tensor:
    with (path / array.file).open("rb") as file:
        stamp = Stamp.of(file.fileno())
        # A process may have only so many mappings, and the smallest takes a page.
        data = memoryview(file.read()) if stamp.size <= PAGESIZE else mapped(file)
    tensor, dtype = npy.read_tensor(data), STORED_DTYPES[array.dtype]
    if (tensor.dtype, tensor.shape, tensor.flags.c_contiguous) != (
        on_disk(dtype),
        array.shape,
        True,
    ):
        raise ValueError(f"{array.file} does not match the manifest")
    body = data[len(data) - tensor.nbytes :]
    if stamp.mtime_ns != array.mtime_ns and checksum(body, deadline) != array.crc32:
        raise ValueError(f"{array.file} fails its checksum")
    return tensor.view(dtype)


def _read_offsets(path: Path, array: ArrayMeta, total: int, deadline: Deadline) -> Tensor:
    offsets = _read_array(path, array, deadline)
    if offsets.dtype != INT64 or offsets.ndim != 1:
        raise ValueError("its offsets are not int64")
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != total:
        raise ValueError("its offsets do not span its values")
    for start in range(0, len(offsets), TUNING.stretch):
        deadline.check()
        piece = offsets[start : start + TUNING.stretch + 1]
        if (piece[1:] < piece[:-1]).any():
            raise ValueError("its offsets fall")
    return offsets
