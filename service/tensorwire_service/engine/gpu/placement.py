"""Which plans go to the GPU. Costs are those of `Work`: bytes that one CPU thread would move."""

from collections.abc import Callable, Mapping
from typing import Any

from tensorwire._core.errors import TensorwireError
from tensorwire._core.values import Column, Value

from ...ops._text import holds_text
from ...resources.work import Work
from ...store.tables import Snapshot, TableStore
from ..forecasting import ProgramForecast
from ..program import Call, Program, flattened
from .worker import GpuWorker

# Of a byte: into shared memory, over the bus, and the page faults of both.
_TRANSFER_COST = 4
# The round trip to the worker and its launches: about a millisecond.
_REQUEST_COST = 8 << 20


def goes_to_gpu(gpu: GpuWorker, call: Call, tables: TableStore, work: Work) -> bool:
    if not has_kernel(call.program):
        return False
    snapshot = Snapshot(tables, work)
    try:
        if _has_text(call, snapshot):
            return False
        if gpu.always:
            return True
        return is_worth_it(
            call.program,
            call.inputs,
            lambda column: snapshot.column(column).value,
            gpu.memory_limit,
            work,
        )
    except TensorwireError:  # An earlier step may fail first, which only running it shows.
        return False


def _has_text(call: Call, snapshot: Snapshot) -> bool:
    """The worker is sent only numbers, so a plan with text stays on the host."""
    sources = [*flattened(call.inputs.values()), *call.program.last_uses]
    sources = [snapshot.column(each) if isinstance(each, Column) else each for each in sources]
    return any(holds_text(getattr(each, "value", each)) for each in sources)


def has_kernel(program: Program) -> bool:
    return any(step.op.cuda == "kernel" for step in program.steps)


def is_worth_it(
    program: Program,
    inputs: Mapping[str, Any],
    read_column: Callable[[Column], Value],
    memory_limit: float,
    work: Work,
) -> bool:
    """Whether the CPU would take longer than the transfers. A table counts as resident."""
    forecast = ProgramForecast(program, inputs, read_column, work)
    if not forecast.is_complete:
        return False
    if any(forecast.steps[step.id].scan_cost and not step.op.cuda for step in program.steps):
        return False  # The worker would scan on one CPU thread, and for this request alone.
    with_kernel = (forecast.steps[step.id] for step in program.steps if step.op.cuda == "kernel")
    cost = sum((each.cost or 0) + each.scan_cost for each in with_kernel)
    sent = sum(getattr(each, "nbytes", 0) for each in flattened(inputs.values()))
    moved = sent + forecast.output_bytes
    fits = moved + sum(each.nbytes for each in forecast.columns.values()) <= memory_limit
    return fits and cost / work.pool.threads > _REQUEST_COST + _TRANSFER_COST * moved
