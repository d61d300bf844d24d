import numpy as np

from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..resources.work import Work
from ._axis import checked_axis
from ._declaration import Example, op
from ._operands import as_tensor


@op(Example({"x": [[1, 2], [3]]}, {"axis": -1}), cuda="views")
def expand_dims(work: Work, x: Value, *, axis: int) -> Value:
    """Insert an axis of size 1.

    Args:
        x: The value.
        axis: Where the new axis stands in the result; for a ragged `x`, within its elements.
    """
    at = checked_axis(axis, x.ndim + 1)
    if isinstance(x, Ragged) and at > 1:
        return Ragged._trusted(np.expand_dims(x.values, at - 1), x.offsets)
    return np.expand_dims(as_tensor(x, "x", f"for a new axis {at}"), at)
