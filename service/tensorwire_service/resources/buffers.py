"""Reuses the memory of large arrays once nothing views it.

The system clears each fresh page as it is first written, which can double the time of an op.
"""

import os
import sys
import threading
from time import monotonic, sleep

import numpy as np

from tensorwire._core.dtypes import Tensor

# The C library keeps smaller blocks itself.
SMALLEST_KEPT = 1 << 20
_MOST_BYTES, _MOST_BUFFERS = 256 << 20, 8
_KEPT_SECONDS = 0.5
# A buffer serves a size that is up to this fraction smaller.
_SLACK_SHARE = 16
_CACHE_LINE = 64


class _Buffer:
    def __init__(self, nbytes: int) -> None:
        self.memory = np.empty(nbytes + _CACHE_LINE, np.uint8)
        self.nbytes, self.lent_at = nbytes, 0.0
        self._start = -self.memory.ctypes.data % _CACHE_LINE
        self._own_references = sys.getrefcount(self.memory)

    @property
    def is_free(self) -> bool:
        """Every view, even a view of a view, refers to the array that owns the memory."""
        return sys.getrefcount(self.memory) == self._own_references

    def lend(self, nbytes: int) -> Tensor:
        self.lent_at = monotonic()
        return self.memory[self._start : self._start + nbytes]


class Buffers:
    """This cache drops free buffers before it allocates, so it never raises the peak."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[_Buffer] = []
        self._is_expiring = False

    def empty(self, nbytes: int) -> Tensor:
        """Give uninitialized bytes that start on a cache line."""
        with self._lock:
            for each in reversed(self._kept):
                if 0 <= each.nbytes - nbytes <= nbytes // _SLACK_SHARE and each.is_free:
                    return each.lend(nbytes)
            self._drop_free(nbytes)
            buffer = _Buffer(nbytes)
            if nbytes <= _MOST_BYTES:
                self._keep(buffer)
            return buffer.lend(nbytes)

    def clear(self) -> None:
        with self._lock:
            self._kept = []

    def _drop_free(self, nbytes: int) -> None:
        """Drop free buffers, oldest first, until this many bytes are freed or none is left."""
        for each in [each for each in self._kept if each.is_free]:
            if nbytes > 0:
                self._kept.remove(each)
                nbytes -= each.nbytes

    def _keep(self, buffer: _Buffer) -> None:
        kept = self._kept = [*self._kept, buffer][-_MOST_BUFFERS:]
        while sum(each.nbytes for each in kept) > _MOST_BYTES:
            del kept[0]
        if not self._is_expiring:
            thread = threading.Thread(target=self._expire, name="tensorwire-buffers", daemon=True)
            try:
                thread.start()
                self._is_expiring = True
            except RuntimeError:  # Python is exiting, or has no thread to spare.
                kept.clear()

    def _expire(self) -> None:
        """Forget idle buffers. A buffer that is still viewed is freed with its last view."""
        while True:
            sleep(_KEPT_SECONDS)
            with self._lock:
                since = monotonic() - _KEPT_SECONDS
                self._kept = [each for each in self._kept if each.lent_at > since]
                if not self._kept:
                    self._is_expiring = False
                    return


BUFFERS = Buffers()
