from tensorwire._core.values import Value

from ..resources.work import Work
from ._axis import checked_axis
from ._declaration import Example, op
from ._forecast import Forecast, view
from ._operands import entries
from ._purposes import Purpose
from ._specs import Spec
from ._text import moved

PURPOSE = Purpose.SHAPES


def _rule(x: Spec, *, axis: int) -> Forecast[Spec]:
    at = checked_axis(axis, x.ndim + 1)
    if at < 2:
        x = x.as_tensor("x", f"for a new axis {at}")
    at -= x.ragged is not None
    out = Spec(x.dtype, (*x.flat_shape[:at], 1, *x.flat_shape[at:]), x.ragged)
    return view(out, details=out)


@op(Example({"x": [[1, 2], [3]]}, {"axis": -1}), _rule, cuda="views", text=moved("x"))
def expand_dims(work: Work, out: Spec, /, x: Value, *, axis: int) -> Value:
    """Insert an axis of size 1.

    Args:
        x: The value.
        axis: Where the new axis stands in the result; for a ragged `x`, within its elements.
    """
    return out.holding(entries(x))
