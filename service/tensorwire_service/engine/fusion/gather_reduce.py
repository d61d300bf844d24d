"""Fuses gather, an optional multiply by weights, and a reduction over each row's indices."""

from dataclasses import replace
from math import prod

from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.drivers import contiguous, reduce_bags
from ...kernels.layout import Segments, Weights
from ...ops.framework.broadcast import beside
from ...ops.framework.declaration import Role
from ...ops.framework.elementwise import Elementwise
from ...ops.framework.indices import positions
from ...ops.framework.operands import as_ragged, as_tensor, map_entries
from ...ops.framework.reductions import Reduction
from ...ops.framework.tensor_type import TensorType
from ...ops.gather import out_of_range_mode
from ...resources.context import ExecContext
from ..bound_step import BoundStep, run_checked
from ..pending_search import Outcome
from ..program import Producer, Step


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    if step.op.role is not Role.REDUCTION:
        return None
    if gather := producer(step, "x", Role.GATHER):
        return gather, step
    if multiply := producer(step, "x", Role.PRODUCT):
        sides = [side for name in "xy" if (side := producer(multiply, name, Role.GATHER))]
        # If both factors are gathered, which one is the weights shows only at run time.
        return (*sides, multiply, step) if sides else None
    return None


def attempt(ctx: ExecContext, chain: list[BoundStep]) -> Outcome | str:
    if len(chain) == 4:
        chain = _with_weights_gathered(ctx, chain)
    gather, reduce = chain[0], chain[-1]
    gathering, indices = gather.infer(ctx), gather.inputs["indices"]
    terms = gathering.out
    if gathering.details.is_masking:
        return "its indices are a mask"
    if gathering.details.axis != 0 or getattr(indices, "ndim", 0) != 2:
        return "the gather is not on axis 0 with ragged or rank-2 indices"
    if terms.dtype.kind == "b":  # Kernels need booleans as 0 and 1, which only `Along` sees to.
        return "the gathered rows are boolean"
    if reduce.step.attributes["axis"] not in (1, 1 - terms.ndim):
        return "the reduction is not on axis 1"

    table, weights = as_tensor(gather.inputs["x"]), None
    with gather.named_in_errors():
        mode = out_of_range_mode(gather.step.attributes["mode"])
        rows = positions(ctx, indices, len(table), "on axis 0 of <x>", mode)
        bags = as_ragged(ctx, map_entries(indices, lambda _: rows))
    if len(chain) == 3:
        if (weighted := _weighted(ctx, chain[1], terms, bags)) is None:
            return "the weights have neither a row for each gathered row nor one for all"
        terms, weights = weighted
    if not prod(terms.shape[2:]):
        return "the gathered rows are empty"

    reduce = reduce.with_inputs(x=terms)
    reducing = reduce.infer(ctx)
    reduction: Reduction = reducing.details

    def compute() -> Value:
        matrix = contiguous(ctx, table).reshape(len(table), prod(table.shape[1:]))
        out = reduce_bags(ctx, Segments(matrix, bags.offsets), bags.values, weights, reduction.how)
        return reduction.result(ctx, out)

    with reduce.named_in_errors():
        return run_checked(replace(reducing, cost=gathering.cost), ctx, compute)


def _weighted(
    ctx: ExecContext, multiply: BoundStep, gathered: TensorType, bags: Ragged
) -> tuple[TensorType, Weights] | None:
    """The product and its other factor, if that has a row for each gathered row, or one for all."""
    [(name, given)] = multiply.inputs.items()
    multiply = multiply.with_inputs(**{"y" if name == "x" else "x": gathered})
    product: Elementwise = multiply.infer(ctx).details
    factors, element = product.operand(name, given), gathered.shape[2:]
    in_bags = TensorType(
        gathered.dtype, (len(bags.values), *element), TensorType.of(bags, ctx).ragged
    )
    if (following := beside(in_bags, TensorType.of(factors, ctx))) is None:
        return None
    with multiply.named_in_errors():
        rows = following.rows(ctx, factors, bags.offsets)
    return product.out, Weights(rows, element, product.out.shape[2:], product.out.dtype)


def _with_weights_gathered(ctx: ExecContext, chain: list[BoundStep]) -> list[BoundStep]:
    """Both factors come from a gather. The one with smaller rows runs, and the other is fused."""
    *gathers, multiply, reduce = chain
    widths = [prod(filter(None, getattr(each.inputs["x"], "shape", ())[1:])) for each in gathers]
    small = int(widths[1] <= widths[0])
    weights = gathers[small].run(ctx)["out"]
    return [gathers[1 - small], multiply.with_inputs(**{"xy"[small]: weights}), reduce]
