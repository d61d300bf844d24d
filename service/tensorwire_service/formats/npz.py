"""NumPy's .npz: a zip of npy files, by key."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import prod
from operator import attrgetter
from pathlib import PureWindowsPath
from typing import IO, Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import InvalidRequestError, TensorwireError, error, label, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.keys import flat_keys
from tensorwire._core.values import Value

from ..resources.budget import Budget
from ..resources.context import ExecContext
from ..resources.time_slice import SchedulingClass
from . import npy
from .contents import JOINED_FILES, Contents, Entry, pair_ragged, raw_bytes

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
MAX_MEMBERS = 16_384
_MAX_DIRECTORY_BYTES = 256 * MAX_MEMBERS
# A member takes 46 bytes or more of the directory, and about 600 as a ZipInfo.
_DIRECTORY_GROWTH = 14
# A member's ZipInfo, entry and closures take about this much.
_MEMBER_BYTES = 2048
_READ_BYTES = 1 << 20
_PIECE_BYTES = 4 << 20

# These follow the zip specification. A local header ends with the sizes of its name and extras.
_LOCAL_HEADER = struct.Struct("<26xHH")
_DESCRIPTOR_BYTES = (12, 16, 20, 24)
_END_RECORD_BYTES = 22
_MAX_NAME_BYTES = 0xFFFF


class _MemoryFile(io.RawIOBase):
    """A file over a buffer; BytesIO would copy it."""

    def __init__(self, data: memoryview, before_read: Callable[[int], None] | None) -> None:
        self.before_read = before_read
        self._data = data
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = (0, self._position, len(self._data))[whence] + offset
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        chunk = self._data[self._position : None if size < 0 else self._position + size]
        if self.before_read:
            self.before_read(len(chunk))
        self._position += len(chunk)
        return bytes(chunk)


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except InvalidRequestError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        NotImplementedError,
        OSError,
        OverflowError,
        ValueError,
    ) as cause:
        raise unreadable(f"the npz file is damaged or cut short: {str(cause)[:200]}") from None


def read(data: memoryview, ctx: ExecContext) -> Contents:
    ctx.time_slice.require(SchedulingClass.HEAVY)  # A small one can still take long to inflate.
    file: Any = _MemoryFile(data, partial(_check_directory, ctx.budget))
    with _zip_errors():
        archive = zipfile.ZipFile(file)
    file.before_read = None
    members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise _too_many_members()
    with _zip_errors():
        _check_coverage(archive, data)
    entries: dict[str, Entry] = {}
    for info in members:
        key = info.filename.removesuffix(".npy")
        if key in entries:
            raise unreadable(f"the npz file has the key {label(key)} twice")
        ctx.deadline.check()
        ctx.budget.reserve(_MEMBER_BYTES + 2 * len(key), "the npz file's directory")
        entries[key] = _entry(_Member(archive, info, data, ctx))
    return Contents(pair_ragged(entries), is_archive=True)


def _check_directory(budget: Budget, nbytes: int) -> None:
    """zipfile takes the whole directory in one read, and makes an object of every member in it."""
    if nbytes > _MAX_DIRECTORY_BYTES:
        raise _too_many_members()
    budget.ensure_room(_DIRECTORY_GROWTH * nbytes, "the npz file's directory")


def _too_many_members() -> TensorwireError:
    return error(
        "limit_exceeded",
        f"an npz file may have at most {MAX_MEMBERS:,} members, "
        f"in a directory of {_MAX_DIRECTORY_BYTES:,} bytes",
    )


def _data_start(info: zipfile.ZipInfo, data: memoryview) -> int:
    if info.header_offset < 0:
        raise ValueError("a member starts before the file")
    name_size, extra_size = _LOCAL_HEADER.unpack_from(data, info.header_offset)
    return int(info.header_offset + _LOCAL_HEADER.size + name_size + extra_size)


def _check_coverage(archive: zipfile.ZipFile, data: memoryview) -> None:
    """zipfile passes over whatever stands before, between or after the members."""
    members = sorted(archive.infolist(), key=attrgetter("header_offset"))
    starts = [*(info.header_offset for info in members), archive.start_dir]
    ends = [0, *(_data_start(info, data) + info.compress_size for info in members)]
    last_record = bytes(data[-_END_RECORD_BYTES - len(archive.comment) :])
    if not last_record.startswith(SIGNATURES[1]) or any(
        start - end not in (0, *(_DESCRIPTOR_BYTES if end else ()))
        for start, end in zip(starts, ends, strict=True)
    ):
        raise unreadable(f"the npz file's directory does not match its bytes; {JOINED_FILES}")


def _entry(member: "_Member") -> Entry:
    info = member.info
    if info.filename.endswith(".pkl"):
        return Entry.unusable("it is a pickle, as torch.save writes; save it as safetensors")
    # Only these two can be inflated a bounded amount at a time.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return Entry.unusable("its compression is not deflate; use np.savez_compressed")
    if info.flag_bits & 1:
        return Entry.unusable("it is encrypted")
    try:
        with member.opened() as (header, _):
            return Entry(member.pieces, whole=member.whole, is_spare=header.dtype.kind in "mM")
    except InvalidRequestError as refusal:
        return Entry.unusable(refusal.detail)


class _Member(NamedTuple):
    archive: zipfile.ZipFile
    info: zipfile.ZipInfo
    file: memoryview
    ctx: ExecContext

    @contextmanager
    def opened(self) -> Iterator[tuple[npy.Header, IO[bytes]]]:
        """Give the header, and a stream at the tensor's first byte. Its last read tests the CRC."""
        with _zip_errors(), self.archive.open(self.info) as stream:
            prefix = stream.read(npy.PREFIX_BYTES)
            size = npy.header_size(prefix)
            header = npy.parse_header(prefix + stream.read(size - len(prefix)))
            header.check_size(self.info.file_size - size)
            yield header, stream

    def whole(self, budget: Budget) -> Tensor:
        with self.opened() as (header, stream):
            return npy.with_known_unit(self._read(header, stream, budget), budget)

    def pieces(self, budget: Budget) -> Iterator[Tensor]:
        return (npy.with_known_unit(each, budget) for each in self._pieces(budget))

    def _pieces(self, budget: Budget) -> Iterator[Tensor]:
        with self.opened() as (header, stream):
            if header.nbytes <= _PIECE_BYTES:
                yield self._read(header, stream, budget)
            elif self.info.compress_type == zipfile.ZIP_STORED:
                self._skip(stream, header.nbytes)
                end = _data_start(self.info, self.file) + self.info.file_size
                yield header.view(self.file[end - header.nbytes : end])
            elif header.fortran_order:
                yield from self._fortran_pieces(header, budget)
            else:
                for run, _ in _runs(header, _PIECE_BYTES):
                    yield self._read(run, stream, budget)

    def _fortran_pieces(self, header: npy.Header, budget: Budget) -> Iterator[Tensor]:
        """Every run of rows is spread over the whole member, so each inflates it once."""
        width = header.dtype.itemsize
        # The previous run is still alive while the next is filled.
        for run, first in _runs(header, min(self.ctx.budget.room / 3, header.nbytes)):
            columns = budget.empty((prod(run.shape[1:]), run.shape[0] * width), np.dtype(np.uint8))
            with self.opened() as (_, stream):
                for column in columns:
                    self._skip(stream, first * width)
                    self._fill(column.data, stream)
                    self._skip(stream, (header.shape[0] - first - run.shape[0]) * width)
            yield run.view(columns.reshape(-1).data)

    def _read(self, header: npy.Header, stream: IO[bytes], budget: Budget) -> Tensor:
        data = budget.empty(header.shape, header.dtype).reshape(-1).view(np.uint8).data
        self._fill(data, stream)
        return header.view(data)

    def _fill(self, target: memoryview, stream: IO[bytes]) -> None:
        for start, chunk in self._chunks(stream, len(target)):
            target[start : start + len(chunk)] = chunk

    def _skip(self, stream: IO[bytes], nbytes: int) -> None:
        for _ in self._chunks(stream, nbytes):
            pass

    def _chunks(self, stream: IO[bytes], nbytes: int) -> Iterator[tuple[int, bytes]]:
        for start in range(0, nbytes, _READ_BYTES):
            self.ctx.deadline.check()
            chunk = stream.read(size := min(_READ_BYTES, nbytes - start))
            if len(chunk) < size:
                raise EOFError("a member is shorter than it claims")
            yield start, chunk


def _runs(header: npy.Header, nbytes: float) -> Iterator[tuple[npy.Header, int]]:
    """The header and the first row of each run of rows that is about this large."""
    rows, *element = header.shape
    step = max(int(rows * nbytes / header.nbytes), 1)
    for first in range(0, rows, step):
        yield header._replace(shape=(min(step, rows - first), *element)), first


def _leaves_folder(name: str) -> bool:
    """Say whether unzipping would leave the folder on any system. Windows drops trailing spaces."""
    path = PureWindowsPath(f"{name}.npy")
    climbs = any(part.rstrip(" ") == ".." for part in path.parts)
    # A zip file ends a name at its first NUL.
    return bool(path.anchor) or climbs or "\0" in name


def write(outputs: Mapping[str, Value], budget: Budget) -> Chunks:
    tensors = flat_keys(outputs)
    for key in tensors:
        if len(f"{key}.npy".encode()) > _MAX_NAME_BYTES:
            raise error("not_acceptable", f"the name {label(key)} is too long for npz; accept JSON")
        if _leaves_folder(key):
            detail = f"the name {label(key)} is no safe path in a zip file; accept JSON or Arrow"
            raise error("not_acceptable", detail)
    headers = [npy.header_bytes(tensor.dtype, tensor.shape) for tensor in tensors.values()]
    budget.reserve(sum(tensor.nbytes for tensor in tensors.values()), "the npz reply")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for (key, tensor), header in zip(tensors.items(), headers, strict=True):
            member = zipfile.ZipInfo(f"{key}.npy")
            member.file_size = len(header) + tensor.nbytes
            with archive.open(member, "w") as stream:
                stream.write(header)
                data = raw_bytes(tensor, budget)
                for start in range(0, len(data), _READ_BYTES):
                    stream.write(data[start : start + _READ_BYTES])
    return [file.getbuffer()]
