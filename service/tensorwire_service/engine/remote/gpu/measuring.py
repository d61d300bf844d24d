"""Inside the GPU worker: times a few kinds of work on the device and on the CPU."""

import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tensorwire._core.dtypes import Tensor

from ....kernels.cuda.memory import MEMORY, OverLimit
from ....kernels.cuda.runtime import sized, wait_for_kernels
from ....kernels.cuda.search import has_tensor_cores
from ....kernels.cuda.tensor import fetched
from ....kernels.drivers import is_in_gpu_worker
from ....resources.context import ExecContext
from ....search.params import SearchParams
from ...program import Program
from ...shape_inference import InferredProgram
from .rates import Speeds
from .trials import Indexed, program_of, random_rows, run

_WIDTH, _QUERIES, _REPEATS = sized(128, 2), sized(64, 2), sized(5, 1)
# Each size has eight times the rows. The last has 128 MiB, which few CPUs hold in their caches.
_ROWS = [sized(64, 2) * 8**power for power in range(sized(5, 2))]
# A time that is this much above the first is well clear of the noise, so the sizes stop there.
_ENOUGH_SECONDS = 0.01

_STREAMING = program_of(lambda p, x: {"best": p.argmax(x), "total": p.sum(p.abs(x), axis=1)})
_MULTIPLYING = program_of(lambda p, x: {"scores": x[:_QUERIES] @ x.T})


class _Trial(NamedTuple):
    work: Callable[[], object]
    size: float


def speeds(ctx: ExecContext, host: ExecContext) -> Speeds:
    """Measures the device of `ctx`. `host` builds the indexes."""
    fixed, cost = _line(partial(_plan, ctx, _STREAMING))
    _, product_cost = _line(partial(_plan, ctx, _MULTIPLYING))
    scan = one = many = 0.0
    if has_tensor_cores():
        scan, one = _line(partial(_search, ctx, host, 1))
        _, many = _line(partial(_search, ctx, host, _QUERIES))
    a_query = max(many - one, 0) / (_QUERIES - 1)
    step = fixed / len(_STREAMING.steps)
    return Speeds(step, cost, product_cost, scan, max(one - a_query, 0), a_query)


def time_for_a_cost(ctx: ExecContext) -> float:
    return _line(partial(_plan, ctx, _STREAMING))[1]


def _plan(ctx: ExecContext, program: Program, x: Tensor) -> _Trial:
    no_columns: Any = None
    steps = InferredProgram(program, {"x": x}, no_columns, ctx).steps.values()
    work = partial(run, ctx, program, fetched(x) if is_in_gpu_worker(ctx) else x)
    return _Trial(work, sum(each.cost or 0 for each in steps))


def _search(ctx: ExecContext, host: ExecContext, queries: int, x: Tensor) -> _Trial:
    params = SearchParams(x[:queries], k=min(10, len(x)))
    return _Trial(partial(Indexed(host, x).search, ctx, params), x.size)


def _line(trial_of: Callable[[Tensor], _Trial]) -> tuple[float, float]:
    """Gives the fixed time of such work, and the time for each unit of its size."""
    points: list[tuple[float, float]] = []
    with suppress(OverLimit):
        for rows in _ROWS:
            work, size = trial_of(random_rows(rows, _WIDTH))
            work()  # This compiles, and uploads the table.
            points.append((size, _seconds(work)))
            if len(points) > 1 and points[-1][1] > points[0][1] + _ENOUGH_SECONDS:
                break
    if len(points) < 2:
        raise OverLimit(f"device_memory_bytes, {MEMORY.limit:,}, is too small for any useful work")
    # Larger work may take a few more launches, which the first point would count as a rate.
    (smaller, before), (size, last) = points[-2:]
    rate = max(last - before, 0) / (size - smaller)
    return max(points[0][1], last - rate * size), rate


def _seconds(work: Callable[[], object]) -> float:
    def finish() -> None:
        work()
        wait_for_kernels()

    return min(timeit.repeat(finish, number=1, repeat=_REPEATS))
