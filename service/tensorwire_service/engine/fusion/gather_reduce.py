"""gather, perhaps a multiply by weights, then sum, mean, max or min over each row's indices."""

from math import prod
from typing import Any

from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.cpu.bags import Weights
from ...kernels.drivers import contiguous, reduce_bags
from ...kernels.layout import Segments
from ...ops._axis import Along
from ...ops._broadcast import broadcast_shape, lined_up, rows_beside
from ...ops._indices import positions
from ...ops._operands import as_ragged, map_entries
from ...ops.arithmetic import result_dtype, typed
from ...resources.work import Work
from ..program import Step
from ._shared import Producer, dense, on_behalf_of, phantom

_GATHERS = ("gather", "take")


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    if step.op.name not in ("sum", "mean", "max", "min"):
        return None
    if gather := producer(step, "x", *_GATHERS):
        return gather, step
    if multiply := producer(step, "x", "multiply"):
        sides = [side for name in "xy" if (side := producer(multiply, name, *_GATHERS))]
        # If both factors are gathered, which one is the weights shows only at run time.
        return (*sides, multiply, step) if sides else None
    return None


def attempt(
    work: Work, steps: tuple[Step, ...], inputs: list[dict[str, Any]]
) -> dict[str, Value] | None:
    if len(steps) == 4:
        steps, inputs = _with_weights_gathered(work, steps, inputs)
    gather, reduce = steps[0], steps[-1]
    table, indices = dense(inputs[0]["x"]), inputs[0]["indices"]
    if table is None or not table.ndim or getattr(indices, "ndim", 0) != 2:
        return None
    if table.dtype.kind == "b":  # Kernels need booleans as 0 and 1, which only `Along` sees to.
        return None
    if gather.attributes["axis"] not in (0, -table.ndim):
        return None
    if reduce.attributes["axis"] not in (1, -table.ndim):
        return None

    with on_behalf_of(gather, inputs[0]):
        rows = positions(work, indices, len(table), "on axis 0 of <x>", gather.attributes["mode"])
        bags = as_ragged(work, map_entries(indices, lambda _: rows), "indices")
        element, dtype, weights = table.shape[1:], table.dtype, None
        gathered = map_entries(indices, lambda each: phantom((*each.shape, *element), dtype))
    if len(steps) == 3:
        [(name, given)] = inputs[1].items()
        with on_behalf_of(steps[1], {"x": gathered, "y": gathered, name: given}):
            dtype = result_dtype(gathered, given)
            factors = typed(given, dtype, name)
            lead = Ragged._trusted(phantom((len(bags.values), *element), dtype), bags.offsets)
            if (beside := rows_beside(work, lead, factors)) is None:
                if isinstance(gathered, Ragged):  # Refuse now, if the multiply is going to.
                    x, y = (factors, lead) if name == "x" else (lead, factors)
                    lined_up(work, x, y, ("x", "y"))
                return None
            product = broadcast_shape(element, beside.shape[1:], ("x", "y"))
        weights, element = Weights(beside, table.shape[1:], product, dtype), product
        # Ragged weights make the product ragged, which a message about it has to say.
        layout = bags if isinstance(factors, Ragged) and beside is factors.values else indices
        gathered = map_entries(layout, lambda each: phantom((*each.shape, *element), dtype))
    if not prod(element):
        return None

    with on_behalf_of(reduce, {"x": gathered}):
        matrix = contiguous(work, table).reshape(len(table), prod(table.shape[1:]))
        out = reduce_bags(
            work, Segments(matrix, bags.offsets), bags.values, weights, reduce.op.name
        )
        along = Along(work, gathered, 1)
        if "fill" in reduce.attributes:
            along.fill_empty(out, reduce.attributes["fill"])
        return {"out": along.reduced(out, reduce.attributes["keepdims"])}


def _with_weights_gathered(
    work: Work, steps: tuple[Step, ...], inputs: list[dict[str, Any]]
) -> tuple[tuple[Step, ...], list[dict[str, Any]]]:
    """Both factors come from a gather. Run the one with the smaller rows, and fuse the other."""
    widths = [prod(filter(None, getattr(each["x"], "shape", ())[1:])) for each in inputs[:2]]
    small = int(widths[1] <= widths[0])
    with on_behalf_of(steps[small], {}):
        weights = steps[small].op.call(work, inputs[small], steps[small].attributes)["out"]
    return (steps[1 - small], *steps[2:]), [inputs[1 - small], {"xy"[small]: weights}, inputs[3]]
