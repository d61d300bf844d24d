"""squeeze and expand_dims, which drop and insert an axis of size 1."""

from tensorwire._core.errors import invalid_attribute
from tensorwire._core.values import Value

from ..resources.context import ExecContext
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.inference import Inferred, view
from .framework.operands import entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _squeeze_rule(x: TensorType, *, axis: int) -> Inferred[TensorType]:
    at = checked_axis(axis, x.ndim)
    if at < 2:
        x = x.as_tensor("x", f"to drop axis {at}")
    if x.shape[at] != 1:
        raise invalid_attribute(f"axis {at} of <x> has size {x.shape[at]}, not 1")
    at -= x.ragged is not None
    out = TensorType(x.dtype, (*x.flat_shape[:at], *x.flat_shape[at + 1 :]), x.ragged)
    return view(out, details=out)


@op(Example({"x": [[1], [2]]}, {"axis": 1}), _squeeze_rule, cuda="views", text=moved("x"))
def squeeze(ctx: ExecContext, out: TensorType, /, x: Value, *, axis: int) -> Value:
    """Drop an axis of size 1.

    Args:
        x: The value.
        axis: The axis. Dropping axis 0 or 1 of a ragged value gives a tensor.
    """
    return out.holding(entries(x))


def _expand_dims_rule(x: TensorType, *, axis: int) -> Inferred[TensorType]:
    at = checked_axis(axis, x.ndim + 1)
    if at < 2:
        x = x.as_tensor("x", f"for a new axis {at}")
    at -= x.ragged is not None
    out = TensorType(x.dtype, (*x.flat_shape[:at], 1, *x.flat_shape[at:]), x.ragged)
    return view(out, details=out)


@op(Example({"x": [[1, 2], [3]]}, {"axis": -1}), _expand_dims_rule, cuda="views", text=moved("x"))
def expand_dims(ctx: ExecContext, out: TensorType, /, x: Value, *, axis: int) -> Value:
    """Insert an axis of size 1.

    Args:
        x: The value.
        axis: Where the new axis stands in the result; for a ragged `x`, within its elements.
    """
    return out.holding(entries(x))
