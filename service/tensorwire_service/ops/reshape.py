from math import prod

from tensorwire._core.dtypes import Shape, Tensor, checked_shape
from tensorwire._core.errors import invalid_attribute

from ..kernels.drivers import contiguous
from ..resources.context import ExecContext
from .framework.attributes import Sizes
from .framework.declaration import Example, op
from .framework.inference import Inferred, view
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SHAPES


def _rule(x: TensorType, *, shape: list[int]) -> Inferred[Shape]:
    if shape.count(-1) > 1:
        raise invalid_attribute(f"shape={shape} may have only one -1")
    known = prod(size for size in shape if size != -1)
    if -1 in shape and not known:
        raise invalid_attribute(f"shape={shape} has a 0, so its -1 could be any size")
    sizes = tuple(x.size // known if size == -1 else size for size in shape)
    if prod(sizes) != x.size:
        raise invalid_attribute(f"shape={shape} does not fit the {x.size} entries of <x>")
    return view(TensorType(x.dtype, checked_shape(sizes)), details=sizes)


@op(Example({"x": [1, 2, 3, 4, 5, 6]}, {"shape": [2, -1]}), _rule, cuda="views", text=moved("x"))
def reshape(ctx: ExecContext, sizes: Shape, /, x: Tensor, *, shape: Sizes) -> Tensor:
    """The same entries, in row-major order, in another shape.

    Args:
        x: The tensor.
        shape: The new sizes. One may be -1, to take what is left.
    """
    if not x.size:
        ctx.budget.check_empty(sizes)
    return contiguous(ctx, x).reshape(sizes)
