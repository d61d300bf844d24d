"""The file of a keyed table's changes: a head, and then a batch for each write.

The head says where the log ends, and which version that is. It moves only once a batch is durable.
So what lies beyond it was never acknowledged, and a flaw before it is damage, not a torn write.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from . import fs
from .files import write_all
from .folder import Folder
from .patches import Patch, Sizes, encoded

LOG_NAME = "changes"
_CRC = struct.Struct("<I")
_HEAD = struct.Struct("<Q8s")
# The head is there twice, so that a write of it which is cut short leaves one of them whole.
_HEAD_BYTES = _HEAD.size + _CRC.size
START = 2 * _HEAD_BYTES
# The versions before and after, the table's rows and bytes, and how many columns it patches.
_BATCH = struct.Struct("<8s8sQQI")
# For each of those: its number, its patch's bytes and CRC, and then the `Sizes`.
_LISTING = struct.Struct("<IQI5Q")
# A read that meets a write of the head may find neither copy whole.
_READS_OF_HEAD = 3


class Head(NamedTuple):
    end: int
    version: str


class Totals(NamedTuple):
    """Of the table, after a batch."""

    version: str
    rows: int
    nbytes: int


class Place(NamedTuple):
    """Of one patch in the file."""

    start: int
    nbytes: int
    crc: int
    sizes: Sizes


class Batch(NamedTuple):
    previous: str
    totals: Totals
    # By the column's number.
    places: dict[int, Place]
    end: int


def _sealed(data: bytes) -> bytes:
    return data + _CRC.pack(zlib.crc32(data))


def _is_whole(data: bytes, size: int) -> bool:
    return len(data) == size and _sealed(data[: -_CRC.size]) == data


def head_bytes(head: Head) -> bytes:
    return 2 * _sealed(_HEAD.pack(head.end, bytes.fromhex(head.version)))


def read_head(folder: Path) -> Head:
    descriptor = os.open(f"{folder}/{LOG_NAME}", os.O_RDONLY)
    try:
        for _ in range(_READS_OF_HEAD):
            both = os.pread(descriptor, START, 0)
            for copy in (both[:_HEAD_BYTES], both[_HEAD_BYTES:]):
                if _is_whole(copy, _HEAD_BYTES):
                    end, version = _HEAD.unpack_from(copy)
                    if os.fstat(descriptor).st_size < end:
                        raise ValueError("its end is missing")
                    return Head(end, version.hex())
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
        places[column] = Place(end, length, crc, Sizes(*sizes))
        end += length
    return Batch(previous.hex(), Totals(version.hex(), rows, nbytes), places, end)


def read_patch(file: IO[bytes], place: Place) -> bytes:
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
    return b"".join([_sealed(b"".join(heading)), *body])


@contextmanager
def locked(folder: Folder, version: Path) -> Iterator[IO[bytes]]:
    """The log, for its only writer among threads and processes. The folder's lock comes after."""
    with folder.reopen(version / LOG_NAME) as file, fs.locked(file):
        yield file


def append(file: IO[bytes], head: Head, batch: bytes, version: str) -> None:
    """If it fails, the log is as it was, unless the disk also fails to take the old head back."""
    try:
        _write_at(file, head.end, batch)
    except BaseException:
        with suppress(OSError):
            file.truncate(head.end)
        raise
    try:
        _write_at(file, 0, head_bytes(Head(head.end + len(batch), version)))
    except OSError:
        with suppress(OSError):
            _write_at(file, 0, head_bytes(head))
        raise


def _write_at(file: IO[bytes], start: int, data: bytes) -> None:
    file.seek(start)
    write_all(file, data)
    fs.sync_data(file)
