"""The file of a keyed table's changes: a head, and then a batch for each write.

The head says where the log ends, and which version that is. It moves only once a batch is durable.
So what lies beyond it was never acknowledged, and a flaw before it is damage, not a torn write.

The head has two copies. A writer takes the head's lock, syncs the second copy, and only then writes
the first. While that lock is held, readers go by the first, so none sees a write that may yet fail.
Otherwise they go by the later copy, since a crash may have lost the write of the first.
"""

import os
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from ..fs import files
from ..fs.errors import retry_stale
from ..fs.files import write_all
from ..fs.folder import DataFolder
from ..fs.mapping import mapped
from .patch import Patch, PatchSizes, encoded

WAL_NAME = "changes"
_HEAD_LOCK = f"head{files.LOCK_SUFFIX}"
_CRC = struct.Struct("<I")
_HEAD = struct.Struct("<Q8s")
_HEAD_BYTES = _HEAD.size + _CRC.size
_FIRST, _SECOND, START = 0, _HEAD_BYTES, 2 * _HEAD_BYTES
# The versions before and after, the table's rows and bytes, and how many columns it patches.
_BATCH = struct.Struct("<8s8sQQI")
# For each of those: its number, its patch's bytes and CRC, and then the `PatchSizes`.
_LISTING = struct.Struct("<IQI5Q")
# A read that meets a write of the head may find neither copy whole.
_READS_OF_HEAD = 3
# A larger patch is mapped, so that it takes no private memory.
_LARGEST_READ = 1 << 20


class Head(NamedTuple):
    end: int
    version: str


class Totals(NamedTuple):
    """Of the table, after a batch."""

    version: str
    rows: int
    nbytes: int


class PatchLocation(NamedTuple):
    """Of one patch in the file."""

    start: int
    nbytes: int
    crc: int
    sizes: PatchSizes


class Batch(NamedTuple):
    previous: str
    totals: Totals
    # By the column's number.
    places: dict[int, PatchLocation]
    end: int


def _with_crc(data: bytes) -> bytes:
    return data + _CRC.pack(zlib.crc32(data))


def _is_whole(data: bytes, size: int) -> bool:
    return len(data) == size and _with_crc(data[: -_CRC.size]) == data


def _copy_bytes(head: Head) -> bytes:
    return _with_crc(_HEAD.pack(head.end, bytes.fromhex(head.version)))


def head_bytes(head: Head) -> bytes:
    return 2 * _copy_bytes(head)


def read_head(folder: Path, known: tuple[int, str] | None = None) -> Head:
    """`known` is what an earlier call gave."""
    first, last = _read_copies(folder)
    if last in (first, known):
        return last
    with files.shared_if_free(folder / _HEAD_LOCK) as is_free:
        if not is_free:
            return _read_copies(folder)[0]
        # Its writer may have been killed before the sync. A read-only volume may refuse one.
        with suppress(OSError), (folder / WAL_NAME).open("rb") as file:
            files.sync_data(file)
        return max(_read_copies(folder))


@retry_stale
def _read_copies(folder: Path) -> tuple[Head, Head]:
    """If only one copy is whole, it stands for both."""
    descriptor = os.open(f"{folder}/{WAL_NAME}", os.O_RDONLY)
    try:
        for _ in range(_READS_OF_HEAD):
            both, heads = os.pread(descriptor, START, 0), []
            for copy in dict.fromkeys((both[:_SECOND], both[_SECOND:])):
                if _is_whole(copy, _HEAD_BYTES):
                    end, version = _HEAD.unpack_from(copy)
                    heads.append(Head(end, version.hex()))
            if heads:
                if os.fstat(descriptor).st_size < heads[0].end:
                    raise ValueError("its end is missing")
                return heads[0], heads[-1]
    finally:
        os.close(descriptor)
    raise ValueError("its head fails its checksum")


def read_batch(file: IO[bytes], start: int, columns: int) -> Batch:
    """All but its patches, which are read and checked only for the columns that are used."""
    file.seek(start)
    data = file.read(_BATCH.size)
    previous, version, rows, nbytes, count = _BATCH.unpack(data.ljust(_BATCH.size))
    size = _BATCH.size + min(count, columns) * _LISTING.size + _CRC.size
    data += file.read(size - _BATCH.size)
    if not _is_whole(data, size):
        raise ValueError(f"the batch at byte {start:,} fails its checksum")
    places, end = {}, start + size
    for column, length, crc, *sizes in _LISTING.iter_unpack(data[_BATCH.size : -_CRC.size]):
        places[column] = PatchLocation(end, length, crc, PatchSizes(*sizes))
        end += length
    return Batch(previous.hex(), Totals(version.hex(), rows, nbytes), places, end)


def read_patch(file: IO[bytes], place: PatchLocation) -> bytes | memoryview:
    data: bytes | memoryview
    if place.nbytes > _LARGEST_READ:
        data = mapped(file)[place.start : place.start + place.nbytes]
    else:
        file.seek(place.start)
        data = file.read(place.nbytes)
    if len(data) != place.nbytes or zlib.crc32(data) != place.crc:
        raise ValueError(f"the change at byte {place.start:,} fails its checksum")
    return data


def batch_bytes(previous: str, totals: Totals, patches: Mapping[int, Patch]) -> bytes:
    versions = map(bytes.fromhex, (previous, totals.version))
    heading = [_BATCH.pack(*versions, totals.rows, totals.nbytes, len(patches))]
    body: list[memoryview] = []
    for column, patch in patches.items():
        (sizes, arrays), crc = encoded(patch), 0
        for array in arrays:
            crc = zlib.crc32(array, crc)
        heading.append(_LISTING.pack(column, sum(map(len, arrays)), crc, *sizes))
        body += arrays
    return b"".join([_with_crc(b"".join(heading)), *body])


def append(folder: DataFolder, path: Path, head: Head, batch: bytes, version: str) -> None:
    """For the table's only writer.

    If it fails, the log is as it was, unless the disk also fails to take the old head back.
    """
    moved = Head(head.end + len(batch), version)
    with folder.reopen(path / WAL_NAME) as file:
        try:
            _write_at(file, _FIRST, _copy_bytes(head))  # A crash may have left it behind.
            _write_at(file, head.end, batch)
            files.sync_data(file)
        except BaseException:
            with suppress(OSError):
                file.truncate(head.end)
            raise
        with files.locked(path / _HEAD_LOCK):
            try:
                _sync_head(file, moved)
            except OSError:
                with suppress(OSError):
                    _sync_head(file, head)
                raise
            with suppress(OSError):  # The write is made, and readers can do without this copy.
                _write_at(file, _FIRST, _copy_bytes(moved))


def confirm(folder: DataFolder, path: Path, head: Head) -> None:
    """Make sure of a head whose sync may have failed. Syncing again would write nothing."""
    with folder.reopen(path / WAL_NAME) as file:
        _sync_head(file, head)


def _sync_head(file: IO[bytes], head: Head) -> None:
    _write_at(file, _SECOND, _copy_bytes(head))
    files.sync_data(file)


def _write_at(file: IO[bytes], start: int, data: bytes) -> None:
    file.seek(start)
    write_all(file, data)
