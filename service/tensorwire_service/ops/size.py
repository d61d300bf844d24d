"""size, shape and ensure_rank, which look at no entry."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.values import Value

from ..resources.context import ExecContext
from .framework.attributes import Count
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.inference import Inferred, view
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import ignored, moved

PURPOSE = Purpose.SHAPES

_MATRIX = {"x": [[1, 2, 3], [4, 5, 6]]}


def _size_rule(x: TensorType, *, axis: int | None) -> Inferred[int]:
    at = None if axis is None else checked_axis(axis, x.ndim)
    if at == 1:
        x = x.as_tensor("x", "for one size of axis 1, where lengths gives each row's")
    count = x.size if at is None else x.shape[at]
    return Inferred(TensorType(INT64, ()), cost=0, scratch=0, output_bytes=0, details=count)


def _shape_rule(x: TensorType) -> Inferred[None]:
    return Inferred(TensorType(INT64, (x.ndim,)), cost=0, scratch=0, output_bytes=0)


def _rank_rule(x: TensorType, *, rank: int) -> Inferred[None]:
    if x.ndim != rank:
        raise invalid_input(f"<x> must have rank {rank} here")
    return view(x)


@op(
    Example(_MATRIX, {"axis": 1}), _size_rule, weak_result="always", cuda="views", text=ignored("x")
)
def size(ctx: ExecContext, count: int, /, x: Value, *, axis: int | None = None) -> Tensor:
    """The size of an axis, as int64. In a plan it is a weakly typed number, as `x.shape[i]` is.

    Args:
        x: The value.
        axis: The axis. Null counts all the entries.
    """
    return np.array(count, INT64)


@op(Example(_MATRIX), _shape_rule, cuda="views", text=ignored("x"))
def shape(ctx: ExecContext, x: Tensor) -> Tensor:
    """The sizes of all the axes, as int64.

    Args:
        x: The tensor.
    """
    return np.array(x.shape, INT64)


@op(Example(_MATRIX, {"rank": 2}), _rank_rule, cuda="views", text=moved("x"))
def ensure_rank(ctx: ExecContext, x: Value, *, rank: Count) -> Value:
    """`x` itself, which is refused unless it has this rank.

    Args:
        x: The value.
        rank: The number of axes that it must have.
    """
    return x
