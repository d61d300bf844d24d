from typing import cast

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..resources.work import Work
from ._axis import checked_axis
from ._declaration import Example, op
from ._operands import as_tensor


@op(Example({"x": [[1, 2], [3, 4]]}, {"axis": 1}), cuda="views")
def unstack(work: Work, x: Value, *, axis: int = 0) -> list[Value]:
    """Split into the slices along an axis: `out0`, `out1` and so on, or none if it is empty.

    On axis 0 a ragged value gives its sequences; within its elements, ragged slices.

    Args:
        x: The value to split.
        axis: The axis that the slices no longer have.
    """
    at = checked_axis(axis, x.ndim)
    if isinstance(x, Ragged) and at == 0:
        _allow_outputs(work, len(x))
        return list(x)
    if isinstance(x, Ragged) and at > 1:
        slices = unstack(work, x.values, axis=at - 1)
        return [Ragged._trusted(cast(Tensor, each), x.offsets) for each in slices]
    tensor = as_tensor(x, "x", "for axis 1")
    _allow_outputs(work, tensor.shape[at])
    moved = np.moveaxis(tensor, at, 0)
    return [moved[position, ...] for position in range(len(moved))]


def _allow_outputs(work: Work, count: int) -> None:
    work.limits.check_outputs(count)
    work.lane.spend(count << 12)
