"""argmax, argmin, argmax_channel, max and min."""

from functools import partial

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..resources.context import ExecContext
from .framework.attributes import Number, ReducedAxes
from .framework.declaration import Example, Role, op
from .framework.inference import Inferred
from .framework.operands import entries
from .framework.purposes import Purpose
from .framework.reductions import How, Reduction, reducing
from .framework.tensor_type import TensorType

PURPOSE = Purpose.REDUCING

_SCORES = {"x": [[0.1, 0.7, 0.2], [0.5, 0.3, 0.5]]}
_SEQUENCES = {"x": [[-3, -1], [], [4]]}


def extreme_rule(
    how: How,
    x: TensorType,
    *,
    axis: ReducedAxes | None,
    keepdims: bool = False,
    fill: Scalar | None = None,
) -> Inferred[Reduction]:
    return reducing(how, x, x.dtype if how in ("max", "min") else INT64, axis, keepdims, fill)


def argmax_channel_rule(x: TensorType) -> Inferred[Reduction]:
    if x.ndim < 2 or not x.shape[1]:
        raise invalid_input("<x> needs rank 2 or more, and at least one channel on axis 1")
    return extreme_rule("argmax", x, axis=1)


@op(
    Example(_SCORES, {"axis": 1}), partial(extreme_rule, "argmax"), role=Role.RANKING, cuda="kernel"
)
def argmax(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The int64 position of the first greatest entry, or of the first NaN.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null gives the position among all entries.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return reduction.of(ctx, x)


@op(
    Example(_SCORES, {"axis": 1}), partial(extreme_rule, "argmin"), role=Role.RANKING, cuda="kernel"
)
def argmin(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    x: Value,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The int64 position of the first least entry, or of the first NaN.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce. Null gives the position among all entries.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return reduction.of(ctx, x)


@op(Example(_SCORES), argmax_channel_rule, role=Role.RANKING, cuda="kernel")
def argmax_channel(ctx: ExecContext, reduction: Reduction, /, x: Tensor) -> Tensor:
    """`argmax` over axis 1.

    Args:
        x: A tensor of rank 2 or more.
    """
    return entries(reduction.of(ctx, x))


@op(
    Example(_SEQUENCES, {"axis": 1, "fill": 0}),
    partial(extreme_rule, "max"),
    name="max",
    role=Role.REDUCTION,
    cuda="kernel",
)
def max_(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    x: Value,
    *,
    axis: ReducedAxes | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The greatest entry, or NaN if there is one.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce, or a list of them. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return reduction.of(ctx, x)


@op(
    Example(_SEQUENCES, {"axis": 1, "fill": 0}),
    partial(extreme_rule, "min"),
    name="min",
    role=Role.REDUCTION,
    cuda="kernel",
)
def min_(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    x: Value,
    *,
    axis: ReducedAxes | None = None,
    keepdims: bool = False,
    fill: Number | None = None,
) -> Value:
    """The least entry, or NaN if there is one.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce, or a list of them. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis, which is refused without it.
    """
    return reduction.of(ctx, x)
