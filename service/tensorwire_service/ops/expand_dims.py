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


def _rule(x: TensorType, *, axis: int) -> Inferred[TensorType]:
    at = checked_axis(axis, x.ndim + 1)
    if at < 2:
        x = x.as_tensor("x", f"for a new axis {at}")
    at -= x.ragged is not None
    out = TensorType(x.dtype, (*x.flat_shape[:at], 1, *x.flat_shape[at:]), x.ragged)
    return view(out, details=out)


@op(Example({"x": [[1, 2], [3]]}, {"axis": -1}), _rule, cuda="views", text=moved("x"))
def expand_dims(ctx: ExecContext, out: TensorType, /, x: Value, *, axis: int) -> Value:
    """Insert an axis of size 1.

    Args:
        x: The value.
        axis: Where the new axis stands in the result; for a ragged `x`, within its elements.
    """
    return out.holding(entries(x))
