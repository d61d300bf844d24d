"""Threads that share a loop by taking turns at it inside one kernel, with no Python in between.

`Work.split` pays for waking a helper, and for the GIL at each chunk's end, which is most of the
time of a short op. Here the caller starts at once, a helper joins when it is awake, and the caller
goes on when the last turn ends. So helpers get only addresses, and keep no array alive.

Each thread has a seat, with its own stretch of the range, and helps with the others' after that.
An op on what the last one read or wrote then finds much of it in the same core's cache.
"""

import ctypes
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tensorwire._core.dtypes import INT64, Tensor

from ....resources import work as splitting
from ....resources.crew import Taker
from ....resources.work import Work
from ..jit import CountsOut, helper
from ..simd.intrinsics import I64, call_llvm, intrinsic

# The fields of `turns`. A kernel's arguments follow, and then how much of each stretch is taken.
# BELL is the address of the crew's, or 0 if helpers are not to linger.
START, COUNT, UNFINISHED, SHORTEST, SEATS, BELL, RING, IS_REFUSED, FIELDS = range(9)
# As fractions of `SPLIT_COST`: the least that is worth a helper, and a turn.
_HELPED_SHARE, _TURN_SHARE = 4, 64
# The deadline is checked after so many chunks' worth for each thread.
_CHUNKS_A_ROUND = 2
# A turn is this fraction of what is left of a stretch, so that all threads finish together.
_TURNS_LEFT = 4
# About 50 microseconds. A turn that takes longer to end may have lost its CPU to the caller.
_PATIENCE = 1 << 17
# A few tenths of a millisecond, in pauses: time for the Python between two ops.
_LINGERING = 1 << 14

_pointer_at = ctypes.c_int64.from_address
_HEADER_BYTES = object.__basicsize__


def address_of(array: Tensor) -> int:
    """`array.ctypes.data`, in a fifth of the time. NumPy's ABI has it first after the header."""
    return _pointer_at(id(array) + _HEADER_BYTES).value


def share_turns(
    work: Work,
    take: Taker,
    count: int,
    cost: float,
    arrays: Sequence[object],
    arguments: Sequence[int] = (),
    cost_before: Callable[[int], float] | None = None,
) -> bool:
    """Cover range(count). Gives whether any turn refused its entries.

    `take` is a kernel that goes on with `next_turn` and gives `leave`. `arrays` are those that it
    knows by address. If the work is uneven, the first n things cost `cost_before(n)`.
    """
    work.lane.spend(cost)
    if cost * _HELPED_SHARE < splitting.SPLIT_COST:
        turns = np.array((0, count, count, count, 1, 0, 0, 0, *arguments, 0), INT64)
        take(turns, 0)
        return bool(turns.item(IS_REFUSED))
    shortest = max(int(count * splitting.SPLIT_COST / (cost * _TURN_SHARE)), 1)
    pool, crew = work.pool, work.pool.crew
    # Beside a served request, the CPUs have other uses.
    bell = crew.bell_address if work.lane.weight is None and pool.has_a_cpu_each else 0
    for start, stop in _rounds(count, cost, pool.threads, cost_before):
        work.deadline.check()
        seats = min(pool.threads, (stop - start) // shortest) or 1
        fields = start, stop - start, stop - start, shortest, seats, bell, next(crew.rings), 0
        turns = np.array((*fields, *arguments, *(0,) * seats), INT64)
        crew.race(take, turns, arrays, seats)
        if turns.item(IS_REFUSED):
            return True
    return False


def _rounds(
    count: int, cost: float, threads: int, cost_before: Callable[[int], float] | None
) -> Iterator[tuple[int, int]]:
    rounds = (
        min(int(cost // (threads * _CHUNKS_A_ROUND * splitting.CHUNK_COST)), count // threads) + 1
    )
    if cost_before is None or rounds == 1:
        return pairwise([count * number // rounds for number in range(rounds + 1)])
    cuts = (bisect_left(range(count), cost * n / rounds, key=cost_before) for n in range(1, rounds))
    return pairwise([0, *cuts, count])


@intrinsic
def _add_atomically(_: Any, turns: Any, _field: Any, _term: Any) -> Any:
    """Gives the field as it was."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(turns)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "seq_cst")

    return types.int64(turns, types.int64, types.int64), emit


@intrinsic
def _read_atomically(_: Any, turns: Any, _field: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(turns)(context, builder, arguments[0]).data
        return builder.load_atomic(builder.gep(data, [arguments[1]]), "acquire", 8, typ=I64)

    return types.int64(turns, types.int64), emit


@intrinsic
def _ring(_: Any, _bell: Any, _ring: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        bell = builder.inttoptr(arguments[0], I64.as_pointer())
        builder.atomic_rmw("xchg", bell, arguments[1], "release")

    return types.void(types.int64, types.int64), emit


@intrinsic
def _listen(_: Any, _bell: Any) -> Any:
    """The last ring, after a pause that leaves the core to its other hardware thread."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if builder.module.triple.startswith("x86"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        bell = builder.inttoptr(arguments[0], I64.as_pointer())
        return builder.load_atomic(bell, "acquire", 8, typ=I64)

    return types.int64(types.int64), emit


@helper
def end_of_arguments(turns: CountsOut) -> int:
    return len(turns) - turns[SEATS]  # type: ignore[no-any-return]


@helper
def next_turn(turns: CountsOut, seat: int) -> tuple[int, int]:
    """An empty range once none is left. Until it has one, a thread may touch no other memory."""
    seats, count, cursors = turns[SEATS], turns[COUNT], end_of_arguments(turns)
    if seat == 0 and turns[BELL] and _read_atomically(turns, cursors) == 0:
        _ring(turns[BELL], turns[RING])
    for step in range(seats):
        stretch = (seat + step) % seats
        first, field = count * stretch // seats, cursors + stretch
        size = count * (stretch + 1) // seats - first
        left = size - _read_atomically(turns, field)
        if left > 0:
            length = max(left // _TURNS_LEFT, turns[SHORTEST])
            taken = _add_atomically(turns, field, length)
            if taken < size:
                return turns[START] + first + taken, turns[START] + first + min(
                    taken + length, size
                )
    return 0, 0


@helper
def end_turn(turns: CountsOut, start: int, stop: int, is_refused: bool) -> None:
    if is_refused:
        turns[IS_REFUSED] = 1
    _add_atomically(turns, UNFINISHED, start - stop)


@helper
def leave(turns: CountsOut, seat: int) -> bool:
    """The caller waits a little for the last turns, and says if they ended. A helper lingers."""
    for _ in range(_LINGERING if seat and turns[BELL] else 0):
        if _listen(turns[BELL]) != turns[RING]:
            break
    for _ in range(0 if seat else _PATIENCE):  # noqa: SIM110
        if _read_atomically(turns, UNFINISHED) == 0:
            return True
    return False
