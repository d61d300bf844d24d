"""NumPy's .npz: a zip of npy files, by key."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import numpy as np

from tensorwire._core.errors import InvalidRequestError, error, label, unreadable
from tensorwire._core.formats import Chunks
from tensorwire._core.formats.keys import flat_keys
from tensorwire._core.values import Value

from ..resources.budget import Budget
from . import npy
from .contents import Contents, Entry, Outputs, pair_ragged, raw_bytes

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
MAX_MEMBERS = 16_384
_READ_BYTES = 1 << 20


class _MemoryFile(io.RawIOBase):
    """A file over a buffer; BytesIO would copy it."""

    def __init__(self, data: memoryview) -> None:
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
        chunk = bytes(self._data[self._position : None if size < 0 else self._position + size])
        self._position += len(chunk)
        return chunk


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except InvalidRequestError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        OSError,
        OverflowError,
        ValueError,
    ) as cause:
        raise unreadable(f"the npz file is damaged or cut short: {str(cause)[:200]}") from None


def read(data: memoryview, budget: Budget) -> Contents:
    with _zip_errors():
        file: Any = _MemoryFile(data)
        archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise error("limit_exceeded", f"an npz file may have at most {MAX_MEMBERS:,} members")
    entries: dict[str, Entry] = {}
    for member in members:
        key = member.filename.removesuffix(".npy")
        if key in entries:
            raise unreadable(f"the npz file has the key {label(key)} twice")
        budget.reserve(npy.PREFIX_BYTES << 10)  # What reading a member's header may inflate.
        entries[key] = _entry(archive, member)
    return Contents(pair_ragged(entries))


def _entry(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Entry:
    if member.filename.endswith(".pkl"):
        return Entry.unusable("it is a pickle, as torch.save writes; save it as safetensors")
    # Only these two can be inflated a bounded amount at a time.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return Entry.unusable("its compression is not deflate; use np.savez_compressed")
    if member.flag_bits & 1:
        return Entry.unusable("it is encrypted")
    try:
        with _zip_errors(), archive.open(member) as stream:
            _header(stream, member)
    except InvalidRequestError as refusal:
        return Entry.unusable(refusal.detail)
    return Entry(partial(_pieces, archive, member))


def _header(stream: IO[bytes], member: zipfile.ZipInfo) -> npy.Header:
    prefix = stream.read(npy.PREFIX_BYTES)
    size = npy.header_size(prefix)
    header = npy.parse_header(prefix + stream.read(size - len(prefix)))
    header.check_size(member.file_size - size)
    return header


def _pieces(archive: zipfile.ZipFile, member: zipfile.ZipInfo, budget: Budget) -> list[Value]:
    with _zip_errors(), archive.open(member) as stream:
        header = _header(stream, member)
        data = budget.empty(header.shape, header.dtype).reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _READ_BYTES):
            target = data[start : start + _READ_BYTES]
            chunk = stream.read(len(target))
            if len(chunk) < len(target):
                raise EOFError("a member is shorter than it claims")
            target[:] = chunk
    return [header.view(data)]


def write(outputs: Outputs, budget: Budget) -> Chunks:
    tensors = flat_keys(outputs)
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
