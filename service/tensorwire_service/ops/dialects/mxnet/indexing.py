from dataclasses import replace
from typing import Any

import numpy as np

from tensorwire._core.dtypes import FLOAT64, Tensor, is_float
from tensorwire._core.errors import error, invalid_input

from ....kernels.drivers import contiguous
from ....resources.context import ExecContext
from ...batch_take import batch_take_rule, from_each_row
from ...framework.declaration import Example, op
from ...framework.indices import Mode, locate
from ...framework.inference import Inferred
from ...framework.stretches import first_where
from ...framework.tensor_type import TensorType
from ...framework.text import moved
from ...gather import Gathering, gather, gather_rule
from ._casts import truncated

_MATRIX = [[1, 2], [3, 4], [5, 6]]
_OPTIONS: dict[str, Any] = {
    "wording": {"x": "a"},
    "integer_inputs": ("indices",),
    "cuda": "kernel",
    "needs_host_inputs": True,
    "text": moved("a"),
}


def _take_rule(a: TensorType, indices: TensorType, *, axis: int) -> Inferred[Gathering]:
    return gather_rule(a, indices, axis=axis)


def _batch_take_rule(a: TensorType, indices: TensorType) -> Inferred[None]:
    if a.ndim != 2:
        raise invalid_input("<a> must have rank 2")
    if indices.size != a.batch:
        raise invalid_input(f"<indices> needs one entry for each of the {a.batch} rows of <a>")
    return replace(batch_take_rule(a, indices.flattened()), outputs=indices.with_dtype(a.dtype))


@op(Example({"a": _MATRIX, "indices": [-1, 7]}), _take_rule, name="mxnet.take", **_OPTIONS)
def take(
    ctx: ExecContext, a: Tensor, indices: Tensor, *, axis: int = 0, mode: Mode = "clip"
) -> Tensor:
    """MXNet's `take`: entries along an axis, which is replaced by the shape of `indices`.

    Args:
        a: The tensor to take from.
        indices: Any numbers. Fractions are truncated toward zero.
        axis: The axis that the indices point along.
        mode: `clip` takes the nearest end, so -1 gives the first entry; `wrap` takes the
            remainder; `raise` refuses any index outside the axis, -1 too.
    """
    at = axis % a.ndim
    if mode == "raise":
        exact = contiguous(ctx, indices, FLOAT64 if is_float(indices.dtype) else None).ravel()
        last = a.shape[at] - 1
        first = first_where(ctx, len(exact), lambda part: (exact[part] < 0) | (exact[part] > last))
        if first is not None:
            raise error(
                "index_out_of_range",
                f"index {exact[first]} {locate(indices, first)} <indices> is out of range "
                f"for the {a.shape[at]} entries on axis {at} of <a>",
            )
    return np.asarray(gather(ctx, a, truncated(ctx, indices), axis=at, mode=mode))


@op(
    Example({"a": _MATRIX, "indices": [0, 1, 0]}),
    _batch_take_rule,
    name="mxnet.batch_take",
    **_OPTIONS,
)
def batch_take(ctx: ExecContext, a: Tensor, indices: Tensor) -> Tensor:
    """MXNet's `batch_take`: `a[i, indices[i]]`, with each index clipped to the row.

    Args:
        a: (N, M).
        indices: N integers, in any shape, which is the shape of the result.
    """
    taken = from_each_row(ctx, a, contiguous(ctx, indices).ravel(), "clip")
    return np.asarray(taken).reshape(indices.shape)
