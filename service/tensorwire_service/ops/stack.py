"""stack and its inverse, unstack."""

from typing import cast

import numpy as np

from tensorwire._core.dtypes import Tensor, promote
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import joined
from ..resources.context import ExecContext
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.inference import TENSOR_COST, Inferred, Slices, copying
from .framework.operands import as_tensor
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _stack_rule(xs: list[TensorType], *, axis: int) -> Inferred[None]:
    first = xs[0].shape
    at = checked_axis(axis, len(first) + 1, "xs[0]")
    for position, x in enumerate(xs):
        if x.shape != first:
            raise invalid_input(f"<xs[{position}]> must have the shape of <xs[0]>")
    return copying(TensorType(promote(x.dtype for x in xs), (*first[:at], len(xs), *first[at:])))


@op(Example({"a": [1, 2], "b": [3, 4]}), _stack_rule, cuda="views", text=moved("xs"))
def stack(ctx: ExecContext, xs: list[Tensor], *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis, as `np.stack`.

    Args:
        xs: One or more tensors. Their dtypes are promoted to a common one.
        axis: Where the new axis stands in the result.
    """
    at = axis % (xs[0].ndim + 1)
    return joined(ctx, [x.reshape(*x.shape[:at], 1, *x.shape[at:]) for x in xs], at)


def unstack_rule(x: TensorType, *, axis: int) -> Inferred[None]:
    at = checked_axis(axis, x.ndim)
    if at == 1:
        x = x.as_tensor("x", "for axis 1")
    count, shape = x.shape[at], x.flat_shape
    if x.ragged and at == 0:
        each = TensorType(x.dtype, shape, is_bound=True)
    else:
        at -= x.ragged is not None
        each = TensorType(x.dtype, (*shape[:at], *shape[at + 1 :]), x.ragged)
    return Inferred(Slices(each, count), cost=count * TENSOR_COST, scratch=0, output_bytes=0)


@op(Example({"x": [[1, 2], [3, 4]]}, {"axis": 1}), unstack_rule, cuda="views", text=moved("x"))
def unstack(ctx: ExecContext, x: Value, *, axis: int = 0) -> list[Value]:
    """Split into the slices along an axis: `out0`, `out1` and so on, or none if it is empty.

    On axis 0 a ragged value gives its sequences; within its elements, ragged slices.

    Args:
        x: The value to split.
        axis: The axis that the slices no longer have.
    """
    at = axis % x.ndim
    if isinstance(x, Ragged) and at == 0:
        return list(x)
    if isinstance(x, Ragged) and at > 1:
        slices = unstack(ctx, x.values, axis=at - 1)
        return [Ragged._trusted(cast(Tensor, each), x.offsets) for each in slices]
    leading = np.moveaxis(as_tensor(x), at, 0)
    return [leading[position, ...] for position in range(len(leading))]
