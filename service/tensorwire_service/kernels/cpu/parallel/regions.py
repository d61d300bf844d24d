"""`parallel_for`: threads claim chunks of a loop inside one kernel call, with no Python in between.

`ctx.split` pays for waking a worker, and for the GIL at each chunk's end, which is most of the
time of a short op. Here the caller starts at once, a worker joins when it is awake, and the caller
goes on when the last chunk ends. So workers get only addresses, and keep no array alive.

Each thread starts on its own partition of the range, and then steals from the others. An op on
what the last op read or wrote then finds much of it in the same core's cache.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from tensorwire._core.dtypes import INT64

from ....resources.context import ExecContext
from ....resources.team import RegionBody
from ....resources.tuning import TUNING
from ..jit import CountsOut, inline, kernel
from ..simd.addresses import Address, atomic_add, atomic_load, atomic_store, pause, start_of
from ..simd.emitting import I64, for_steps
from ..simd.loops import Loop, call_loop
from ..simd.memory import Memory

# A region is an int64 array: these fields, the loop's arguments, and a cursor for each partition.
# WAKE_FLAG is the address of the team's flag, or 0 if workers are not to spin.
START, COUNT, UNFINISHED, SHORTEST, THREADS, WAKE_FLAG, EPOCH, IS_REFUSED, FIELDS = range(9)
# These fractions of the split cost are the least that is worth a worker, and the least chunk.
_PARALLEL_SHARE, _CHUNK_SHARE = 4, 64
# The deadline is checked after so many chunks' worth for each thread.
_CHUNKS_A_ROUND = 2
# A chunk is this fraction of what is left of a partition, so that all threads finish together.
_CHUNKS_LEFT = 4
# The caller spins for about 50 microseconds. A slower worker may have lost its CPU to the caller.
_CALLER_SPINS = 1 << 17
# A worker spins for a few tenths of a millisecond, which covers the Python between two ops.
_WORKER_SPINS = 1 << 14

A = TypeVar("A", bound=tuple[Any, ...])


def parallel_for(
    ctx: ExecContext,
    body: RegionBody,
    count: int,
    cost: float,
    arrays: Sequence[object],
    arguments: Sequence[int] = (),
    cost_before: Callable[[int], float] | None = None,
) -> bool:
    """Cover range(count). Gives whether any chunk refused its entries.

    `body` is a kernel that loops over `next_chunk` and returns `leave_region`. It knows `arrays`
    by their addresses. If the work is uneven, the first n items cost `cost_before(n)`.
    """
    ctx.time_slice.spend(cost)
    if cost * _PARALLEL_SHARE < TUNING.split_cost:
        region = np.array((0, count, count, count, 1, 0, 0, 0, *arguments, 0), INT64)
        body(region, 0)
        return bool(region.item(IS_REFUSED))
    shortest = max(int(count * TUNING.split_cost / (cost * _CHUNK_SHARE)), 1)
    pool, team = ctx.pool, ctx.pool.team
    # Beside a served request, the CPUs have other uses.
    wake_flag = (
        team.wake_flag_address
        if ctx.time_slice.scheduling_class is None and pool.has_a_cpu_each
        else 0
    )
    for start, stop in _rounds(count, cost, pool.threads, cost_before):
        ctx.deadline.check()
        size = stop - start
        team_size = min(pool.threads, size // shortest) or 1
        fields = start, size, size, shortest, team_size, wake_flag, next(team.epochs), 0
        region = np.array((*fields, *arguments, *(0,) * team_size), INT64)
        team.run(body, region, arrays, team_size)
        if region.item(IS_REFUSED):
            return True
    return False


def _rounds(
    count: int, cost: float, threads: int, cost_before: Callable[[int], float] | None
) -> Iterator[tuple[int, int]]:
    rounds = min(int(cost // (threads * _CHUNKS_A_ROUND * TUNING.chunk_cost)), count // threads) + 1
    if cost_before is None or rounds == 1:
        return pairwise([count * number // rounds for number in range(rounds + 1)])
    cuts = (bisect_left(range(count), cost * n / rounds, key=cost_before) for n in range(1, rounds))
    return pairwise([0, *cuts, count])


@inline
def _at(region: CountsOut, field: int) -> Address:
    return start_of(region) + 8 * field  # type: ignore[no-any-return]


@inline
def end_of_arguments(region: CountsOut) -> int:
    return len(region) - region[THREADS]  # type: ignore[no-any-return]


@inline
def next_chunk(region: CountsOut, thread_id: int) -> tuple[int, int]:
    """Gives an empty range once none is left. Without a chunk, a thread may touch only `region`."""
    team_size, count, cursors = region[THREADS], region[COUNT], end_of_arguments(region)
    if thread_id == 0 and region[WAKE_FLAG] and atomic_load(_at(region, cursors)) == 0:
        atomic_store(region[WAKE_FLAG], region[EPOCH])
    for step in range(team_size):
        partition = (thread_id + step) % team_size
        first, cursor = count * partition // team_size, _at(region, cursors + partition)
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
def end_chunk(region: CountsOut, start: int, stop: int, is_refused: bool) -> None:
    if is_refused:
        region[IS_REFUSED] = 1
    atomic_add(_at(region, UNFINISHED), start - stop)


@inline
def leave_region(region: CountsOut, thread_id: int) -> bool:
    """The caller waits a little for the last chunks, and says if they ended. A worker spins."""
    for _ in range(_WORKER_SPINS if thread_id and region[WAKE_FLAG] else 0):
        pause()
        if atomic_load(region[WAKE_FLAG]) != region[EPOCH]:
            break
    for _ in range(0 if thread_id else _CALLER_SPINS):
        if atomic_load(_at(region, UNFINISHED)) == 0:
            return True
    return False


def loop_over(fields: type[A], body: Callable[[Any, Any, A, Any], None]) -> Loop:
    """Makes a loop that emits body(context, builder, arguments, number) over a chunk's range.

    Its arguments are the int64 fields of a NamedTuple, with arrays as their addresses.
    """

    def emit(context: Any, builder: Any, address: Any, start: Any, stop: Any) -> None:
        memory, names = Memory(context, builder, address, INT64, 1), fields._fields  # type: ignore[attr-defined]
        arguments = fields(*(memory.item(I64(at)) for at in range(len(names))))
        for_steps(builder, start, stop, 1, partial(body, context, builder, arguments))

    return Loop(3, emit)


def run_loop(
    ctx: ExecContext,
    loop: int,
    count: int,
    cost: float,
    arrays: Sequence[object],
    arguments: Sequence[int],
    cost_before: Callable[[int], float] | None = None,
) -> bool:
    """Gives whether the loop refused its entries, which it does by returning 1.

    `arrays` are those whose addresses are among the arguments.
    """
    body = partial(_run_chunks, ctx, loop)
    return parallel_for(ctx, body, count, cost, arrays, arguments, cost_before)


@kernel(warm=["int64"])
def _run_chunks(loop: int, region: CountsOut, thread_id: int) -> bool:
    while True:
        start, stop = next_chunk(region, thread_id)
        if start >= stop:
            return leave_region(region, thread_id)
        is_refused = call_loop(loop, (_at(region, FIELDS), start, stop)) != 0
        end_chunk(region, start, stop, is_refused)
