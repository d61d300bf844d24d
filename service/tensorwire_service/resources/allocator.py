"""Keeps a server's freed memory for its next requests, and returns it when idle or near its limit.

By default glibc hands each large buffer back to the system at once, so the next request pays
for fresh pages, which can double the time of a call. Another C library is left as it is.
"""

import ctypes
import mmap
import platform
import sys
from pathlib import Path

from .buffers import BUFFERS

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_idle_bytes = 0


def keep_freed_memory() -> None:
    """Call this before the process starts its threads."""
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        # A thread's own arena would keep up to the trim threshold, even after a trim.
        _glibc.mallopt(_M_ARENA_MAX, 1)
    return_freed_memory()


def return_freed_memory() -> None:
    """Call this when the process is idle. What it then holds becomes the baseline."""
    global _idle_bytes
    _trim()
    _idle_bytes = _private_bytes()


def trim_if_crowded(free_bytes: int) -> None:
    """Return freed memory to the system, if there may be more of it than is unreserved."""
    if _private_bytes() - _idle_bytes > free_bytes:
        _trim()


def _trim() -> None:
    BUFFERS.clear()
    # Arrow has an allocator of its own. Another thread may be halfway through importing it.
    if arrow_pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):
        arrow_pool().release_unused()
    if _glibc:
        _glibc.malloc_trim(0)


def _private_bytes() -> int:
    try:
        _, resident, shared, *_ = Path("/proc/self/statm").read_bytes().split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE
