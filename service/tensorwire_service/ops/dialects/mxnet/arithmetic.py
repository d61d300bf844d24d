from dataclasses import replace

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ....kernels.drivers import apply_into, contiguous, extent
from ....resources.work import Work
from ... import arithmetic as core
from ..._declaration import Example, op
from ..._forecast import Forecast
from ..._indices import locate
from ..._inputs import Operand
from ..._specs import Spec
from ..._stretches import first_where
from ._casts import number_for

# NumPy divides integers one at a time, and this op does so twice.
_INTEGER_DIVISION_COST = 64


def _rule(lhs: Spec | Scalar, rhs: Spec | Scalar) -> Forecast[core.Elementwise]:
    tensors = [each for each in (lhs, rhs) if isinstance(each, Spec)]
    if not tensors:
        return core.true_divide_rule(lhs, rhs)
    dtype, numbers = core.result_dtype(*tensors), {}

    def side(operand: Spec | Scalar, name: str) -> Spec:
        if isinstance(operand, Spec):
            return operand.as_tensor(name)
        numbers[name] = core.number_as_tensor(number_for(dtype, operand), dtype, name)
        return Spec(dtype, ())

    x, y = side(lhs, "x"), side(rhs, "y")
    if dtype.kind in "iu":
        forecast = core.broadcasting(x, y, dtype)
        forecast.cost = _INTEGER_DIVISION_COST * forecast.out.size
    else:
        forecast = core.true_divide_rule(x, y)
    return replace(forecast, details=forecast.details._replace(numbers=numbers))


@op(
    Example({"lhs": [7, -7], "rhs": [2]}),
    _rule,
    name="mxnet.true_divide",
    wording={"x": "lhs", "y": "rhs"},
    cuda="kernel",
    needs_host_inputs=True,
)
def true_divide(work: Work, division: core.Elementwise, /, lhs: Operand, rhs: Operand) -> Tensor:
    """MXNet's `true_divide`, in which integers keep their dtype and truncate: -7 / 2 is -3.

    An integer division by zero is refused, and so is one that overflows.

    Args:
        lhs: A tensor, or a number, which is first cast to the dtype of the other side.
        rhs: Likewise. The two broadcast as in NumPy.
    """
    dtype = division.out.dtype
    if dtype.kind not in "iu":
        return np.asarray(core.true_divide(work, division, lhs, rhs))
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
