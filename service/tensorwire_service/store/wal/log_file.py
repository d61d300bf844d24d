"""The WAL's file, which has a head, and then one or more batches for each mutation.

The head says where the log ends, and which version that is. It moves only once a batch is durable.
So what lies beyond it was never acknowledged, and a flaw before it is damage, not a torn write.

The head has two copies. A writer takes the head's lock, syncs the second copy, and only then writes
the first. While that lock is held, readers go by the first, so none sees a write that may yet fail.
Otherwise they go by the later copy, since a crash may have lost the write of the first.
"""

import os
import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import IO, NamedTuple

from ..format.manifest import Manifest
from ..format.schema import Field
from ..fs import files
from ..fs.errors import retry_stale
from ..fs.files import write_all
from ..fs.folder import DataFolder
from ..fs.mapping import mapped
from .patch import Patch, PatchSizes, encode_patch

WAL_NAME = "changes"
_HEAD_LOCK = f"head{files.LOCK_SUFFIX}"
_CRC = struct.Struct("<I")
_HEAD = struct.Struct("<Q8s")
_HEAD_BYTES = _HEAD.size + _CRC.size
_FIRST, _SECOND, START = 0, _HEAD_BYTES, 2 * _HEAD_BYTES
# A batch's header has the versions before and after, the table's rows and bytes, and a count.
_BATCH = struct.Struct("<8s8sQQI")
# It then lists so many patches, each with its field's id, its bytes, its CRC and its `PatchSizes`.
_LISTING = struct.Struct("<IQI5Q")
# This id lists a new manifest, and this bit of an id marks a move. Format 2 has no such field, so
# a release that knows only that one fails on them, reads the manifest again, and finds the format.
# A move that lists no bytes has those of the move before it, as all columns of a delete do.
MANIFEST_ID, _MOVE = 2**32 - 1, 2**31
# A read that meets a write of the head may find neither copy whole.
_READS_OF_HEAD = 3
# A larger patch is mapped, so that it takes no private memory.
_MAX_BYTES_READ = 1 << 20


class Head(NamedTuple):
    end: int
    version: str


class Totals(NamedTuple):
    """The table as a batch leaves it."""

    version: str
    rows: int
    nbytes: int


class PatchLocation(NamedTuple):
    start: int
    nbytes: int
    crc: int
    sizes: PatchSizes
    is_move: bool


class Record(NamedTuple):
    """A patch or a manifest, as a batch lists it."""

    id: int
    sizes: PatchSizes
    arrays: list[memoryview]
    is_move: bool = False

    @classmethod
    def of_patch(cls, field: Field, patch: Patch) -> "Record":
        return cls(field.id, *encode_patch(patch), patch.is_move)

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> "Record":
        return cls(MANIFEST_ID, PatchSizes(0, 0, 0, 0, 0), [memoryview(manifest.to_bytes())])


class Batch(NamedTuple):
    previous: str
    totals: Totals
    # The keys are the ids of fields.
    locations: dict[int, PatchLocation]
    end: int


def _with_crc(data: bytes) -> bytes:
    return data + _CRC.pack(zlib.crc32(data))


def _is_whole(data: bytes, size: int) -> bool:
    return len(data) == size and _with_crc(data[: -_CRC.size]) == data


def _copy_bytes(head: Head) -> bytes:
    return _with_crc(_HEAD.pack(head.end, bytes.fromhex(head.version)))


def create(folder: DataFolder, path: Path, version: str) -> None:
    folder.write_durably(path / WAL_NAME, 2 * _copy_bytes(Head(START, version)))


def read_head(path: Path, known: tuple[int, str] | None = None) -> Head:
    """`known` is what an earlier call gave."""
    first, last = _read_copies(path)
    if last in (first, known):
        return last
    with files.shared_if_free(path / _HEAD_LOCK) as is_free:
        if not is_free:
            return _read_copies(path)[0]
        # The writer may have been killed before its sync. A read-only volume may refuse ours.
        with suppress(OSError), (path / WAL_NAME).open("rb") as file:
            files.sync_data(file)
        return max(_read_copies(path))


@retry_stale
def _read_copies(path: Path) -> tuple[Head, Head]:
    """If only one copy is whole, it stands for both."""
    descriptor = os.open(f"{path}/{WAL_NAME}", os.O_RDONLY)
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


def read_batch(file: IO[bytes], start: int, stop: int) -> Batch:
    """Read a batch's header. Its patches are read and checked only for the columns in use."""
    file.seek(start)
    data = file.read(_BATCH.size)
    previous, version, rows, nbytes, count = _BATCH.unpack(data.ljust(_BATCH.size))
    size = _BATCH.size + min(count, (stop - start) // _LISTING.size) * _LISTING.size + _CRC.size
    data += file.read(size - _BATCH.size)
    if not _is_whole(data, size):
        raise ValueError(f"the batch at byte {start:,} fails its checksum")
    locations, end, move = {}, start + size, None
    for id, length, crc, *sizes in _LISTING.iter_unpack(data[_BATCH.size : -_CRC.size]):
        is_move = _MOVE <= id < MANIFEST_ID
        location = PatchLocation(end, length, crc, PatchSizes(*sizes), is_move)
        if is_move:
            location = move = location if length or not move else move
        locations[id - _MOVE * is_move] = location
        end += length
    return Batch(previous.hex(), Totals(version.hex(), rows, nbytes), locations, end)


def read_patch(file: IO[bytes], location: PatchLocation) -> memoryview:
    start, nbytes, crc = location[:3]
    if nbytes > _MAX_BYTES_READ:
        data = mapped(file)[start : start + nbytes]
    else:
        file.seek(start)
        data = memoryview(file.read(nbytes))
    if len(data) != nbytes or zlib.crc32(data) != crc:
        raise ValueError(f"the change at byte {start:,} fails its checksum")
    return data


def _batch_bytes(previous: str, totals: Totals, records: Iterable[Record]) -> bytes:
    listings, body, last_move = [], [], None
    for id, sizes, arrays, is_move in records:
        if is_move:
            move = sizes, b"".join(arrays)
            arrays, last_move = [] if move == last_move else arrays, move
        crc = 0
        for array in arrays:
            crc = zlib.crc32(array, crc)
        listings.append(_LISTING.pack(id + _MOVE * is_move, sum(map(len, arrays)), crc, *sizes))
        body += arrays
    versions = map(bytes.fromhex, (previous, totals.version))
    header = _BATCH.pack(*versions, totals.rows, totals.nbytes, len(listings))
    return b"".join([_with_crc(b"".join([header, *listings])), *body])


def _batches(
    previous: str, totals: Totals, records: Iterable[Record], most: float
) -> Iterator[bytes]:
    """The head never stops between these, so nobody sees the versions before the last."""
    batch: dict[int, Record] = {}
    nbytes = 0
    for record in records:
        if record.id in batch or nbytes >= most:
            partway = totals._replace(version=secrets.token_hex(8))
            yield _batch_bytes(previous, partway, batch.values())
            previous, batch, nbytes = partway.version, {}, 0
        batch[record.id] = record
        nbytes += sum(map(len, record.arrays))
    yield _batch_bytes(previous, totals, batch.values())


def append(
    folder: DataFolder,
    path: Path,
    head: Head,
    totals: Totals,
    records: Iterable[Record],
    batch_bytes: float = inf,
) -> int:
    """Append one mutation, and return its size. The caller is the table's only writer.

    If this fails, the log is as it was, unless the disk also fails to take the old head back.
    """
    moved = Head(head.end, totals.version)
    with folder.reopen(path / WAL_NAME) as file:
        try:
            _write_at(file, _FIRST, _copy_bytes(head))  # A crash may have left this copy old.
            for batch in _batches(head.version, totals, records, batch_bytes):
                _write_at(file, moved.end, batch)
                moved = Head(moved.end + len(batch), totals.version)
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
    return moved.end - head.end


def confirm(folder: DataFolder, path: Path, head: Head) -> None:
    """Write again a head whose sync may have failed, since a second sync alone would do nothing."""
    with folder.reopen(path / WAL_NAME) as file:
        _sync_head(file, head)


def _sync_head(file: IO[bytes], head: Head) -> None:
    _write_at(file, _SECOND, _copy_bytes(head))
    files.sync_data(file)


def _write_at(file: IO[bytes], start: int, data: bytes) -> None:
    file.seek(start)
    write_all(file, data)
