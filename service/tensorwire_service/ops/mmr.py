from math import prod
from typing import Annotated

import numpy as np
from pydantic import Field

from tensorwire._core.dtypes import FLOAT32, FLOAT64, INT64, promote
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, mmr_choices, mmr_cost
from ..kernels.layout import Segments
from ..resources.context import ExecContext
from .framework.attributes import Count
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.operands import as_ragged, as_tensor, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.RANKING


def _rule(scores: TensorType, vectors: TensorType, *, k: int) -> Inferred[int]:
    if scores.ndim not in (1, 2):
        raise invalid_input("<scores> must be (B, K or ragged), or (K,) for one list")
    if scores.ndim == 1:
        vectors = vectors.as_tensor("vectors", "for scores of rank 1")
    # Plain lists that hold no vector lack the last axis.
    if vectors.ndim == scores.ndim and not (scores.size or vectors.size):
        vectors = TensorType(vectors.dtype, (*vectors.flat_shape, 0), vectors.ragged)
    if vectors.ndim != scores.ndim + 1 or not _have_same_lists(scores, vectors):
        raise invalid_input("<vectors> must have one vector for each entry of <scores>")
    count, depth = scores.batch if scores.ndim == 2 else 1, vectors.shape[-1]
    most = min(count * k, scores.size)
    out = TensorType.sequences(INT64, count, most)
    if scores.ndim == 1:
        out = TensorType(INT64, (most,), is_bound=True)
    cost = mmr_cost(scores.size, most / (count or 1), depth * vectors.dtype.itemsize)
    return Inferred(out, cost + vectors.nbytes, scratch=0, output_bytes=0, details=depth)


def _have_same_lists(scores: TensorType, vectors: TensorType) -> bool:
    if scores.batch != vectors.batch:
        return False
    if scores.ragged and vectors.ragged:
        return scores.ragged.matches(vectors.ragged)
    if scores.ragged:
        return scores.ragged.all_have_length(vectors.shape[1])
    if vectors.ragged:
        return vectors.ragged.all_have_length(scores.shape[1])
    return scores.size == prod(vectors.shape[:-1])


@op(
    Example({"scores": [[0.9, 0.8, 0.5]], "vectors": [[[1, 0], [1, 0], [0, 1]]]}, {"k": 2}),
    _rule,
    ragged_from_dense=True,
)
def mmr(
    ctx: ExecContext,
    depth: int,
    /,
    scores: Value,
    vectors: Value,
    *,
    k: Count,
    diversity: Annotated[float, Field(ge=0, le=1)] = 0.5,
) -> Value:
    """Maximal marginal relevance: the positions of k candidates that score well and differ.

    The best score comes first. Each next one has the greatest
    `(1 - diversity) * score - diversity * c`, where c is its greatest cosine with those chosen.
    That is computed in float64, and ties go to the lower position. A zero vector's cosine is 0.

    The result is ragged, since a list may have fewer than k candidates; rank 1 gives rank 1.
    A candidate is never chosen if its score is NaN, or its vector holds a NaN or an infinity.

    Args:
        scores: (B, K or ragged), or (K,) for one list. Greater is better. They are weighed
            against cosines, so scale them to a like range.
        vectors: The shape of `scores`, and then D, as `table[best.indices]` gives them.
        k: How many to choose.
        diversity: From 0, for the order of the scores, to 1, where only the first choice
            depends on them.
    """
    lists = as_ragged(ctx, as_tensor(scores)[np.newaxis] if scores.ndim == 1 else scores)
    matrix = contiguous(ctx, entries(vectors), promote([vectors.dtype, FLOAT32]))
    rows = Segments(matrix.reshape(len(lists.values), depth), lists.offsets)
    chosen, offsets = mmr_choices(ctx, contiguous(ctx, lists.values, FLOAT64), rows, k, diversity)
    return chosen if scores.ndim == 1 else Ragged._trusted(chosen, offsets)
