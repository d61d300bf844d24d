"""matmul, then topk along the columns, tile by tile."""

from math import prod
from typing import Any

from tensorwire._core.dtypes import promote
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value, as_value

from ...kernels.drivers import best_products, contiguous
from ...ops._axis import Along
from ...ops._operands import map_entries
from ...ops.topk import planned
from ...resources.work import Work
from ..program import Step
from ._shared import Producer, dense, on_behalf_of, phantom

# Keeping more than one column in this many costs more than the scores themselves.
LEAST_SAVING = 64


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    matmul = producer(step, "x", "matmul") if step.op.name == "topk" else None
    return None if matmul is None else (matmul, step)


def attempt(
    work: Work, steps: tuple[Step, ...], inputs: list[dict[str, Any]]
) -> dict[str, Value] | None:
    matmul, topk = steps
    x, y = inputs[0]["x"], dense(inputs[0]["y"])
    x = x if isinstance(x, Ragged) and x.ndim > 2 else dense(x)
    if x is None or y is None or not x.ndim or y.ndim != 2:
        return None
    y = y.T if matmul.attributes["transpose_y"] else y
    if x.shape[-1] != len(y) or topk.attributes["axis"] not in (-1, x.ndim - 1):
        return None
    k, columns, dtype = topk.attributes["k"], y.shape[1], promote([x.dtype, y.dtype])
    queries = x.values if isinstance(x, Ragged) else x
    rows = prod(queries.shape[:-1])

    with on_behalf_of(matmul, inputs[0]):
        scores = map_entries(x, lambda each: phantom((*each.shape[:-1], columns), dtype))
    with on_behalf_of(topk, {"x": scores, **inputs[1]}):
        along = Along(work, scores, -1)
        exclude = inputs[1].get("exclude")
        exclude = as_value(exclude) if isinstance(exclude, int | float) else exclude
        slots, exclusions = planned(work, scores, along, exclude, k)
        if slots is None:
            return None
        wanted = rows * k + (0 if exclusions is None else int(exclusions.counts.sum()))
        if wanted * LEAST_SAVING > rows * columns:
            return None
        matrix, largest = (
            contiguous(work, queries).reshape(rows, len(y)),
            topk.attributes["largest"],
        )
        values, places = best_products(work, matrix, y, dtype, slots, largest, exclusions)
        return {"values": along.resized(values, k), "indices": along.resized(places, k)}
