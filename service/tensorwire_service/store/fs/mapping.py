"""Maps files into memory, without keeping their descriptors as Python's mmap does before 3.13."""

import ctypes
import errno
import mmap
import os
import sys
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ...resources.deadline import Deadline
from ...resources.tuning import TUNING

_CHECKSUM_BYTES = 16 << 20
_MAP_FAILED = ctypes.c_void_p(-1).value
# Python names neither. Without the second, Linux refuses a private mapping larger than its memory.
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000 if sys.platform == "linux" else 0
_addresses: set[int] = set()


class Stamp(NamedTuple):
    """A stamp changes when its file is replaced or written to."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    links: int

    @classmethod
    def of(cls, path_or_descriptor: str | os.PathLike[str] | int) -> "Stamp":
        found = os.stat(path_or_descriptor)  # noqa: PTH116
        return cls(
            found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_nlink
        )


@dataclass
class SourceFile:
    """A file that ends with some array's bytes, as it was when they were checked."""

    path: Path
    stamp: Stamp

    def is_unchanged(self, stamp: Stamp) -> bool:
        """A compaction may give the file a second name, which changes only its ctime and links."""
        if stamp.links != self.stamp.links and stamp[:3] == self.stamp[:3]:
            self.stamp = stamp
        return stamp == self.stamp


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


class _Memory:
    def __init__(self, address: int, size: int, owner: object, writable: bool) -> None:
        self._owner = owner
        data = address, not writable
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": data}


def bytes_at(address: int, size: int, owner: object, writable: bool) -> memoryview:
    """`owner` lives for as long as the result, or any view of it."""
    return np.asarray(_Memory(address, size, owner, writable)).data


class _Mapping:
    """A mapping's pages are unmapped once the last array that views them is gone."""

    def __init__(self, address: int, size: int) -> None:
        self._address, self._size = address, size
        # The module's names may be gone by the time that Python exits, so they are kept here.
        self._unmap, self._addresses = _libc().munmap, _addresses
        _addresses.add(address)

    def __del__(self) -> None:
        self._addresses.discard(self._address)
        self._unmap(self._address, self._size)


def mapped(file: IO[bytes], writable: bool = False, spare: int = 0) -> memoryview:
    """Map the whole file, which may then be closed, and `spare` more bytes for it to grow into."""
    size = os.fstat(file.fileno()).st_size + spare
    if not size:
        return memoryview(b"")
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = _map(None, size, protection, mmap.MAP_SHARED, file.fileno())
    return bytes_at(address, size, _Mapping(address, size), writable)


def mapped_privately(file: IO[bytes], spare: int) -> memoryview:
    """Map the whole file, and then so many zeros. Only the pages written to take memory."""
    whole = private_zeros((size := os.fstat(file.fileno()).st_size) + spare)
    address, flags = np.asarray(whole).ctypes.data, mmap.MAP_PRIVATE | _MAP_NORESERVE | _MAP_FIXED
    _map(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, file.fileno())
    return whole


def private_zeros(size: int) -> memoryview:
    """Only the pages written to take memory."""
    flags = mmap.MAP_PRIVATE | _MAP_NORESERVE | mmap.MAP_ANONYMOUS
    address = _map(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1)
    return bytes_at(address, size, _Mapping(address, size), writable=True)


def is_short_of_mappings() -> bool:
    """This is true well before the limit, since the system counts a private mapping as two."""
    return 3 * len(_addresses) > 2 * TUNING.max_mappings


def _map(at: int | None, size: int, protection: int, flags: int, descriptor: int) -> int:
    if len(_addresses) >= TUNING.max_mappings:
        raise OSError(errno.ENOMEM, f"{TUNING.max_mappings:,} files are mapped already")
    address: int = _libc().mmap(at, size, protection, flags, descriptor, 0)
    if address == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def checksum(data: memoryview, deadline: Deadline, initial: int = 0) -> int:
    """Return the CRC-32 of any number of bytes, and check the deadline on the way."""
    for start in range(0, len(data), _CHECKSUM_BYTES):
        deadline.check()
        initial = zlib.crc32(data[start : start + _CHECKSUM_BYTES], initial)
    return initial
