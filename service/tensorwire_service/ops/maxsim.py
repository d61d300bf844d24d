from math import prod

import numpy as np

from tensorwire._core.dtypes import FLOAT32, Tensor, promote
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import Candidates, contiguous, maxsim_cost, maxsim_scores
from ..kernels.layout import Segments, tabulated
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.indices import positions
from .framework.inference import Inferred
from .framework.operands import as_ragged, as_tensor, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType, check_integers

PURPOSE = Purpose.RANKING


def _rule(
    queries: TensorType, documents: TensorType, candidates: TensorType
) -> Inferred[TensorType]:
    if documents.ndim != 3:
        raise invalid_input("<documents> must be (N, T or ragged, D): some vectors for each")
    if candidates.ndim not in (1, 2):
        raise invalid_input("<candidates> must be (B, K or ragged), or (K,) for one query")
    check_integers(candidates, "candidates")
    depth = documents.shape[2]
    if candidates.ndim == 1:
        queries = queries.as_tensor("queries", "for candidates of rank 1")
    # Plain lists that hold no vector lack the last axis.
    if queries.ndim == candidates.ndim and not (queries.size or queries.flat_shape[-1]):
        queries = TensorType(queries.dtype, (*queries.flat_shape, depth), queries.ragged)
    if queries.ndim != candidates.ndim + 1:
        wanted = "(T, D)" if candidates.ndim == 1 else "(B, T or ragged, D)"
        raise invalid_input(f"<queries> must be {wanted}, to go with <candidates>")
    count = 1 if candidates.ndim == 1 else candidates.batch
    if candidates.ndim == 2 and queries.batch != count:
        raise invalid_input(
            f"<candidates> needs a list for each of the {queries.batch} of <queries>"
        )
    if queries.shape[-1] != depth:
        raise invalid_input(
            f"<queries> has {queries.shape[-1]} entries a vector, but <documents> has {depth}"
        )
    dtype = promote([queries.dtype, documents.dtype, FLOAT32])
    out = candidates.with_dtype(dtype)
    query_length = prod(queries.flat_shape[:-1]) / (count or 1)
    document_length = prod(documents.flat_shape[:-1]) / (documents.batch or 1)
    cost = queries.nbytes + out.size * maxsim_cost(query_length, document_length, depth)
    return Inferred(out, cost, scratch=0, details=out)


@op(
    Example(
        {
            "queries": [[[1.0, 0.0], [0.0, 1.0]]],
            "documents": [[[1.0, 2.0], [0.0, 0.5]], [[3.0, 0.0], [0.0, 4.0]]],
            "candidates": [[1, 0]],
        }
    ),
    _rule,
    integer_inputs=("candidates",),
)
def maxsim(
    ctx: ExecContext, out: TensorType, /, queries: Value, documents: Value, candidates: Value
) -> Value:
    """Late interaction: for each candidate, `(query @ document.T).max(axis=1).sum()`.

    The result has the shape of `candidates`. Documents are read where they lie, and never
    gathered. An empty query scores 0; for any other, an empty document scores -inf. A NaN among
    a pair's products makes its score NaN, which `topk` ranks first. Every vector counts, so
    give documents of different lengths as a ragged value, not padded with zeros.

    Scores are float32, or float64 if either input is that or has integers of 32 bits or more.
    A score depends on its query and its document alone.

    Args:
        queries: (B, T or ragged, D), or (T, D) for one.
        documents: (N, T or ragged, D).
        candidates: Positions in `documents`: (B, K or ragged), or (K,) for one query. Negatives
            count from the end, and repeats are allowed.
    """
    where = "on axis 0 of <documents>"
    chosen = positions(ctx, candidates, len(documents), where, name="candidates").ravel()
    if candidates.ndim == 1:
        queries, lists = as_tensor(queries)[np.newaxis], np.array([0, len(chosen)])
    else:
        lists = as_ragged(ctx, candidates).offsets
    query_rows = as_ragged(ctx, queries)
    matrix = contiguous(ctx, query_rows.values, out.dtype)
    runs = Candidates(*_runs(ctx, documents, chosen), lists)
    matrix = matrix.reshape(len(matrix), runs.rows.shape[1])
    scores = maxsim_scores(ctx, Segments(matrix, query_rows.offsets), runs)
    return Ragged._trusted(scores, lists) if out.ragged else scores.reshape(out.shape)


def _runs(ctx: ExecContext, documents: Value, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gives all rows, and the starts and lengths of the chosen, in time that follows only those."""
    rows = contiguous(ctx, entries(documents))
    rows = rows.reshape(prod(rows.shape[:-1]), rows.shape[-1])

    def first_rows(numbers: Tensor) -> Tensor:
        if isinstance(documents, Ragged):
            return documents.offsets[numbers]
        return numbers * int(documents.shape[1])

    starts = tabulated(ctx, len(chosen), lambda part: first_rows(chosen[part]))
    lengths = tabulated(ctx, len(chosen), lambda part: first_rows(chosen[part] + 1) - starts[part])
    return rows, starts, lengths
