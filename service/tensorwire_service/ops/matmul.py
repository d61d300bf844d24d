from math import prod

import numpy as np

from tensorwire._core.dtypes import Tensor, promote
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, multiplied
from ..resources.work import Work
from ._broadcast import broadcast_shape
from ._declaration import Example, op
from ._operands import as_tensor


@op(
    Example({"x": [[1.0, 2.0]], "y": [[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]]}, {"transpose_y": True}),
    cuda="kernel",
)
def matmul(work: Work, x: Value, y: Tensor, *, transpose_y: bool = False) -> Value:
    """The matrix product, as `np.matmul`.

    float16 and bfloat16 are multiplied in float32, a tile at a time, and keep their dtype.

    Args:
        x: (..., M, K). If `y` has rank 1 or 2, it may be ragged, with elements (..., K).
        y: (..., K, N).
        transpose_y: Swap the last two axes of `y`, as for a table with a row for each item.
    """
    if transpose_y and y.ndim > 1:
        y = y.swapaxes(-1, -2)
    if isinstance(x, Ragged) and x.ndim > 2 and y.ndim <= 2:
        return Ragged._trusted(_product(work, x.values, y), x.offsets)
    return _product(work, as_tensor(x, "x", "here"), y)


def _product(work: Work, x: Tensor, y: Tensor) -> Tensor:
    if not (x.ndim and y.ndim):
        raise invalid_input("<x> and <y> both need rank 1 or more; multiply scales by a number")
    right = y if y.ndim > 1 else y[:, np.newaxis]
    if x.shape[-1] != right.shape[-2]:
        hint = "; check transpose_y" if y.ndim > 1 and x.shape[-1] == y.shape[-1] else ""
        raise invalid_input(
            f"the rows of <x> have {x.shape[-1]} entries, but <y> needs {right.shape[-2]}{hint}"
        )
    batch = broadcast_shape(x.shape[:-2], right.shape[:-2], ("x", "y"))
    columns = y.shape[-1:] if y.ndim > 1 else ()
    shape, dtype = (*batch, *x.shape[-2:-1], *columns), promote([x.dtype, y.dtype])
    if not prod(shape):
        return work.budget.empty(shape, dtype)
    if right.ndim == 2 and x.ndim > 2:  # One tall product is faster than many short ones.
        x = contiguous(work, x).reshape(prod(x.shape[:-1]), x.shape[-1])
    return multiplied(work, np.atleast_2d(x), right, dtype).reshape(shape)
