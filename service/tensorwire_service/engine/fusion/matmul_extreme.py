"""Fuses late interaction: an optional gather, matmul, and max or min over each sequence."""

from dataclasses import replace

from tensorwire._core.values import Value

from ...kernels.drivers import Sequences, extreme_products, on_host
from ...ops.framework.declaration import Role
from ...ops.framework.indices import positions
from ...ops.framework.operands import as_ragged
from ...ops.framework.reductions import Reduction
from ...ops.framework.tensor_type import RaggedAxis, TensorType
from ...ops.gather import chosen_runs, out_of_range_mode
from ...ops.matmul import MatrixProduct
from ...resources.context import ExecContext
from ..bound_step import BoundStep, run_checked
from ..pending_search import Outcome
from ..program import Producer, Step
from .scores import LEFT_TO_THE_GPU, is_left_to_the_gpu


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    matmul = producer(step, "x", Role.MATRIX_PRODUCT) if step.op.role is Role.REDUCTION else None
    if matmul is None:
        return None
    gather = producer(matmul, "x", Role.GATHER)
    return (gather, matmul, step) if gather else (matmul, step)


def attempt(ctx: ExecContext, chain: list[BoundStep]) -> Outcome | str:
    *gathers, matmul, reduce = chain
    table, runs, built_bytes = chain[0].inputs["x"], None, 0
    for gather in gathers:
        gathering = gather.infer(ctx)
        if gathering.details.is_masking or gathering.details.axis != 0:
            return "the gather does not take positions on axis 0"
        if gathering.out.ndim != 3 or getattr(table, "ndim", 0) != 3:
            return "the gather does not take a list of sequences of vectors"
        runs = _gathered_runs(ctx, gather)
        tokens = gathering.out
        if tokens.ragged:  # Its rule could only bound the lengths.
            offsets = runs.offsets
            axis = RaggedAxis(len(offsets) - 1, offsets.item(-1), offsets, ctx)
            tokens = TensorType(tokens.dtype, (axis.total, tokens.shape[-1]), axis)
        matmul, built_bytes = matmul.with_inputs(x=tokens), tokens.nbytes

    multiplying = matmul.infer(ctx)
    product: MatrixProduct = multiplying.details
    if getattr(table, "ndim", 0) != 3 or len(product.y_shape) > 2:
        return "matmul is not of sequences of vectors with one matrix"
    reduce = reduce.with_inputs(x=product.out)
    reducing = reduce.infer(ctx)
    reduction: Reduction = reducing.details
    if reduction.how not in ("max", "min") or reduction.along.axis != 1:
        return "the reduction is not a max or min on axis 1"
    if not product.out.size:
        return "the product is empty"
    if is_left_to_the_gpu(ctx, built_bytes + product.out.nbytes):
        return LEFT_TO_THE_GPU

    def compute() -> Value:
        x = runs or _whole(ctx, table)
        y = product.right(matmul.inputs["y"])
        y = y[:, None] if y.ndim == 1 else y
        found = extreme_products(ctx, x, y, product.out.dtype, reduction.how == "max")
        return reduction.result(ctx, found)

    with reduce.named_in_errors():
        return run_checked(replace(reducing, cost=multiplying.cost), ctx, compute)


def _whole(ctx: ExecContext, table: Value) -> Sequences:
    ragged = as_ragged(ctx, table)
    return Sequences(ragged.values, ragged.offsets)


def _gathered_runs(ctx: ExecContext, gather: BoundStep) -> Sequences:
    with gather.named_in_errors():
        rows, bounds, _ = _whole(ctx, gather.inputs["x"])
        mode = out_of_range_mode(gather.step.attributes["mode"])
        indices = gather.inputs["indices"]
        chosen = positions(ctx, indices, len(bounds) - 1, "on axis 0 of <x>", mode)
        starts, offsets = chosen_runs(ctx, bounds, on_host(chosen))
    return Sequences(rows, offsets, starts)
