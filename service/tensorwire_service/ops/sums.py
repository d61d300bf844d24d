"""sum and mean."""

from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..kernels.results import sum_dtype
from ..resources.context import ExecContext
from .framework.attributes import Number, ReducedAxes
from .framework.declaration import Example, Role, op
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.reductions import Reduction, reducing
from .framework.tensor_type import TensorType

PURPOSE = Purpose.REDUCING

_EXAMPLE = Example({"x": [[1, 2], [], [4]]}, {"axis": 1})


def _sum_rule(x: TensorType, *, axis: ReducedAxes | None, keepdims: bool) -> Inferred[Reduction]:
    return reducing("sum", x, sum_dtype(x.dtype, mean=False), axis, keepdims, None)


def _mean_rule(
    x: TensorType, *, axis: ReducedAxes | None, keepdims: bool, fill: Scalar | None
) -> Inferred[Reduction]:
    return reducing("mean", x, sum_dtype(x.dtype, mean=True), axis, keepdims, fill)


@op(_EXAMPLE, _sum_rule, name="sum", role=Role.REDUCTION, cuda="kernel")
def sum_(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    x: Value,
    *,
    axis: ReducedAxes | None = None,
    keepdims: bool = False,
) -> Value:
    """Add up the entries; 0 where there are none.

    Floats keep their dtype, but are added in float64. Integers give int64, or uint64 if
    unsigned, and wrap around as in NumPy.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce, or a list of them. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
    """
    return reduction.of(ctx, x)


@op(_EXAMPLE, _mean_rule, role=Role.REDUCTION, cuda="kernel")
def mean(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    x: Value,
    *,
    axis: ReducedAxes | None = None,
    keepdims: bool = False,
    fill: Number | None = 0,
) -> Value:
    """The mean of the entries. Floats keep their dtype; integers give float64.

    Args:
        x: The value. Reducing the ragged axis gives a tensor.
        axis: The axis to reduce, or a list of them. Null reduces all.
        keepdims: Keep the reduced axis, with size 1.
        fill: The result for an empty sequence or axis. Null refuses one.
    """
    return reduction.of(ctx, x)
