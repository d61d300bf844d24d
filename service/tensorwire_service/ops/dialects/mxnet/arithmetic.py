import numpy as np

from tensorwire._core.dtypes import FLOAT64, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ....kernels.drivers import apply_into, contiguous, extent
from ....resources.context import Work
from ...framework.declaration import Example, op
from ...framework.elementwise import Elementwise, applying, floating, result_dtype, typed
from ...framework.indices import locate
from ...framework.inference import Forecast
from ...framework.inputs import Operand
from ...framework.stretches import first_where
from ...framework.tensor_type import Spec
from ._casts import number_for

# NumPy divides integers one at a time, and this op does so twice.
_INTEGER_DIVISION_COST = 64


def _rule(lhs: Spec | Scalar, rhs: Spec | Scalar) -> Forecast[Elementwise]:
    tensors = [each for each in (lhs, rhs) if isinstance(each, Spec)]
    if not tensors:
        return applying("true_divide", {"x": lhs, "y": rhs}, FLOAT64)
    dtype = result_dtype(*tensors)

    def side(operand: Spec | Scalar, name: str) -> Spec | Tensor:
        if isinstance(operand, Spec):
            return operand.as_tensor(name)
        return typed(number_for(dtype, operand), dtype, name)

    operands = {"x": side(lhs, "x"), "y": side(rhs, "y")}
    if dtype.kind not in "iu":
        return applying("true_divide", operands, floating(dtype))
    forecast = applying("floor_divide", operands, dtype)
    forecast.cost = _INTEGER_DIVISION_COST * forecast.out.size
    return forecast


@op(
    Example({"lhs": [7, -7], "rhs": [2]}),
    _rule,
    name="mxnet.true_divide",
    wording={"x": "lhs", "y": "rhs"},
    cuda="kernel",
    needs_host_inputs=True,
)
def true_divide(work: Work, division: Elementwise, /, lhs: Operand, rhs: Operand) -> Tensor:
    """MXNet's `true_divide`, in which integers keep their dtype and truncate: -7 / 2 is -3.

    An integer division by zero is refused, and so is one that overflows.

    Args:
        lhs: A tensor, or a number, which is first cast to the dtype of the other side.
        rhs: Likewise. The two broadcast as in NumPy.
    """
    dtype = division.out.dtype
    if dtype.kind not in "iu":
        return np.asarray(division.result_on_any_device(work, np.true_divide, lhs, rhs))
    x, y = division.tensors(work, lhs, rhs)
    out = work.budget.empty(division.out.flat_shape, dtype)
    if not out.size:
        return out
    _check_divisible(work, x, y, out)
    # Without its remainder, x divides exactly, so flooring no longer differs from truncating.
    apply_into(work, np.fmod, (x, y), out)
    apply_into(work, np.subtract, (x, out), out)
    apply_into(work, np.floor_divide, (out, y), out)
    return out


def _check_divisible(work: Work, x: Tensor, y: Tensor, out: Tensor) -> None:
    divisors = contiguous(work, y).ravel()
    if (zero := first_where(work, len(divisors), lambda part: divisors[part] == 0)) is not None:
        raise invalid_input(f"integer division by zero, {locate(y, zero)} <rhs>")
    least = np.iinfo(out.dtype).min
    if least and x.dtype == out.dtype and extent(work, x)[0] == least:
        left, right = (np.broadcast_to(each, out.shape).flat for each in (x, y))
        overflow = first_where(work, out.size, lambda at: (left[at] == least) & (right[at] == -1))
        if overflow is not None:
            raise invalid_input(f"{least} in <lhs> divided by -1 overflows {out.dtype}")
