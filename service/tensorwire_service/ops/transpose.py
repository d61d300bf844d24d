import numpy as np

from tensorwire._core.errors import invalid_attribute
from tensorwire._core.values import Value

from ..resources.context import ExecContext
from .framework.attributes import Axes
from .framework.declaration import Example, Role, op
from .framework.inference import Inferred, view
from .framework.operands import as_tensor, map_entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _order(rank: int, axes: list[int] | None) -> list[int]:
    return [*range(rank)][::-1] if axes is None else [axis + rank * (axis < 0) for axis in axes]


def _rule(x: TensorType, *, axes: list[int] | None) -> Inferred[TensorType]:
    order = _order(x.ndim, axes)
    if sorted(order) != [*range(x.ndim)]:
        raise invalid_attribute(f"axes={axes} must name each of the {x.ndim} axes of <x> once")
    if order[:2] != [0, 1]:
        x = x.as_tensor("x", "to move axis 0 or 1")
    shape = [x.shape[axis] for axis in order]
    out = TensorType(x.dtype, (x.flat_shape[0], *shape[2:]) if x.ragged else tuple(shape), x.ragged)
    return view(out, details=out)


@op(
    Example({"x": [[1, 2, 3], [4, 5, 6]]}),
    _rule,
    role=Role.TRANSPOSITION,
    cuda="views",
    text=moved("x"),
)
def transpose(ctx: ExecContext, out: TensorType, /, x: Value, *, axes: Axes | None = None) -> Value:
    """Put the axes in another order, as `np.transpose`. Nothing is copied.

    Args:
        x: The value. A ragged one stays ragged if axes 0 and 1 stay in place. Otherwise its
            sequences need one length, and the result is a tensor.
        axes: For each axis of the result, the axis of `x` that it is. Null reverses them.
    """
    order = _order(x.ndim, axes)
    if out.ragged:
        within = [0, *(axis - 1 for axis in order[2:])]
        return map_entries(x, lambda values: np.moveaxis(values, within, [*range(len(within))]))
    return np.moveaxis(as_tensor(x), order, [*range(len(order))])
