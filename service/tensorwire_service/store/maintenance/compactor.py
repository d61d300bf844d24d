"""Decides when a table is compacted, and runs the compaction as a background task."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from mmap import PAGESIZE
from time import monotonic, sleep

from ...resources.memory import MemoryPool, Reservation
from ...resources.tuning import TUNING
from ..format.pointer import is_current
from ..fs.folder import DataFolder, StagingBusy
from ..tasks import POLL_SECONDS, Task, TaskRun, TaskRunner, background_context
from ..versions.cache import TableCache
from ..versions.generation import Generation, Superseded, Version
from .compaction import ColumnsChanged, compact

# The WAL and the dead rows may take this share of the table. With the generation that was last
# replaced, or with the next, the disk then holds the table 2 1/3 times at most.
_WASTED_SHARE = 1 / 6
# The changed pages, which each worker holds privately, may take this share or this many bytes.
_PRIVATE_SHARE, _MIN_PRIVATE_BYTES = 1 / 2, 32 << 20
# From this score on, a writer stalls after its write, so that it cannot outrun the compaction.
_STALL_SCORE = 1.5
_STALL_SECONDS, _STALLED_BYTES_A_SECOND = 0.05, 8 << 20
_MAX_POLLS = 50
# A compaction works in this much memory. It reserves only this share of a very small pool.
_SCRATCH_BYTES, _SCRATCH_SHARE = 8 << 20, 1 / 8


def compaction_score(version: Version) -> float:
    """Compaction is due at a score of 1."""
    manifest, state = version.generation.manifest, version.state
    _, rows, live = state.totals
    # This has the columns that were added or dropped too.
    sizes = {id: field.nbytes for id, field in version.generation.wal.fields.items()}
    # The strings of deleted rows still count in `live`.
    deleted = manifest.nbytes * (1 - rows / manifest.rows) if manifest.rows else 0
    dead = max(sum(sizes.values()) - live, deleted, 0)
    touched = state.patched_rows.items()
    private = sum(min(sizes.get(id, rows), PAGESIZE * count) for id, count in touched)
    # A shard or a GPU's worker has no memory pool, so only this bounds its changed pages.
    limit = version.generation.account.memory.limit
    room = min(max(_PRIVATE_SHARE * live, _MIN_PRIVATE_BYTES), limit)
    return max(
        (state.end + dead) / max(_WASTED_SHARE * live, TUNING.min_compaction_waste),
        min((private + state.memory_bytes) / room, 1),  # Writers do not stall for this.
    )


class Compactor:
    """`on_retired` is told of each table whose generation has been replaced."""

    def __init__(
        self,
        folder: DataFolder,
        cache: TableCache,
        memory_pool: MemoryPool | None,
        on_retired: Callable[[str], None],
    ) -> None:
        self.tasks = TaskRunner()
        self._folder, self._cache, self._memory_pool = folder, cache, memory_pool
        self._on_retired = on_retired
        self._retry_at: dict[str, float] = {}
        cache.on_pressure = self.start

    def consider(self, version: Version, nbytes: int) -> None:
        """Start a compaction if one is due after a write of so many bytes."""
        self.start(version.generation, score := compaction_score(version))
        if score >= _STALL_SCORE:
            seconds = _STALL_SECONDS + nbytes / _STALLED_BYTES_A_SECOND
            self.tasks.join(version.generation.table, seconds)

    def start(self, generation: Generation, score: float = 1) -> None:
        """Python waits for the task, so even programs that write once keep a table compact."""
        table = generation.table
        if score >= TUNING.compaction_score and monotonic() >= self._retry_at.get(table, 0):
            self.tasks.start(
                Task(table, f"compacting table {table}", partial(self._run, generation))
            )

    def _run(self, generation: Generation, run: TaskRun) -> None:
        self._retry_at.pop(generation.table, None)
        try:
            with suppress(Superseded), ExitStack() as stack:
                # The task waits for its memory first, so that it is not refused halfway.
                if pool := self._memory_pool:
                    scratch = stack.enter_context(closing(Reservation(pool)))
                    nbytes = min(_SCRATCH_BYTES, int(pool.capacity * _SCRATCH_SHARE))
                    while not scratch.try_cover(nbytes):
                        run.check()
                        sleep(POLL_SECONDS)
                if self._compact(generation, run):
                    self._on_retired(generation.table)
        except Exception:
            self._retry_at[generation.table] = monotonic() + TUNING.compaction_retry_seconds
            raise

    def _compact(self, old: Generation, run: TaskRun) -> bool:
        for _ in range(_MAX_POLLS):
            run.check()
            if not is_current(old.path):
                break
            try:
                with self._folder.staging(f"{old.table}.compaction") as staging:
                    return compact(self._folder, self._cache, old, staging, background_context(run))
            except ColumnsChanged:
                continue
            except StagingBusy:  # Another process is at it. This one's writers stall on this task.
                sleep(POLL_SECONDS)
        return False
