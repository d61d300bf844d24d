"""`parallel_for`: threads claim chunks of a kernel's range, with no Python in between.

The caller starts at once, a worker joins when it is awake, and the caller goes on when the last
chunk ends. So workers get only addresses, and keep no array alive.

Each thread starts on its own partition of the range, and then steals from the others. An op on
what the last op read or wrote then finds much of it in the same core's cache.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorwire._core.dtypes import INT64, DType

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ..jit import CountsOut, Kernel, inline, kernel
from ..simd.addresses import (
    Address,
    atomic_add,
    atomic_load,
    atomic_store,
    copy_bytes,
    int64_at,
    on_stack,
    pause,
    start_of,
)
from ..simd.blocks import aligned
from ..simd.calls import FAILED, MOST_WORDS, as_words, call_kernel, words_at
from ..simd.emitting import CACHE_LINE

# This is the whole cost or, for uneven work, a function that gives the cost of the first n rows.
Cost: TypeAlias = float | Callable[[int], float]

# A region is an int64 array: these fields, the kernel's arguments, and each partition's cursor.
# It covers COUNT tiles from START. WAKE_FLAG is the team's, or 0 if workers are not to spin.
START, COUNT, UNFINISHED, SHORTEST, THREADS, WAKE_FLAG, EPOCH, OUTCOME = range(8)
# Each thread's scratch lies SCRATCH_PITCH bytes after the last one's.
KERNEL, SCRATCH_PITCH, ROWS, COLUMNS, HEIGHT, WIDTH, FIELDS = range(8, 15)
# The address of a last array is this far from the end of the arguments.
_LAST_ADDRESS = 3
# These fractions of the split cost are worth a worker that sleeps, and one that may be spinning.
_SLEEPING_SHARE, _SPINNING_SHARE = 4, 8
# This fraction of the split cost is the least chunk.
_CHUNK_SHARE = 64
# The deadline is checked after so many chunks' worth for each thread.
_CHUNKS_A_ROUND = 2
# A chunk is this fraction of what is left of a partition, so that all threads finish together.
_CHUNKS_LEFT = 4
# The caller spins for about 50 microseconds. A slower worker may have lost its CPU to the caller.
_CALLER_SPINS = 1 << 17
# A worker spins for a few tenths of a millisecond, which covers the Python between two ops.
_WORKER_SPINS = 1 << 14


def parallel_for(
    ctx: ExecContext,
    body: Kernel,
    arguments: Sequence[Any],
    rows: int,
    cost: Cost,
    *,
    columns: int = 0,
    height: int = 1,
    width: int = 0,
    scratch: tuple[int, DType] | None = None,
    holding: object = None,
) -> bool:
    """Covers range(rows) with body(*arguments, start, stop). Gives whether a call returned true.

    Chunks are whole bands of `height` rows. With `columns`, the kernel also takes `left` and
    `right`, which are at most `width` apart. With `scratch`, it takes each thread's own
    array of that size and dtype before `start`. `holding` has the arrays that it knows by address.
    """
    total = cost(rows) if callable(cost) else cost
    ctx.time_slice.spend(total)
    if not rows:
        return False
    width, pool = width or TUNING.max_band_items // min(height, rows) or 1, ctx.pool
    # Beside a served request, the CPUs have other uses.
    spins = pool.has_a_cpu_each and ctx.time_slice.scheduling_class is None
    is_short = total * (_SPINNING_SHARE if spins else _SLEEPING_SHARE) < TUNING.split_cost
    if columns <= width and (is_short or (pool.threads == 1 and total < TUNING.chunk_cost)):
        if scratch:
            arguments = *arguments, aligned(*scratch)
        bounds = (0, rows, 0, columns) if columns else (0, rows)
        return bool(body.compiled(ctx, arguments)(*arguments, *bounds))

    tiles, across, team, pitch = -(-rows // height), 1, pool.team, 0
    if columns:  # Tiles are equally wide. A few bands are cut narrower, so each thread has one.
        across = max(-(-columns // width), 1 if is_short else -(-pool.threads // tiles))
        width = min(width, -(-columns // (across * TUNING.column_group)) * TUNING.column_group)
        tiles *= (across := -(-columns // width))
    shortest = tiles if is_short else int(tiles * TUNING.split_cost / total) // _CHUNK_SHARE or 1
    threads = min(pool.threads, tiles // shortest) or 1
    if scratch:
        count, dtype = scratch
        pitch = -(-count * dtype.itemsize // CACHE_LINE) * CACHE_LINE
        arguments = *arguments, aligned(threads * pitch // dtype.itemsize, dtype)[:count]
    shared = body.address(ctx, arguments), pitch, rows, columns, height, width, *as_words(arguments)

    start, stops = 0, [tiles]
    if pauses := int(total // (threads * _CHUNKS_A_ROUND * TUNING.chunk_cost)):
        # A round has a tile for each thread at least, or some would sit idle.
        stops = _round_ends(cost, rows, height, across, min(pauses + 1, tiles // threads))
    for stop in stops:
        ctx.deadline.check()
        size = stop - start
        team_size = min(threads, size // shortest) or 1
        fields = start, size, size, shortest, team_size, spins and team.wake_flag_address
        region = np.array((*fields, next(team.epochs), 0, *shared, *(0,) * team_size), INT64)
        team.run(_run_chunks.compiled(ctx, ()), region, (arguments, holding), team_size)
        if outcome := region.item(OUTCOME):
            if outcome == FAILED:
                raise IndexError("a kernel failed one of Numba's bounds checks")
            return True
        start = stop
    return False


def _round_ends(cost: Cost, rows: int, height: int, across: int, rounds: int) -> list[int]:
    """Cuts the tiles into rounds of about the same cost."""
    tiles = -(-rows // height) * across
    if not callable(cost):
        return [tiles * n // rounds for n in range(1, rounds + 1)]

    def cost_before(tile: int) -> float:
        top, part = divmod(tile, across)
        above = cost(top * height)
        return above + (cost(min((top + 1) * height, rows)) - above) * part / across

    shares = (cost(rows) * n / rounds for n in range(1, rounds))
    return [*(bisect_left(range(tiles), each, key=cost_before) for each in shares), tiles]


@inline
def _at(region: CountsOut, field: int) -> Address:
    return start_of(region) + 8 * field  # type: ignore[no-any-return]


@inline
def _next_chunk(region: CountsOut, thread_id: int) -> tuple[int, int]:
    """Gives an empty range once none is left. Without a chunk, a thread may touch only `region`."""
    team_size, count = region[THREADS], region[COUNT]
    for step in range(team_size):
        partition = (thread_id + step) % team_size
        first, cursor = count * partition // team_size, _at(region, len(region) - 1 - partition)
        size = count * (partition + 1) // team_size - first
        left = size - atomic_load(cursor)
        if left > 0:
            length = max(left // _CHUNKS_LEFT, region[SHORTEST])
            taken = atomic_add(cursor, length)
            if taken < size:
                start = region[START] + first
                return start + taken, start + min(taken + length, size)
    return 0, 0


@inline
def _leave(region: CountsOut, thread_id: int) -> bool:
    """The caller waits a little for the last chunks, and says if they ended. A worker spins."""
    for _ in range(_WORKER_SPINS if thread_id and region[WAKE_FLAG] else 0):
        pause()
        if atomic_load(region[WAKE_FLAG]) != region[EPOCH]:
            break
    for _ in range(0 if thread_id else _CALLER_SPINS):
        if atomic_load(_at(region, UNFINISHED)) == 0:
            return True
    return False


@kernel(warm=["int64"])
def _run_chunks(region: CountsOut, thread_id: int) -> bool:
    if thread_id == 0 and region[WAKE_FLAG]:
        atomic_store(region[WAKE_FLAG], region[EPOCH])
    room, count = on_stack(8 * MOST_WORDS), len(region) - region[THREADS] - FIELDS
    copy_bytes(room, _at(region, FIELDS), 8 * count)
    words, bounds = int64_at(room), int64_at(room + 8 * count)
    if region[SCRATCH_PITCH]:
        words[count - _LAST_ADDRESS] += thread_id * region[SCRATCH_PITCH]
    rows, columns, height, width = region[ROWS], region[COLUMNS], region[HEIGHT], region[WIDTH]
    across = max((columns + width - 1) // width, 1)
    while True:
        start, stop = _next_chunk(region, thread_id)
        if start >= stop:
            return _leave(region, thread_id)
        bands = stop - start if across == 1 else 1
        for tile in range(start, stop, bands):
            top, left = tile // across * height, tile % across * width
            bounds[0], bounds[1] = top, min(top + bands * height, rows)
            bounds[2], bounds[3] = left, min(left + width, columns)
            outcome = call_kernel(region[KERNEL], words_at(room))
            if outcome:
                region[OUTCOME] = outcome
        atomic_add(_at(region, UNFINISHED), start - stop)
