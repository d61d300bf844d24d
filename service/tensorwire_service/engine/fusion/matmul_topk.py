"""Fuses matmul, elementwise steps and topk, as a search of a stored table or tile by tile."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorwire._core.dtypes import FLOAT32, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import entries

from ...kernels.drivers import (
    Stage,
    best_products,
    best_rescored,
    contiguous,
)
from ...kernels.layout import Exclusions, repeated
from ...ops.framework.declaration import Role
from ...ops.framework.quantized import search_column
from ...ops.topk import Selection, TopK
from ...resources.context import ExecContext
from ...resources.tuning import TUNING
from ...search.params import SearchParams, SearchRequest, SearchResult
from ...search.planner import is_large
from ..bound_step import BoundStep, run_checked
from ..pending_search import Outcome
from ..program import Producer, Step
from ..shape_inference import InferredProgram
from .affine import folded, is_searchable
from .scores import AFFINE_ROLES, LEFT_TO_THE_GPU, Scoring, is_left_to_the_gpu


def chain_to(step: Step, producer: Producer) -> tuple[Step, ...] | None:
    if step.op.role is not Role.SELECTION or (last := producer(step, "x")) is None:
        return None
    reader_of, behind = {last: step}, [last]
    for each in behind:
        if each.op.is_elementwise:
            sources = [found for name in each.inputs if (found := producer(each, name))]
            reader_of |= dict.fromkeys(sources, each)
            behind += sources
    if not (products := [each for each in behind if each.op.role is Role.MATRIX_PRODUCT]):
        return None

    def start_at(matmul: Step) -> list[Step]:
        transpose = producer(matmul, "y", Role.TRANSPOSITION)
        return [transpose, matmul] if transpose else [matmul]

    # A bias may be a product too. The one that scores a table's rows is likelier to transpose it.
    starts = map(start_at, products)
    chain = max(starts, key=lambda start: len(start) + bool(start[-1].attributes["transpose_y"]))
    while chain[-1] is not step:
        chain.append(reader_of[chain[-1]])
    return tuple(chain)


def is_a_shared_scan(chain: Sequence[Step], inferred: InferredProgram) -> bool:
    """Whether the chain will run as a shared scan, as far as types can tell."""
    first, *later, last = chain
    if last.op.role is not Role.SELECTION:
        return False
    if first.op.role is Role.TRANSPOSITION:
        table, later = inferred.column_of(first, "x"), later[1:]
    else:
        table = inferred.column_of(first, "y") if first.attributes.get("transpose_y") else None
        if table is None and first.id in inferred.steps and inferred.steps[first.id].out.ndim == 1:
            table = inferred.column_of(first, "x")
    if table is None or table.ndim != 2 or not len(table):
        return False
    is_affine = all(step.op.role in AFFINE_ROLES for step in later)
    width = entries(table).size // len(table)
    return is_affine and table.dtype == FLOAT32 and is_large(len(table), width)


def attempt(ctx: ExecContext, chain: list[BoundStep]) -> Outcome | str:
    scoring = Scoring(ctx, chain)
    if misfit := scoring.misfit():
        return misfit
    selecting = scoring.topk.infer(ctx)
    selection: Selection = selecting.details
    along, k, columns = selection.along, selection.k, scoring.scores.shape[-1]
    if along.axis != scoring.scores.ndim - 1:
        return "topk is not on the last axis"
    if k * along.count and is_searchable(ctx, scoring):
        with scoring.topk.named_in_errors():
            search = partial(_search, ctx, scoring, selection)
            return run_checked(replace(selecting, cost=0, output_bytes=0), ctx, search)
    if scoring.is_flipped:
        return "matmul's y has rank 1, and the chain is not a search"
    if not _is_plain(scoring, selection) and is_left_to_the_gpu(ctx, scoring.built_bytes):
        return LEFT_TO_THE_GPU

    with scoring.topk.named_in_errors():
        slots, exclusions = selection.slots(ctx, scoring.exclude)
        wanted = along.count * k + (0 if exclusions is None else int(exclusions.counts.sum()))
        share = TUNING.fused_topk_share
        if slots is None or wanted * share > along.count * columns:
            return f"topk keeps or excludes more than 1/{share} of the {columns:,} columns"

        def compute() -> TopK:
            return selection.result(*_by_tiles(ctx, scoring, selection, slots, exclusions))

        return run_checked(replace(selecting, cost=scoring.multiplying.cost), ctx, compute)


def _is_plain(scoring: Scoring, selection: Selection) -> bool:
    return not (scoring.adjustments or selection.is_filtered)


def _by_tiles(
    ctx: ExecContext,
    scoring: Scoring,
    selection: Selection,
    slots: Tensor,
    excluded: Exclusions | None,
) -> tuple[Ragged, Ragged]:
    (x, y), dtype, largest = scoring.factors(), scoring.product.out.dtype, selection.largest
    queries = contiguous(ctx, x).reshape(selection.along.count, len(y))
    if _is_plain(scoring, selection):
        values, places = best_products(ctx, queries, y, dtype, slots, largest, excluded)
        return Ragged._trusted(values, slots), Ragged._trusted(places, slots)
    stages = [
        Stage(each.elementwise.formula, each.operands(), each.elementwise.out.dtype)
        for each in scoring.adjustments
    ]
    where = scoring.where(ctx)
    return best_rescored(ctx, queries, y, dtype, stages, where, slots, largest, excluded)


def _search(ctx: ExecContext, scoring: Scoring, selection: Selection) -> TopK | SearchRequest[TopK]:
    assert scoring.column
    table, count = scoring.factors()[1].T, selection.along.count
    queries, weight, bias, is_unsafe = folded(ctx, scoring, count)

    def by_tiles() -> tuple[Ragged, Ragged]:
        slots, excluded = selection.slots(ctx, scoring.exclude)
        assert slots is not None
        return _by_tiles(ctx, scoring, selection, slots, excluded)

    def finish(result: SearchResult) -> TopK:
        found = result.as_ragged()
        if is_unsafe is None:
            return selection.result(*found)
        values, places = by_tiles()
        # A safe query has as many results either way, but an unsafe one may have lost some.
        targets, sources = (repeated(ctx, ~is_unsafe, each.offsets) for each in (places, result))
        for tiled, searched in zip((values, places), found, strict=True):
            ctx.budget.reserve(searched.values.nbytes)
            tiled.values[targets] = searched.values[sources]
        return selection.result(values, places)

    if is_unsafe is not None and is_unsafe.all():
        return selection.result(*by_tiles())
    where, weight, bias = (
        None if each is None else np.broadcast_to(each, (count, len(table)))
        for each in (scoring.where(ctx), weight, bias)
    )
    _, excluded = selection.slots(ctx, scoring.exclude)
    params = SearchParams(
        queries,
        min(selection.k, len(table)),
        largest=selection.largest,
        ranks_nan=True,
        where=where,
        bias=bias,
        weight=weight,
        exclude=None if excluded is None else Ragged._trusted(excluded.positions, excluded.offsets),
    )
    return SearchRequest(table, search_column(scoring.column), params, finish)
