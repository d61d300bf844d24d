"""Tunes glibc's allocator for a server. With another C library, nothing happens.

By default glibc hands each large buffer back to the system at once, so the next request pays
for fresh pages, which can double the time of a call.
"""

import ctypes
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def return_freed_memory() -> None:
    if arrow := sys.modules.get("pyarrow"):  # It has an allocator of its own.
        arrow.default_memory_pool().release_unused()
    if _glibc:
        _glibc.malloc_trim(0)
