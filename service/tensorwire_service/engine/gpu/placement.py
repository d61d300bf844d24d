"""Which plans go to the GPU. Costs are those of `Work`: bytes that one CPU thread would move."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Column

from ..program import Constant, FromCaller, FromStep, Program, Step, flattened

# Into shared memory, over the bus, and the page faults of both.
_TRANSFER_COST = 4
_REQUEST_COST = 8 << 20
_SORT_COST = 12
_MULTIPLICATIONS_A_BYTE = 4
_SORTS = {"sort", "argsort"}
_GATHERS = {"gather", "take", "batch_take", "take_along_axis", "sequence_last"}
_REDUCTIONS = {"topk", "argmax", "argmin", "argmax_channel", "sum", "mean", "max", "min"}


class Size(NamedTuple):
    """A rough one. Shape rules cannot run yet, since they depend on values."""

    items: float = 0
    width: float = 1
    itemsize: int = 4

    @property
    def nbytes(self) -> float:
        return self.items * self.itemsize


def has_kernel(program: Program) -> bool:
    return any(step.op.cuda == "kernel" for step in program.steps)


def is_worth_it(
    program: Program,
    inputs: Mapping[str, Any],
    read_column: Callable[[Column], Any],
    threads: int,
    memory_limit: float,
) -> bool:
    """Whether the CPU would take longer than the transfers. A table counts as resident."""
    results: dict[str, Size] = {}
    columns: dict[Column, Size] = {}

    def size_of(source: Any) -> Size:
        if isinstance(source, FromCaller):
            source = inputs.get(source.name)
        if isinstance(source, list):
            return Size(sum(size_of(each).items for each in source))
        if isinstance(source, FromStep):
            return results[source.step]
        if isinstance(source, Column):
            return columns.setdefault(source, _size(read_column(source)))
        return _size(source.value if isinstance(source, Constant) else source)

    work = 0.0
    for step in program.steps:
        cost, results[step.id] = _estimate(step, *map(size_of, _in_order(step)))
        work += cost * (step.op.cuda == "kernel")
    sent = sum(_size(each).nbytes for each in flattened(inputs.values()))
    outputs = program.outputs or {"out": program.steps[-1].only_output()}
    returned = sum(size_of(each).nbytes for each in outputs.values())
    fits = sent + returned + sum(each.nbytes for each in columns.values()) <= memory_limit
    return fits and work / threads > _REQUEST_COST + _TRANSFER_COST * (sent + returned)


def _in_order(step: Step) -> list[Any]:
    return [step.inputs.get(name) for name in step.op.inputs]


def _size(value: Any) -> Size:
    tensor = value.values if isinstance(value, Ragged) else value
    if not hasattr(tensor, "shape"):
        return Size()
    width = prod(tensor.shape[1:])
    if isinstance(value, Ragged) and tensor.ndim == 1:  # Perhaps a table, as pandas saves one.
        width = tensor.size // max(len(value), 1)
    return Size(tensor.size, max(width, 1), tensor.itemsize)


def _estimate(step: Step, x: Size, other: Size = Size(), *_: Size) -> tuple[float, Size]:  # noqa: B008
    """A step's cost, and the size of its result."""
    name = step.op.name.rpartition(".")[2]
    if name == "matmul":
        rows = max(x.items / x.width, 1)
        cost = other.nbytes + rows * other.items / _MULTIPLICATIONS_A_BYTE
        columns = other.items / x.width
        return cost, Size(rows * columns, max(columns, 1), x.itemsize)
    if name in _GATHERS:
        taken = x._replace(items=other.items * (x.width if name in ("gather", "take") else 1))
        return 2 * taken.nbytes, taken
    if name in _REDUCTIONS:
        return x.nbytes, x._replace(
            items=min(x.items / x.width, x.width) if name == "topk" else x.width
        )
    if name == "lookup":
        return 0, other
    largest = max(x, other)
    return largest.nbytes * (_SORT_COST if name in _SORTS else 2), largest
