"""add, subtract, multiply and true_divide."""

from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, DType, Tensor, is_float, promote
from tensorwire._core.errors import TensorwireError, invalid_input
from tensorwire._core.numbers import Scalar, flat_tensor
from tensorwire._core.values import Value

from ..kernels.drivers import apply_ufunc
from ..resources.work import Work
from ._broadcast import Alignment, aligned, broadcast_shape
from ._declaration import Example, Role, op
from ._forecast import Forecast
from ._inputs import Operand
from ._specs import Spec

_EXAMPLE = Example({"x": [[1, 2], [3]], "y": [[10], [100]]})
_NAMES = ("x", "y")


class Elementwise(NamedTuple):
    out: Spec
    alignment: Alignment
    # By name, the operands that are plain numbers, as tensors of the result's dtype.
    numbers: dict[str, Tensor]

    def operand(self, name: str, given: Operand) -> Value:
        return self.numbers[name] if isinstance(given, int | float) else given

    def tensors(self, work: Work, x: Operand, y: Operand) -> tuple[Tensor, Tensor]:
        return self.alignment.tensors(work, self.operand("x", x), self.operand("y", y))

    def applied(self, work: Work, ufunc: np.ufunc, x: Operand, y: Operand) -> Value:
        out = self.out
        return out.holding(
            apply_ufunc(work, ufunc, self.tensors(work, x, y), out.flat_shape, out.dtype)
        )


def result_dtype(*operands: Spec | Scalar) -> DType:
    return promote(each.dtype if isinstance(each, Spec) else each for each in operands)


def number_as_tensor(number: Scalar, dtype: DType, name: str) -> Tensor:
    """A weak number takes the result's dtype. As in NumPy, a float may overflow to infinity."""
    try:
        exact = flat_tensor([number], FLOAT64 if is_float(dtype) else dtype)
    except TensorwireError:
        raise invalid_input(f"{dtype} cannot hold <{name}>") from None
    with np.errstate(over="ignore"):
        return exact.astype(dtype).reshape(())


def broadcasting(x: Spec | Scalar, y: Spec | Scalar, dtype: DType) -> Forecast[Elementwise]:
    """The rule of any op that combines two operands entry by entry, in `dtype`."""
    numbers, specs = {}, []
    for name, operand in zip(_NAMES, (x, y), strict=True):
        if not isinstance(operand, Spec):
            numbers[name] = number_as_tensor(operand, dtype, name)
            operand = Spec(dtype, ())
        specs.append(operand)
    first, second = specs
    alignment = aligned(first, second, _NAMES)
    shape = broadcast_shape(alignment.first_shape, alignment.second_shape, _NAMES)
    out = Spec(dtype, shape, alignment.ragged)
    cost = first.nbytes + second.nbytes + out.nbytes
    return Forecast(out, cost, scratch=0, details=Elementwise(out, alignment, numbers))


def _rule(x: Spec | Scalar, y: Spec | Scalar) -> Forecast[Elementwise]:
    return broadcasting(x, y, result_dtype(x, y))


def _subtract_rule(x: Spec | Scalar, y: Spec | Scalar) -> Forecast[Elementwise]:
    if (dtype := result_dtype(x, y)) == BOOL:
        raise invalid_input("<x> and <y> are both boolean; cast one with astype to subtract")
    return broadcasting(x, y, dtype)


def true_divide_rule(x: Spec | Scalar, y: Spec | Scalar) -> Forecast[Elementwise]:
    dtype = result_dtype(x, y)
    return broadcasting(x, y, dtype if is_float(dtype) else FLOAT64)


@op(_EXAMPLE, _rule, cuda="kernel")
def add(work: Work, elementwise: Elementwise, /, x: Operand, y: Operand) -> Value:
    """`x + y`, with NumPy's broadcasting and result dtype. Integers wrap around.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return elementwise.applied(work, np.add, x, y)


@op(_EXAMPLE, _subtract_rule, cuda="kernel")
def subtract(work: Work, elementwise: Elementwise, /, x: Operand, y: Operand) -> Value:
    """`x - y`, with NumPy's broadcasting and result dtype. Integers wrap around.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return elementwise.applied(work, np.subtract, x, y)


@op(_EXAMPLE, _rule, role=Role.PRODUCT, cuda="kernel")
def multiply(work: Work, elementwise: Elementwise, /, x: Operand, y: Operand) -> Value:
    """`x * y`, with NumPy's broadcasting and result dtype. Integers wrap around.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return elementwise.applied(work, np.multiply, x, y)


@op(_EXAMPLE, true_divide_rule, cuda="kernel")
def true_divide(work: Work, elementwise: Elementwise, /, x: Operand, y: Operand) -> Value:
    """`x / y`, with NumPy's broadcasting and result dtype. Integers give float64.

    Results are IEEE's: dividing by zero gives an infinity, and 0 / 0 is NaN.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return elementwise.applied(work, np.true_divide, x, y)
