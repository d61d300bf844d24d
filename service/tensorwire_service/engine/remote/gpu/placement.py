"""Which plans go to the GPU. A cost is the bytes that one CPU thread would move."""

from collections.abc import Iterator
from typing import Any

from tensorwire._core.errors import TensorwireError
from tensorwire._core.values import ColumnName, is_untyped_floats

from ....ops.framework.declaration import Role
from ....ops.framework.text import holds_text
from ....ops.framework.times import holds_times
from ....resources.context import ExecContext
from ....store.tables import Snapshot, TableStore
from ...fusion.matmul_topk import is_a_shared_scan
from ...nulls import holds_nulls
from ...program import Call, Constant, FromCaller, FromStep, Program, Step, flattened, steps_of
from ...shape_inference import InferredProgram
from ...untyped import COMPARING, moved_inputs
from .rates import Rates
from .worker import GpuWorker

# With less input and no table, weighing a plan would take longer than most such plans do.
_LEAST_WEIGHED_BYTES = 1 << 16


def goes_to_gpu(gpu: GpuWorker, call: Call, tables: TableStore, ctx: ExecContext) -> bool:
    program = call.program
    if not any(step.op.cuda == "kernel" for step in program.steps):
        return False
    if any(_searches_a_column(step, call) for step in program.steps):
        return False  # A search shares its scans here, and sends only those.
    if not (gpu.always or program.columns or _may_be_large(call)):
        return False
    snapshot = Snapshot(tables, ctx)
    try:
        if _needs_conversion(call, snapshot) or _compares_untyped_floats(call):
            return False
        inferred = InferredProgram(program, call.inputs, lambda c: snapshot.column(c).value, ctx)
    except TensorwireError:  # An earlier step may fail first, which only running it shows.
        return False
    if stays_on_host(program, inferred):
        return False
    return is_worth_it(call, inferred, gpu.memory_limit, gpu.rates) if gpu.rates else gpu.always


def _searches_a_column(step: Step, call: Call) -> bool:
    table: Any = step.inputs.get("table") if step.op.role is Role.SEARCH else None
    return type(call.inputs.get(table.name) if type(table) is FromCaller else table) is ColumnName


def _may_be_large(call: Call) -> bool:
    has_column = ColumnName in map(type, flattened(call.inputs.values()))
    return has_column or _bytes_sent(call) >= _LEAST_WEIGHED_BYTES


def _bytes_sent(call: Call) -> int:
    return sum(getattr(each, "nbytes", 0) for each in flattened(call.inputs.values()))


def _needs_conversion(call: Call, snapshot: Snapshot) -> bool:
    """The worker is sent only numbers, so a plan with text, times or nulls stays on the host."""
    sources = [*flattened(call.inputs.values()), *call.program.last_uses]
    sources += call.program.parameters.values()
    sources = [snapshot.column(each) if isinstance(each, ColumnName) else each for each in sources]
    data = (x.value if type(x) is Constant else getattr(x, "datum", x) for x in sources)
    return any(holds_text(each) or holds_times(each) or holds_nulls(each) for each in data)


def _compares_untyped_floats(call: Call) -> bool:
    """The worker would take untyped floats for float64."""
    reached = {FromCaller(name) for name, x in call.inputs.items() if is_untyped_floats(x)}
    steps: set[str] = set()
    for step in call.program.steps if reached else ():
        if any(s.step in steps if isinstance(s, FromStep) else s in reached for s in step.sources):
            if step.op.name in COMPARING:
                return True
            if moved_inputs(step):
                steps.add(step.id)
    return False


def stays_on_host(program: Program, inferred: InferredProgram) -> bool:
    """A chain that runs as a search shares its scans here. The worker has one CPU thread."""
    chains = (steps for node in program.schedule if len(steps := steps_of(node)) > 1)
    return (
        any(is_a_shared_scan(chain, inferred) for chain in chains)
        or any(step.references and step.id not in inferred.steps for step in program.steps)
        or any(each.needs_cpu for each in inferred.steps.values())
    )


def is_worth_it(call: Call, inferred: InferredProgram, memory_limit: float, rates: Rates) -> bool:
    """Whether the CPU would take longer than the worker. A table counts as resident."""
    if not inferred.is_complete:
        return False
    moved = _bytes_sent(call) + inferred.output_bytes + sum(_crossings(call.program, inferred))
    here, there = 0.0, rates.of_hand_over(moved)
    for step in call.program.steps:
        cost, is_product = inferred.steps[step.id].cost or 0, step.op.role is Role.MATRIX_PRODUCT
        here += (on_cpu := rates.cpu.of_step(cost, is_product))
        if step.op.cuda == "kernel":
            there += rates.gpu.of_step(cost, is_product)
        else:
            there += on_cpu if step.op.cuda else rates.cpu.step + cost * rates.cost_on_one_thread
    fits = moved + sum(each.nbytes for each in inferred.columns.values()) <= memory_limit
    return fits and there < here


def _crossings(program: Program, inferred: InferredProgram) -> Iterator[int]:
    """The bytes of each result that one step leaves on the host or the device, for the other."""
    is_on_device: dict[str, bool] = {}

    def results_read(step: Step) -> list[Any]:
        return [source for source in step.sources if isinstance(source, FromStep)]

    for step in program.steps:
        places = [is_on_device[source.step] for source in results_read(step)]
        is_on_device[step.id] = step.op.cuda == "kernel" or (
            step.op.cuda == "views" and any(places)
        )
        for source, place in zip(results_read(step), places, strict=True):
            if place != is_on_device[step.id]:
                yield inferred.steps[source.step].named[source.output].nbytes
