"""Loops over a range that are emitted for each dtype, and which threads share by region.

Their arguments are the int64 fields of a NamedTuple, with arrays as their addresses.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tensorwire._core.dtypes import INT64

from ....resources.work import Work
from ..jit import CountsOut, kernel
from ..simd.addresses import start_of
from ..simd.emitting import I64, for_steps
from ..simd.loops import Loop, call_loop
from ..simd.memory import Memory
from .regions import FIELDS, end_chunk, leave_region, next_chunk, parallel_for

A = TypeVar("A", bound=tuple[Any, ...])


def loop_over(fields: type[A], body: Callable[[Any, Any, A, Any], None]) -> Loop:
    """A loop that emits body(context, builder, arguments, number) for each number of its turn."""

    def emit(context: Any, builder: Any, address: Any, start: Any, stop: Any) -> None:
        memory, names = Memory(context, builder, address, INT64, 1), fields._fields  # type: ignore[attr-defined]
        arguments = fields(*(memory.item(I64(at)) for at in range(len(names))))
        for_steps(builder, start, stop, 1, partial(body, context, builder, arguments))

    return Loop(3, emit)


def run_loop(
    work: Work,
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
    body = partial(_run_chunks, work, loop)
    return parallel_for(work, body, count, cost, arrays, arguments, cost_before)


@kernel(warm=["int64"])
def _run_chunks(loop: int, region: CountsOut, thread_id: int) -> bool:
    while True:
        start, stop = next_chunk(region, thread_id)
        if start >= stop:
            return leave_region(region, thread_id)
        is_refused = call_loop(loop, (start_of(region) + 8 * FIELDS, start, stop)) != 0
        end_chunk(region, start, stop, is_refused)
