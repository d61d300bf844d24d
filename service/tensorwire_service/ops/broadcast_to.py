from math import prod

import numpy as np

from tensorwire._core.dtypes import Tensor, checked_shape
from tensorwire._core.errors import invalid_attribute

from ..resources.context import ExecContext
from .framework.attributes import Sizes
from .framework.declaration import Example, op
from .framework.inference import Inferred, view
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _rule(x: TensorType, *, shape: list[int]) -> Inferred[None]:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if -1 in shape or x.ndim > len(shape) or any(own not in (1, new) for own, new in pairs):
        raise invalid_attribute(f"<x> does not broadcast to shape={shape}")
    return view(TensorType(x.dtype, checked_shape(shape)))


@op(Example({"x": [1, 2]}, {"shape": [3, 2]}), _rule, text=moved("x"))
def broadcast_to(ctx: ExecContext, x: Tensor, *, shape: Sizes) -> Tensor:
    """Repeat a tensor to fill a shape, as `np.broadcast_to`. Nothing is copied.

    Args:
        x: The tensor.
        shape: The sizes of the result. Each of the last equals that of `x`, unless that is 1.
    """
    # The view takes no memory, but whatever reads it takes time by its size.
    ctx.budget.ensure_room(prod(shape) * x.itemsize, "the result")
    ctx.budget.check_empty(tuple(shape))
    return np.broadcast_to(x, shape)
