"""sort and argsort."""

from tensorwire._core.dtypes import INT64, DType
from tensorwire._core.values import Value

from ..kernels import drivers
from ..resources.context import ExecContext
from .framework.axis import Along
from .framework.declaration import Example, Role, op
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.RANKING

# Sorting one entry costs as much as moving this many bytes.
_ENTRY_COST = 48


def _sorting(x: TensorType, axis: int | None, dtype: DType) -> Inferred[Along]:
    along = Along(x, axis)
    out = x.with_dtype(dtype) if along.size is None else along.resized_type(dtype, along.size)
    return Inferred(out, cost=_ENTRY_COST * x.size, scratch=0, details=along)


def sort_rule(x: TensorType, *, axis: int | None) -> Inferred[Along]:
    return _sorting(x, axis, x.dtype)


def argsort_rule(x: TensorType, *, axis: int | None) -> Inferred[Along]:
    return _sorting(x, axis, INT64)


@op(Example({"x": [[3.0, "NaN", 1.0], [2.0, 0.5, 7.0]]}), sort_rule, cuda="kernel")
def sort(
    ctx: ExecContext, along: Along, /, x: Value, *, axis: int | None = -1, descending: bool = False
) -> Value:
    """Sort along an axis.

    NaN of either sign is above +inf, and -0.0 ties with 0.0. Every value keeps its bits, but
    which zero or which NaN stands where is not promised.

    Args:
        x: The value to sort. On the ragged axis, each sequence is sorted.
        axis: The axis. Null flattens `x` first.
        descending: Put the greatest first.
    """
    if along.size == 0:
        return along.resized(ctx.budget.empty((0,), x.dtype))
    return along.resized(drivers.sort(ctx, along.segments(ctx, x), descending))


@op(
    Example({"x": [3, 1, 3, 2]}, {"descending": True}),
    argsort_rule,
    role=Role.RANKING,
    cuda="kernel",
)
def argsort(
    ctx: ExecContext, along: Along, /, x: Value, *, axis: int | None = -1, descending: bool = False
) -> Value:
    """The int64 positions that sort along an axis.

    It is stable: ties go to the lower position, descending too. NaN of either sign is above
    +inf, and -0.0 ties with 0.0.

    Args:
        x: The value to sort. On the ragged axis, positions count within each sequence.
        axis: The axis. Null flattens `x` first.
        descending: Put the greatest first.
    """
    if along.size == 0:
        return along.resized(ctx.budget.empty((0,), INT64))
    return along.resized(drivers.argsort(ctx, along.segments(ctx, x), descending))
