"""The pool's threads as a team of workers for parallel regions: loops shared in one kernel call.

Waking a thread takes as long as a short op. So a worker may spin in its kernel on the wake flag,
and go straight on to the next region. That region's caller sets the flag from inside its own
kernel, where it has released the GIL, so neither thread sleeps.
"""

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeAlias

# A body takes the region's state and a thread id, which is 0 for the caller. It returns whether the
# whole region is done.
RegionBody: TypeAlias = Callable[[Any, int], bool]

_RECRUITS = 2


class _Region:
    __slots__ = ("arrays", "body", "failures", "finished", "free_ids", "state")

    def __init__(self, body: RegionBody, state: object, arrays: object, threads: int) -> None:
        self.body, self.state, self.arrays = body, state, arrays
        self.free_ids = set(range(1, threads))
        self.failures: deque[BaseException] = deque()
        self.finished: SimpleQueue[None] = SimpleQueue()

    def take_id(self, preferred: int = 0) -> int:
        """Takes a free thread id, or gives 0 if there is none."""
        try:
            self.free_ids.remove(preferred)
        except KeyError:
            try:
                return self.free_ids.pop()
            except KeyError:
                return 0
        return preferred

    def run(self, thread_id: int) -> None:
        try:
            self.body(self.state, thread_id)
        except BaseException as failure:
            self.failures.append(failure)
        self.finished.put(None)


class Team:
    def __init__(self, submit: Callable[..., object], has_queue: Callable[[], object]) -> None:
        self._submit, self._has_queue = submit, has_queue
        # This maps each region under way to the number of workers that it wants.
        self._regions: dict[_Region, int] = {}
        # These workers are running, spinning or about to start.
        self._workers: set[object] = set()
        # A worker spins while this flag holds the epoch of its last region.
        self._wake_flag = ctypes.c_int64()
        self.wake_flag_address = ctypes.addressof(self._wake_flag)
        self.epochs = count(1)

    def run(self, body: RegionBody, state: object, arrays: object, threads: int) -> None:
        """Call body(state, 0) here, and body(state, id) on up to `threads` - 1 idle threads.

        The caller waits for the workers unless its own call says that all is done. The region
        keeps `arrays` alive while it waits, even if the caller is interrupted.
        """
        region, workers, is_done = _Region(body, state, arrays, threads), threads - 1, False
        try:
            self._regions[region] = workers
            self._recruit()
            is_done = body(state, 0)
        finally:
            self._regions.pop(region, None)
            while region.free_ids and region.take_id():
                workers -= 1
            if not is_done:
                self.stop_spinning()
                for _ in range(workers):
                    region.finished.get()
            # A failure's traceback leads back to the region and to this frame. If either kept the
            # failure, that cycle would hold the arrays until the next garbage collection.
            failures, region.failures, region.arrays = region.failures, deque(maxlen=0), None
        try:
            if failures:
                raise failures[0]
        finally:
            failures.clear()

    def stop_spinning(self) -> None:
        """Frees the spinning workers for other work."""
        self._wake_flag.value = 0

    def _recruit(self) -> None:
        """Each new worker recruits more, so a caller never spends long on waking a large team."""
        for _ in range(min(sum(self._regions.copy().values()) - len(self._workers), _RECRUITS)):
            self._workers.add(worker := object())
            with suppress(RuntimeError):  # The pool is shut down, so callers do it all.
                self._submit(self._work, worker)

    def _work(self, worker: object) -> None:
        """A worker keeps its id if it can, and with it the partition that its cache holds."""
        thread_id = 1
        try:
            self._recruit()
            while thread_id := self._work_once(thread_id):
                if self._has_queue():
                    break
        finally:
            self._workers.discard(worker)

    def _work_once(self, preferred: int) -> int:
        for region in self._regions.copy():
            if thread_id := region.take_id(preferred):
                region.run(thread_id)
                return thread_id
        return 0
