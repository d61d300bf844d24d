from math import prod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import Shape, Tensor, is_float
from tensorwire._core.errors import invalid_input
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, multiplied
from ..kernels.results import product_dtype
from ..resources.context import ExecContext
from .framework.broadcast import broadcast_shape
from .framework.declaration import Example, Role, op
from .framework.inference import Inferred
from .framework.operands import as_tensor, entries
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.MATHS

# BLAS does four multiplications in the time that a byte moves. Integers have no BLAS.
_FLOAT_COST, _INTEGER_COST = 1 / 4, 8

Transposing: TypeAlias = bool | Literal["all"]


class MatrixProduct(NamedTuple):
    out: TensorType
    transposes_y: Transposing
    # This is the shape of y after any transposing.
    y_shape: Shape

    def tensors(self, x: Value, y: Value) -> tuple[Tensor, Tensor]:
        """Views that `np.matmul` would multiply into the result's entries."""
        return entries(x) if self.out.ragged else as_tensor(x), self.right(y)

    def right(self, y: Value) -> Tensor:
        right = as_tensor(y)
        if not self.transposes_y:
            return right
        return right.T if self.transposes_y == "all" else right.swapaxes(-1, -2)


def _rule(
    x: TensorType, y: TensorType, *, transpose_y: Transposing, batched: bool
) -> Inferred[MatrixProduct]:
    if y.ndim > 2 and not batched:
        raise invalid_input("<y> has a rank above 2, where np.dot and matmul differ; use @")
    if not (x.ndim > 2 and y.ndim <= 2):
        x = x.as_tensor("x", "here")
    if not (x.ndim and y.ndim):
        raise invalid_input("<x> and <y> both need rank 1 or more; multiply scales by a number")
    transposes = y.ndim > 1 and transpose_y
    left, right = x.flat_shape, y.flat_shape
    if transposes:
        right = right[::-1] if transposes == "all" else (*right[:-2], right[-1], right[-2])
    depth, columns = (right[-2], right[-1:]) if y.ndim > 1 else (right[0], ())
    if left[-1] != depth:
        hint = "; check transpose_y" if columns == left[-1:] else ""
        raise invalid_input(f"the rows of <x> have {left[-1]} entries, but <y> needs {depth}{hint}")
    batch = broadcast_shape(left[:-2], right[:-2], ("x", "y"))
    out = TensorType(product_dtype(x.dtype, y.dtype), (*batch, *left[-2:-1], *columns), x.ragged)
    multiplying = out.size * depth * (_FLOAT_COST if is_float(out.dtype) else _INTEGER_COST)
    cost = x.nbytes + y.nbytes + out.nbytes + multiplying
    product = MatrixProduct(out, transposes, right)
    # cuBLAS has no exact product of integers.
    return Inferred(out, cost, scratch=0, needs_cpu=not is_float(out.dtype), details=product)


@op(
    Example({"x": [[1.0, 2.0]], "y": [[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]]}, {"transpose_y": True}),
    _rule,
    role=Role.MATRIX_PRODUCT,
    cuda="kernel",
)
def matmul(
    ctx: ExecContext,
    product: MatrixProduct,
    /,
    x: Value,
    y: Tensor,
    *,
    transpose_y: Transposing = False,
    batched: bool = True,
) -> Value:
    """The matrix product, as `np.matmul`.

    Unlike in NumPy, 8- and 16-bit integers give int64, or uint64 if both are unsigned.
    float16 and bfloat16 are multiplied in float32 and keep their dtype; in a plan, `topk`,
    `argsort`, `argmax` and `argmin` rank such a product by its float32 scores.

    Args:
        x: (..., M, K). If `y` has rank 1 or 2, it may be ragged, with elements (..., K).
        y: (..., K, N).
        transpose_y: Swap the last two axes of `y`, as for a table with a row for each item.
            `all` reverses all its axes, as `y.T` does.
        batched: If false, refuse a `y` of rank 3 or more. The result is then that of `np.dot`.
    """
    out = product.out
    if not out.size:
        return out.holding(ctx.budget.empty(out.flat_shape, out.dtype))
    left, right = product.tensors(x, y)
    if right.ndim == 1:
        right = right[:, np.newaxis]
    if right.ndim == 2 and left.ndim > 2:  # One tall product is faster than many short ones.
        left = contiguous(ctx, left).reshape(prod(left.shape[:-1]), left.shape[-1])
    return out.holding(
        multiplied(ctx, left if left.ndim > 1 else left[np.newaxis], right, out.dtype)
    )
