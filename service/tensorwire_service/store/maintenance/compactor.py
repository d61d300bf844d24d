"""Decides when a keyed table's changes are written into new files, on a thread of their own."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from mmap import PAGESIZE
from time import monotonic, sleep

from ...resources.context import ExecContext
from ...resources.deadline import Deadline
from ...resources.limits import Limits
from ...resources.memory import Reservation
from ...resources.tuning import TUNING
from ..fs.folder import DataFolder, StagingBusy
from ..indexes.building import ONE_THREAD
from ..locks import STATE_LOCK
from ..versions.cache import TableCache
from ..versions.generation import Superseded, Version, is_current, log_bytes
from .compaction import rewrite

logger = logging.getLogger("tensorwire")

# Of the table. With the folder that was last replaced, or with the next, the disk then holds it
# 2 1/3 times at most.
_WASTED_SHARE = 1 / 6
# Of the table too: the changed pages, which each worker holds privately.
_UNSHARED_SHARE = 1 / 2
# Less than these is not worth a dozen fsyncs.
_LEAST_UNSHARED = 32 << 20
# Once it is this far past due, a writer pauses after its write, so as not to outrun the compaction.
_OVERDUE = 1.5
_PAUSE_SECONDS, _PAUSED_BYTES_A_SECOND = 0.05, 8 << 20
_POLL_SECONDS, _POLLS = 0.02, 50
# A compaction works in this much memory. Of a very small ledger it claims only this share.
_SCRATCH_BYTES, _SCRATCH_SHARE = 8 << 20, 1 / 8


def compaction_score(version: Version) -> float:
    """At 1, compaction is due."""
    manifest, state = version.manifest, version.state
    if state is None:
        return 0
    _, rows, live = state.totals
    written = manifest.nbytes
    # The words of deleted rows still count in `live`.
    dead = max(written - live, written * (1 - rows / manifest.rows) if manifest.rows else 0, 0)
    touched = zip(manifest.columns.values(), state.patched_rows, strict=True)
    unshared = sum(min(column.nbytes, PAGESIZE * count) for column, count in touched)
    unshared += log_bytes(state)
    # A shard or a GPU's worker has no ledger, and so only this bounds its changed pages.
    room = min(max(_UNSHARED_SHARE * live, _LEAST_UNSHARED), version.account.memory.limit)
    return max(
        (state.end + dead) / max(_WASTED_SHARE * live, TUNING.min_compaction_waste),
        # Writers are not slowed down for this.
        min(unshared / room, 1),
    )


@dataclass
class _Compaction:
    thread: threading.Thread
    deadline: Deadline
    process: int = field(default_factory=os.getpid)


class Compactor:
    """`on_retired` is told each table whose folder has been replaced."""

    def __init__(
        self, folder: DataFolder, tables: TableCache, on_retired: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._tables = tables
        self._on_retired = on_retired
        self._running: dict[str, _Compaction] = {}
        self._next_try: dict[str, float] = {}
        self._is_stopped = False
        tables.compact = self._ensure_running

    def consider(self, version: Version, written: int) -> None:
        """After a write of so many bytes."""
        ripe = compaction_score(version)
        running = self._ensure_running(version, ripe)
        if running and ripe >= _OVERDUE:
            running.thread.join(_PAUSE_SECONDS + written / _PAUSED_BYTES_A_SECOND)

    def _ensure_running(self, version: Version, score: float = 1) -> _Compaction | None:
        if score < TUNING.compaction_score or monotonic() < self._next_try.get(version.table, 0):
            return None
        with STATE_LOCK:
            running = self._running.get(version.table)
            if not self._is_stopped and (running is None or running.process != os.getpid()):
                running = self._start(version)
        return running

    def _start(self, version: Version) -> _Compaction | None:
        deadline = Deadline()
        # Python waits for it, so even programs that make one write each keep a table compact.
        thread = threading.Thread(
            target=self._run, args=[version, deadline], name="tensorwire-compaction", daemon=False
        )
        try:
            thread.start()
        except RuntimeError:  # The write has succeeded, and the next will try again.
            return None
        self._running[version.table] = running = _Compaction(thread, deadline)
        return running

    def _run(self, version: Version, deadline: Deadline) -> None:
        name = version.table
        try:
            self._next_try.pop(name, None)
            with self._scratch_claimed(deadline):
                if self._compact(version, ExecContext(ONE_THREAD, Limits(), deadline=deadline)):
                    self._on_retired(name)
        except Exception as failure:
            if not (isinstance(failure, Superseded) or deadline.is_abandoned):
                logger.warning("compacting table %s failed: %s", name, failure)
                self._next_try[name] = monotonic() + TUNING.compaction_retry_seconds
        finally:
            with STATE_LOCK:
                del self._running[name]

    @contextmanager
    def _scratch_claimed(self, deadline: Deadline) -> Iterator[None]:
        """It waits for its working memory first, so that it is not turned away halfway."""
        if (memory_pool := self._tables.memory.memory_pool) is None:
            yield
            return
        with closing(Reservation(memory_pool)) as claim:
            while not claim.try_cover(
                min(_SCRATCH_BYTES, int(memory_pool.capacity * _SCRATCH_SHARE))
            ):
                deadline.check()
                sleep(_POLL_SECONDS)
            yield

    def _compact(self, version: Version, ctx: ExecContext) -> bool:
        for _ in range(_POLLS):
            ctx.deadline.check()
            if not is_current(version.folder):
                break
            try:
                with self._folder.staging(f"{version.table}.compaction") as staging:
                    return rewrite(self._folder, self._tables, version, staging, ctx)
            except (
                StagingBusy
            ):  # By another process. This thread is what its own writers pause for.
                sleep(_POLL_SECONDS)
        return False

    def stop(self) -> None:
        with STATE_LOCK:
            self._is_stopped = True
            for each in self._running.values():
                each.deadline.is_abandoned = True

    def wait(self) -> None:
        with STATE_LOCK:
            threads = [each.thread for each in self._running.values()]
        for thread in threads:
            thread.join()
