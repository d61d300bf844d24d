"""matmul, then topk along the columns: as a search of a stored float32 table, or tile by tile."""

from dataclasses import replace
from functools import partial

from tensorwire._core.dtypes import FLOAT32
from tensorwire._core.values import Value

from ...kernels.drivers import Question, best_products, best_rows, contiguous, is_in_gpu_worker
from ...ops._declaration import Role
from ...ops._screen import resident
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


def attempt(work: Work, chain: list[BoundStep]) -> dict[str, Value] | str:
    matmul, topk = chain
    multiplying = matmul.forecast(work)
    product: MatrixProduct = multiplying.details
    if len(product.y_shape) != 2:
        return f"matmul's y has rank {len(product.y_shape)}, not 2"
    topk = topk.with_inputs(x=product.out)
    selecting = topk.forecast(work)
    selection: Selection = selecting.details
    along, k, (depth, columns) = selection.along, selection.k, product.y_shape
    if along.axis != product.out.ndim - 1:
        return "topk is not on the last axis"
    column = matmul.columns.get("y")
    # Which way it goes must not depend on the batch, since the scores' last bits differ.
    is_search = column and product.transposes_y and column.value.dtype == FLOAT32
    if (
        is_search
        and product.out.dtype == FLOAT32
        and k * along.count
        and not is_in_gpu_worker(work)
    ):
        with topk.named_in_errors():
            search = partial(_search, work, matmul, topk, product, selection)
            return held_to(replace(selecting, cost=0, output_bytes=0), work, search)

    with topk.named_in_errors():
        slots, exclusions = selection.slots(work, topk.inputs.get("exclude"))
        wanted = along.count * k + (0 if exclusions is None else int(exclusions.counts.sum()))
        if slots is None or wanted * LEAST_SAVING > along.count * columns:
            return f"topk keeps or excludes more than 1/{LEAST_SAVING} of the {columns:,} columns"

        def compute() -> TopK:
            x, y = product.tensors(matmul.inputs["x"], matmul.inputs["y"])
            queries = contiguous(work, x).reshape(along.count, depth)
            values, places = best_products(
                work, queries, y, product.out.dtype, slots, selection.largest, exclusions
            )
            return TopK(along.resized(values, k), along.resized(places, k))

        return held_to(replace(selecting, cost=multiplying.cost), work, compute)


def _search(
    work: Work, matmul: BoundStep, topk: BoundStep, product: MatrixProduct, selection: Selection
) -> TopK:
    x, y = product.tensors(matmul.inputs["x"], matmul.inputs["y"])
    along, k = selection.along, selection.k

    def ask() -> Question:
        _, excluded = selection.slots(work, topk.inputs.get("exclude"))
        queries = contiguous(work, x, FLOAT32).reshape(along.count, len(y))
        return Question(queries, "dot", selection.largest, ranks_nan=True, excluded=excluded)

    found = best_rows(work, y.T, resident(matmul.columns["y"]), k, along.count, ask)
    return TopK(*(along.resized(each.values, k) for each in found))
