"""Threads that share a loop by taking turns at it inside one kernel, with no Python in between.

`Work.split` pays for waking a helper, and for the GIL at each chunk's end, which is most of the
time of a short op. Here the caller starts at once, a helper joins when it is awake, and the caller
goes on when the last turn ends. So helpers get only addresses, and keep no array alive.
"""

import ctypes
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numba import types

from tensorwire._core.dtypes import INT64, Tensor

from ...resources import work as splitting
from ...resources.work import Work
from .intrinsics import I64, intrinsic
from .jit import CountsOut, helper

# The fields of `turns`. Turns get shorter toward the end, so that all threads finish together.
NEXT, STOP, UNFINISHED, SHORTEST, TURNS_LEFT, IS_REFUSED, FIELDS = range(7)
# As fractions of `SPLIT_COST`: the least that is worth a helper, and a turn.
_HELPED_SHARE, _TURN_SHARE = 4, 64
# The deadline is checked, and helpers are let go, after so many chunks' worth for each thread.
_CHUNKS_A_ROUND = 2
_TURNS_A_THREAD = 4
# About 50 microseconds. A turn that takes longer to end may have lost its CPU to the caller.
_PATIENCE = 1 << 17

# Called with `turns`, and whether to wait for the others'. It gives `have_ended`.
Taker: TypeAlias = Callable[[Tensor, bool], bool]
_pointer_at = ctypes.c_int64.from_address


def address_of(array: Tensor) -> int:
    """`array.ctypes.data`, in a fifth of the time. NumPy's ABI has it first after the header."""
    return _pointer_at(id(array) + object.__basicsize__).value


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

    `arguments` follow the fields of `turns`. `arrays` are those that the takers know by address.
    If the work is uneven, the first n things cost `cost_before(n)`.
    """
    work.lane.spend(cost)
    if cost * _HELPED_SHARE < splitting.SPLIT_COST:
        turns = np.array((0, count, count, count, 1, 0, *arguments), INT64)
        take(turns, False)
        return bool(turns.item(IS_REFUSED))
    shortest = max(int(count * splitting.SPLIT_COST / (cost * _TURN_SHARE)), 1)
    threads = work.pool.threads
    for start, stop in _rounds(count, cost, threads, cost_before):
        work.deadline.check()
        fields = start, stop, stop - start, shortest, threads * _TURNS_A_THREAD, 0
        turns = np.array((*fields, *arguments), INT64)
        work.pool.race(take, turns, arrays, min(threads, (stop - start) // shortest))
        if turns.item(IS_REFUSED):
            return True
    return False


def _rounds(
    count: int, cost: float, threads: int, cost_before: Callable[[int], float] | None
) -> Iterator[tuple[int, int]]:
    rounds = (
        min(int(cost // (threads * _CHUNKS_A_ROUND * splitting.CHUNK_COST)), count // threads) + 1
    )
    if cost_before is None:
        return pairwise(count * number // rounds for number in range(rounds + 1))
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


@helper
def next_turn(turns: CountsOut) -> tuple[int, int]:
    """An empty range once none is left. Until it has one, a thread may touch no other memory."""
    length = max(
        (turns[STOP] - _read_atomically(turns, NEXT)) // turns[TURNS_LEFT], turns[SHORTEST]
    )
    start = _add_atomically(turns, NEXT, length)
    return start, min(start + length, turns[STOP])


@helper
def end_turn(turns: CountsOut, start: int, stop: int, is_refused: bool) -> None:
    if is_refused:
        turns[IS_REFUSED] = 1
    _add_atomically(turns, UNFINISHED, start - stop)


@helper
def have_ended(turns: CountsOut, waits: bool) -> bool:
    for _ in range(_PATIENCE if waits else 0):  # noqa: SIM110
        if _read_atomically(turns, UNFINISHED) == 0:
            return True
    return False
