import numpy as np

from tensorwire._core.dtypes import Tensor, promote
from tensorwire._core.errors import invalid_input

from ..kernels.drivers import joined
from ..resources.context import ExecContext
from .framework.axis import checked_axis
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _rule(xs: list[TensorType], *, axis: int) -> Inferred[None]:
    first = xs[0].shape
    at = checked_axis(axis, len(first) + 1, "xs[0]")
    for position, x in enumerate(xs):
        if x.shape != first:
            raise invalid_input(f"<xs[{position}]> must have the shape of <xs[0]>")
    return copying(TensorType(promote(x.dtype for x in xs), (*first[:at], len(xs), *first[at:])))


@op(Example({"a": [1, 2], "b": [3, 4]}), _rule, cuda="views", text=moved("xs"))
def stack(ctx: ExecContext, xs: list[Tensor], *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis, as `np.stack`.

    Args:
        xs: One or more tensors. Their dtypes are promoted to a common one.
        axis: Where the new axis stands in the result.
    """
    at = axis % (xs[0].ndim + 1)
    return joined(ctx, [np.expand_dims(x, at) for x in xs], at)
