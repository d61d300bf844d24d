"""matmul, then topk along the columns, tile by tile."""

from math import prod
from typing import Any

import numpy as np

from tensorwire._dtypes import promote
from tensorwire._ragged import Ragged, offsets_of
from tensorwire._values import Value, as_value

from ...kernels.cpu.elementwise import contiguous
from ...kernels.cpu.products import Product
from ...ops._axis import Along
from ...ops._operands import map_entries
from ...ops.topk import planned
from ...work import Work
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
        exclude = as_value(inputs[1]["exclude"]) if inputs[1] else None
        slots, exclusions = planned(work, scores, along, exclude, k)
        if slots is None:
            return None
        wanted = np.full(rows, k) + (0 if exclusions is None else exclusions.counts)
        if wanted.sum() * LEAST_SAVING > rows * columns:
            return None
        product = Product(work, contiguous(work, queries).reshape(rows, len(y)), y, dtype)
        values, places = product.best(wanted, topk.attributes["largest"])
        if exclusions is not None:
            kept = exclusions.kept(places, offsets_of(wanted), slots)
            values, places = values[kept], places[kept]
        return {"values": along.resized(values, k), "indices": along.resized(places, k)}
