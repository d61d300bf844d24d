"""The kernels of a parallel region: how its caller and the team's workers meet, and claim chunks.

The caller starts at once, and a worker joins when it is awake. Each thread starts on its own
partition of the range, and then steals from the others. An op on what the last op read or wrote
then finds much of it in the same core's cache.
"""

from ....resources.context import ExecContext
from ....resources.team import (
    ACQUIRE,
    DONE_LOCK,
    IS_ASLEEP,
    LINE_WORDS,
    MAILBOX,
    MAY_SPIN,
    RELEASE,
    TEAM,
    WAKE_LOCK,
)
from ..jit import inline, kernel, noinline
from ..simd.addresses import (
    Address,
    atomic_add,
    atomic_load,
    atomic_store,
    compare_and_swap,
    copy_bytes,
    int64_at,
    on_stack,
    pause,
    start_of,
)
from ..simd.calls import MOST_WORDS, call_kernel, words_at
from ..simd.emitting import CACHE_LINE
from ..simd.intrinsics import keep_small
from ..simd.loops import call_loop

# A region is these int64 fields, and then the kernel's arguments. It covers COUNT tiles from START.
START, COUNT, SHORTEST, THREADS, KERNEL = range(5)
# Each thread's scratch lies SCRATCH_PITCH bytes after the last one's.
SCRATCH_PITCH, ROWS, COLUMNS, HEIGHT, WIDTH, ARGUMENTS, FIELDS = range(5, 12)
# While it runs, these follow. Each partition has a cursor, on a cache line of its own.
_TEAM, _OUTCOME = FIELDS + MOST_WORDS, FIELDS + MOST_WORDS + 1
_CURSORS = 8 * _OUTCOME + CACHE_LINE & -CACHE_LINE
# The address of a last array is this far from the end of the arguments.
_LAST_ADDRESS = 3
# A mailbox holds 0, the address of a region on offer, or that address plus one of these.
_TAKEN, _AWAITED = 1, 2
# Each thread offers the region to so many more, so that none spends long on waking a large team.
_RECRUITS = 4
# A chunk is this fraction of what is left of a partition, so that all threads finish together.
_CHUNKS_LEFT = 4
# The caller spins for about 50 microseconds. A slower worker may have lost its CPU to the caller.
_CALLER_SPINS = 1 << 11
# A worker spins for a few tenths of a millisecond, which covers the Python between two ops.
_WORKER_SPINS = 1 << 14


def team_size(ctx: ExecContext, threads: int) -> int:
    """How many threads can run a region now. A worker stands in for an idle thread of the pool."""
    if threads > TEAM.size:
        TEAM.grow(threads, _work.compiled(ctx, ()))
    return min(1 + ctx.pool.idle, TEAM.size)


@inline
def _field(team: Address, thread_id: int, field: int) -> Address:
    return team + 8 * (LINE_WORDS * thread_id + field)


@inline
def _use_lock(team: Address, function: int, thread_id: int, lock: int) -> None:
    call_loop(int64_at(team)[function], (atomic_load(_field(team, thread_id, lock)), 1))


@kernel(warm=["int64"])
def run_region(fields: bytes, team: int, most_threads: int, spins: bool) -> int:
    """Gives the last outcome of a chunk that was not 0. No worker touches the region afterwards."""
    threads = min(int64_at(start_of(fields))[THREADS], most_threads)
    region = on_stack(_CURSORS + threads * CACHE_LINE)
    copy_bytes(region, start_of(fields), len(fields))
    words = int64_at(region)
    words[THREADS], words[_TEAM], words[_OUTCOME] = threads, team, 0
    for partition in range(threads):
        int64_at(region + _CURSORS + partition * CACHE_LINE)[0] = 0
    if threads > 1 and atomic_load(_field(team, 0, MAY_SPIN)) != spins:
        atomic_store(_field(team, 0, MAY_SPIN), spins)
    _run_chunks(region, 0)
    # Only a thread of a lower id recruits a worker, so one that is dismissed in order stays so.
    for thread_id in range(1, threads):
        _dismiss(team, thread_id, region)
    return atomic_load(region + 8 * _OUTCOME)


@inline
def _dismiss(team: Address, thread_id: int, region: Address) -> None:
    """Withdraws the offer, or waits until the worker has finished its chunks."""
    mailbox = _field(team, thread_id, MAILBOX)
    if atomic_load(mailbox) == region:
        compare_and_swap(mailbox, region, 0)
    for _ in range(_CALLER_SPINS):
        if atomic_load(mailbox) != region + _TAKEN:
            return
        pause()
    if compare_and_swap(mailbox, region + _TAKEN, region + _AWAITED):
        _use_lock(team, ACQUIRE, thread_id, DONE_LOCK)
        atomic_store(mailbox, 0)


@kernel(warm=["int64"])
def _work(team: int, thread_id: int) -> None:
    """This is a worker's whole life."""
    mailbox, is_asleep = _field(team, thread_id, MAILBOX), _field(team, thread_id, IS_ASLEEP)
    spins = 0
    while team:
        region = atomic_load(mailbox)
        if _is_offer(region) and compare_and_swap(mailbox, region, region + _TAKEN):
            _run_chunks(region, thread_id)
            if not compare_and_swap(mailbox, region + _TAKEN, 0):
                _use_lock(team, RELEASE, thread_id, DONE_LOCK)
            spins = 0
        elif spins < _WORKER_SPINS and atomic_load(_field(team, 0, MAY_SPIN)):
            pause()
            spins += 1
        else:
            # Whoever clears the flag releases the lock, unless that is the worker itself.
            atomic_store(is_asleep, 1)
            if not (_is_offer(atomic_load(mailbox)) and atomic_store(is_asleep, 0)):
                _use_lock(team, ACQUIRE, thread_id, WAKE_LOCK)
            spins = 0


@inline
def _is_offer(mail: int) -> bool:
    return mail != 0 and mail % CACHE_LINE == 0


@inline
def _recruit(region: Address, thread_id: int) -> None:
    """This is done before each chunk, since a worker may have been in another region."""
    team, first = int64_at(region)[_TEAM], _RECRUITS * thread_id + 1
    for recruit in range(first, min(first + _RECRUITS, int64_at(region)[THREADS])):
        mailbox = _field(team, recruit, MAILBOX)
        is_offered = not atomic_load(mailbox) and compare_and_swap(mailbox, 0, region)
        if is_offered and atomic_store(_field(team, recruit, IS_ASLEEP), 0):
            _use_lock(team, RELEASE, recruit, WAKE_LOCK)


@inline
def _next_chunk(region: Address, partition: int) -> tuple[int, int]:
    """Gives an empty range once the partition has none left."""
    fields, cursor = int64_at(region), region + _CURSORS + partition * CACHE_LINE
    first = fields[COUNT] * partition // fields[THREADS]
    size = fields[COUNT] * (partition + 1) // fields[THREADS] - first
    left = size - atomic_load(cursor)
    if left <= 0:
        return 0, 0
    length = max(left // _CHUNKS_LEFT, fields[SHORTEST])
    taken, start = atomic_add(cursor, length), fields[START] + first
    return start + taken, start + min(taken + length, size)


@noinline
def _run_chunks(region: Address, thread_id: int) -> None:
    keep_small()
    fields, room = int64_at(region), on_stack(8 * MOST_WORDS)
    threads, count = fields[THREADS], fields[ARGUMENTS]
    copy_bytes(room, region + 8 * FIELDS, 8 * count)
    words, bounds = int64_at(room), int64_at(room + 8 * count)
    if fields[SCRATCH_PITCH]:
        words[count - _LAST_ADDRESS] += thread_id * fields[SCRATCH_PITCH]
    rows, columns, height, width = fields[ROWS], fields[COLUMNS], fields[HEIGHT], fields[WIDTH]
    across, step = max((columns + width - 1) // width, 1), 0
    while step < threads:
        start, stop = _next_chunk(region, (thread_id + step) % threads)
        if start >= stop:
            step += 1
            continue
        _recruit(region, thread_id)
        bands = stop - start if across == 1 else 1
        for tile in range(start, stop, bands):
            top, left = tile // across * height, tile % across * width
            bounds[0], bounds[1] = top, min(top + bands * height, rows)
            bounds[2], bounds[3] = left, min(left + width, columns)
            outcome = call_kernel(fields[KERNEL], words_at(room))
            if outcome:
                fields[_OUTCOME] = outcome
