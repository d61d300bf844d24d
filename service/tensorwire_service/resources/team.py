"""The process's team of workers, which join parallel regions: loops shared in one kernel call.

A worker stays in one kernel for life, so it never takes the GIL. It is offered a region through
its mailbox. Between regions it sleeps on a lock, but it may spin first, since waking a thread
takes as long as a short op.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

MOST_THREADS = 1024
# The team's memory has a line of int64 for each thread id. Two cache lines travel together.
LINE_WORDS = 16
# Id 0 is a region's caller. Its line has whether workers may spin, and CPython's lock functions.
MAY_SPIN, ACQUIRE, RELEASE = range(3)
# A worker's line has its mailbox, a lock that it sleeps on, and one that a caller sleeps on.
MAILBOX, IS_ASLEEP, WAKE_LOCK, DONE_LOCK = range(4)


def _c_function(name: str, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *parameters)((name, ctypes.pythonapi))


_calloc = _c_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)
_new_lock = _c_function("PyThread_allocate_lock")
_acquire = _c_function("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)
_release = _c_function("PyThread_release_lock", ctypes.c_void_p)


class Team:
    def __init__(self) -> None:
        self._start()
        if hasattr(os, "register_at_fork"):  # A child has none of the workers.
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        # This is never freed, since a worker may still be spinning when Python exits.
        line_bytes = 8 * LINE_WORDS
        self.address = _calloc(MOST_THREADS + 1, line_bytes) + line_bytes - 1 & -line_bytes
        self.lines = (ctypes.c_int64 * LINE_WORDS * MOST_THREADS).from_address(self.address)
        self._shared = self.lines[0]
        for field, function in ((ACQUIRE, _acquire), (RELEASE, _release)):
            self._shared[field] = ctypes.cast(function, ctypes.c_void_p).value or 0
        # This counts the caller too.
        self.size = 1
        self._lock = threading.Lock()

    def grow(self, size: int, work: Callable[[int, int], None]) -> None:
        """Each new worker calls work(address, thread id). The system may allow fewer than asked."""
        with self._lock, suppress(RuntimeError):
            for thread_id in range(self.size, min(size, MOST_THREADS)):
                line = self.lines[thread_id]
                for field in (WAKE_LOCK, DONE_LOCK):
                    if not line[field]:
                        _acquire(lock := _new_lock(), 1)
                        line[field] = lock
                arguments = self.address, thread_id
                threading.Thread(None, work, "tensorwire-team", arguments, daemon=True).start()
                self.size += 1

    def stop_spinning(self) -> None:
        """Frees the CPUs of the spinning workers for other threads."""
        self._shared[MAY_SPIN] = 0


TEAM = Team()
