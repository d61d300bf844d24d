"""The locks over the store's state in memory. Both kinds survive a fork."""

import os
import threading

# This lock is never held across a wait or a read of the disk, since a fork waits for it.
STATE_LOCK = threading.RLock()
# A forked child has only the thread that forked, which is the one that holds the lock.
os.register_at_fork(
    before=STATE_LOCK.acquire, after_in_parent=STATE_LOCK.release, after_in_child=STATE_LOCK.release
)


class ProcessLock:
    """A lock that may be held across a read of the disk, since a forked child finds it free."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()
