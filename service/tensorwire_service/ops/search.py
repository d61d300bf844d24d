from typing import Literal

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.nulls import as_nullable
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous
from ..resources.context import ExecContext
from ..search.params import (
    SearchParams,
    SearchRequest,
    SearchResult,
    rounded_queries,
    rounded_score,
    score_dtype,
)
from ..search.planner import TABLE_DTYPES, is_large, search_cost
from .framework.attributes import Count, Number, PositiveCount
from .framework.declaration import Example, Role, op
from .framework.indices import positions
from .framework.inference import Inferred
from .framework.operands import as_ragged, as_tensor, map_entries
from .framework.purposes import Purpose
from .framework.quantized import search_column
from .framework.stored import Sourced
from .framework.tensor_type import TensorType, check_integers
from .framework.text import compared
from .topk import TopK

PURPOSE = Purpose.RANKING


def _rule(
    queries: TensorType,
    table: TensorType,
    where: TensorType | None,
    bias: TensorType | None,
    exclude: TensorType | None,
    weight: TensorType | None,
    group: TensorType | None,
    *,
    k: int | None,
    metric: str,
    threshold: Number | None,
) -> Inferred[None]:
    if k is None and threshold is None:
        raise invalid_attribute("the attribute k is required, unless threshold is given")
    if threshold != threshold:
        raise invalid_attribute("threshold is NaN, which no score reaches")
    table = table.as_tensor("table")
    if table.ndim != 2:
        raise invalid_input("<table> must have rank 2, with a row for each item")
    if table.dtype not in TABLE_DTYPES:
        raise invalid_input("<table> must hold floats, int8 or uint8; convert it with astype")
    if queries.ndim not in (1, 2):
        raise invalid_input("<queries> must be (B, D), or (D,) for one")
    rows, width = table.shape
    count = queries.batch if queries.ndim == 2 else 1
    if queries.shape[-1] != width:
        given = queries.shape[-1]
        raise invalid_input(f"<queries> has {given} entries a query, but <table> has {width} a row")
    per_row = {"where": where if where and where.ndim else None, "bias": bias, "weight": weight}
    for name, each in per_row.items():
        if each is not None and each.shape not in ((rows,), (count, rows)):
            raise invalid_input(
                f"<{name}> must be ({rows},) or ({count}, {rows}): an entry for each row of <table>"
            )
    if where is not None and where.dtype != BOOL and where.size:
        raise invalid_input("<where> must hold booleans; convert it with astype")
    if weight is not None and metric == "sqeuclidean":
        raise invalid_input("<weight> scales a similarity, so it needs the metric dot or cosine")
    if group is not None and group.shape != (rows,):
        raise invalid_input(f"<group> must be ({rows},): an entry for each row of <table>")
    if group is not None and group.dtype.kind not in "iub" and group.size:
        raise invalid_input("<group> must hold integers, booleans or text; convert it with astype")
    if exclude is not None:
        _check_exclude(queries, exclude)

    k, dtype = rows if k is None else min(k, rows), score_dtype(table.dtype)
    values = TensorType.sequences(dtype, count, count * k)
    if queries.ndim == 1:
        values = TensorType(dtype, (k,), is_bound=True)
    scanning = search_cost(rows, width, table.dtype.itemsize, count, k if threshold is None else 0)
    # A shared scan runs on another thread, so its cost is not this step's.
    is_shared = table.is_stored and is_large(rows, width)
    return Inferred(
        {"values": values, "indices": values.with_dtype(INT64)},
        cost=queries.nbytes + (0 if is_shared else scanning),
        scratch=0,
        output_bytes=0,
    )


def _check_exclude(queries: TensorType, exclude: TensorType) -> None:
    if queries.ndim == 1 and exclude.ndim != 1:
        raise invalid_input("<exclude> must have rank 1, as <queries> has")
    if queries.ndim == 2 and (exclude.ndim != 2 or exclude.batch != queries.batch):
        raise invalid_input(
            "<exclude> must be (B, K) or ragged: a list of positions for each of the "
            f"{queries.batch} of <queries>"
        )
    check_integers(exclude, "exclude")


@op(
    Example({"queries": [[1.0, 0.0]], "table": [[0.0, 1.0], [0.5, 0.5], [2.0, 0.0]]}, {"k": 2}),
    _rule,
    role=Role.SEARCH,
    integer_inputs=("exclude", "group"),
    text=compared("group"),
    nullable_inputs=("group",),
    boolean_inputs=("where",),
    ragged_from_dense=True,
)
def search(
    ctx: ExecContext,
    queries: Tensor,
    table: Sourced,
    where: Tensor | None = None,
    bias: Tensor | None = None,
    exclude: Value | None = None,
    weight: Tensor | None = None,
    group: Tensor | None = None,
    *,
    k: Count | None = None,
    metric: Literal["dot", "cosine", "sqeuclidean"] = "dot",
    threshold: Number | None = None,
    per_group: PositiveCount = 1,
) -> SearchRequest[TopK]:
    """The k rows of a table that score best for each query, exactly, and their positions.

    Best first, with ties to the lower position. The result is ragged, since fewer than k rows
    may qualify. A row never does if its score is NaN, or its vector, weight or bias is null. A
    query of rank 1 gives rank 1.

    A score is `weight * similarity + bias`. It is computed in float64, and rounded once to
    float32 unless the table is float64. A stored column is searched fastest, and a filter makes
    that faster still.

    Args:
        queries: (B, D), or (D,) for one. Rounded to float32, unless the table is float64.
        table: (N, D), of floats, int8 or uint8.
        where: bool, (N,) or (B, N), or one for all. Only rows that are true qualify.
        bias: (N,) or (B, N), added to the score.
        exclude: The positions to skip for each query: (B, K) or ragged, or of rank 1 for a
            query of rank 1. Negatives count from the end, and repeats are allowed.
        weight: (N,) or (B, N), of any sign. It multiplies a `dot` or a `cosine`.
        group: (N,) integers, booleans or text. The result is then the best k rows of which no
            group has over `per_group`. Each null is a group of its own.
        k: How many to keep. With `threshold` it may be null, for all rows that qualify.
        metric: With `dot` and `cosine` the greatest is best, and with `sqeuclidean` the
            least. A cosine is from -1 to 1, and a zero vector's is 0.
        threshold: Only scores at least this qualify, or at most this for `sqeuclidean`. It is
            first rounded as a score is.
        per_group: The most rows from one group.
    """
    matrix = as_tensor(table.value)
    count = len(queries) if queries.ndim == 2 else 1
    if where is not None and not where.ndim:
        where = contiguous(ctx, np.broadcast_to(where, len(matrix)))
    k = len(matrix) if k is None else min(k, len(matrix))
    groups = None if group is None or per_group >= k else as_nullable(group)
    params = SearchParams(
        rounded_queries(ctx, queries, matrix.dtype).reshape(count, matrix.shape[1]),
        k,
        metric,
        largest=metric != "sqeuclidean",
        where=where,
        bias=bias,
        weight=weight,
        group=None if groups is None else as_tensor(groups.value),
        group_nulls=None if groups is None else groups.nulls,
        per_group=per_group,
        threshold=None if threshold is None else rounded_score(threshold, matrix.dtype),
        exclude=None if exclude is None else _lists(ctx, exclude, len(matrix)),
    )

    def finish(result: SearchResult) -> TopK:
        is_batch = queries.ndim == 2
        return TopK(*result.as_ragged()) if is_batch else TopK(result.scores, result.positions)

    column = search_column(table.column) if table.column else None
    return SearchRequest(matrix, column, params, finish)


def _lists(ctx: ExecContext, exclude: Value, rows: int) -> Ragged:
    checked = positions(ctx, exclude, rows, "on axis 0 of <table>", name="exclude")
    return as_ragged(
        ctx, checked[None] if exclude.ndim == 1 else map_entries(exclude, lambda _: checked)
    )
