import numpy as np

from tensorwire._core.dtypes import FLOAT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ....kernels.drivers import apply_into, contiguous, extent
from ....resources.context import ExecContext
from ...framework.declaration import Example, op
from ...framework.elementwise import Elementwise, applying, floating, result_dtype, typed
from ...framework.indices import locate
from ...framework.inference import Inferred
from ...framework.inputs import Operand
from ...framework.stretches import first_where
from ...framework.tensor_type import TensorType
from ._casts import number_for

# NumPy divides integers one at a time, and this op does so twice.
_INTEGER_DIVISION_COST = 64


def _rule(lhs: TensorType | Scalar, rhs: TensorType | Scalar) -> Inferred[Elementwise]:
    tensors = [each for each in (lhs, rhs) if isinstance(each, TensorType)]
    if not tensors:
        return applying("true_divide", {"x": lhs, "y": rhs}, FLOAT64)
    dtype = result_dtype(*tensors)

    def side(operand: TensorType | Scalar, name: str) -> TensorType | Tensor:
        if isinstance(operand, TensorType):
            return operand.as_tensor(name)
        return typed(number_for(dtype, operand), dtype, name)

    operands = {"x": side(lhs, "x"), "y": side(rhs, "y")}
    if dtype.kind not in "iu":
        return applying("true_divide", operands, floating(dtype))
    inferred = applying("floor_divide", operands, dtype)
    inferred.cost = _INTEGER_DIVISION_COST * inferred.out.size
    return inferred


@op(
    Example({"lhs": [7, -7], "rhs": [2]}),
    _rule,
    name="mxnet.true_divide",
    wording={"x": "lhs", "y": "rhs"},
    cuda="kernel",
    needs_host_inputs=True,
)
def true_divide(ctx: ExecContext, division: Elementwise, /, lhs: Operand, rhs: Operand) -> Tensor:
    """MXNet's `true_divide`, in which integers keep their dtype and truncate: -7 / 2 is -3.

    An integer division by zero is refused, and so is one that overflows.

    Args:
        lhs: A tensor, or a number, which is first cast to the dtype of the other side.
        rhs: Likewise. The two broadcast as in NumPy.
    """
    dtype = division.out.dtype
    if dtype.kind not in "iu":
        return np.asarray(division.result(ctx, x=lhs, y=rhs))
    x, y = division.tensors(ctx, lhs, rhs)
    out = ctx.budget.empty(division.out.flat_shape, dtype)
    if not out.size:
        return out
    _check_divisible(ctx, x, y, out)
    # Without its remainder, x divides exactly, so flooring no longer differs from truncating.
    apply_into(ctx, np.fmod, (x, y), out)
    apply_into(ctx, np.subtract, (x, out), out)
    apply_into(ctx, np.floor_divide, (out, y), out)
    return out


def _check_divisible(ctx: ExecContext, x: Tensor, y: Tensor, out: Tensor) -> None:
    divisors = contiguous(ctx, y).ravel()
    if (zero := first_where(ctx, len(divisors), lambda part: divisors[part] == 0)) is not None:
        raise invalid_input(f"integer division by zero, {locate(y, zero)} <rhs>")
    least = np.iinfo(out.dtype).min
    if least and x.dtype == out.dtype and extent(ctx, x)[0] == least:
        left, right = (np.broadcast_to(each, out.shape).flat for each in (x, y))
        overflow = first_where(ctx, out.size, lambda at: (left[at] == least) & (right[at] == -1))
        if overflow is not None:
            raise invalid_input(f"{least} in <lhs> divided by -1 overflows {out.dtype}")
