"""matmul, then topk along the columns, tile by tile."""

from dataclasses import replace

from tensorwire._core.values import Value

from ...kernels.drivers import best_products, contiguous
from ...ops._declaration import Role
from ...ops.matmul import MatrixProduct
from ...ops.topk import Selection, TopK
from ...resources.work import Work
from ..bound_step import BoundStep, held_to
from ..program import Step
from ._shared import Producer

# Keeping more than one column in this many costs more than the scores themselves.
LEAST_SAVING = 64


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    matmul = producer(step, "x", Role.MATRIX_PRODUCT) if step.op.role is Role.SELECTION else None
    return None if matmul is None else (matmul, step)


def attempt(work: Work, chain: list[BoundStep]) -> dict[str, Value] | None:
    matmul, topk = chain
    multiplying = matmul.forecast(work)
    product: MatrixProduct = multiplying.details
    if len(product.y_shape) != 2:
        return None
    topk = topk.with_inputs(x=product.out)
    selecting = topk.forecast(work)
    selection: Selection = selecting.details
    along, k, (depth, columns) = selection.along, selection.k, product.y_shape
    if along.axis != product.out.ndim - 1:
        return None

    with topk.named_in_errors():
        slots, exclusions = selection.slots(work, topk.inputs.get("exclude"))
        wanted = along.count * k + (0 if exclusions is None else int(exclusions.counts.sum()))
        if slots is None or wanted * LEAST_SAVING > along.count * columns:
            return None

        def compute() -> TopK:
            x, y = product.tensors(matmul.inputs["x"], matmul.inputs["y"])
            queries = contiguous(work, x).reshape(along.count, depth)
            values, places = best_products(
                work, queries, y, product.out.dtype, slots, selection.largest, exclusions
            )
            return TopK(along.resized(values, k), along.resized(places, k))

        return held_to(replace(selecting, cost=multiplying.cost), work, compute)
