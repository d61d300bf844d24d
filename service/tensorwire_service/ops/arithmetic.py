"""add, subtract, multiply and true_divide."""

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, DType, is_float, promote
from tensorwire._core.errors import TensorwireError, invalid_input
from tensorwire._core.numbers import flat_tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import combined
from ..resources.work import Work
from ._broadcast import broadcast_shape, lined_up
from ._declaration import Example, Operand, op

_EXAMPLE = Example({"x": [[1, 2], [3]], "y": [[10], [100]]})
_NAMES = ("x", "y")


@op(_EXAMPLE, cuda="kernel")
def add(work: Work, x: Operand, y: Operand) -> Value:
    """`x + y`, with NumPy's broadcasting and result dtype. Integers wrap around.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return _binary(work, np.add, x, y)


@op(_EXAMPLE, cuda="kernel")
def subtract(work: Work, x: Operand, y: Operand) -> Value:
    """`x - y`, with NumPy's broadcasting and result dtype. Integers wrap around.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return _binary(work, np.subtract, x, y)


@op(_EXAMPLE, cuda="kernel")
def multiply(work: Work, x: Operand, y: Operand) -> Value:
    """`x * y`, with NumPy's broadcasting and result dtype. Integers wrap around.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return _binary(work, np.multiply, x, y)


@op(_EXAMPLE, cuda="kernel")
def true_divide(work: Work, x: Operand, y: Operand) -> Value:
    """`x / y`, with NumPy's broadcasting and result dtype. Integers give float64.

    Results are IEEE's: dividing by zero gives an infinity, and 0 / 0 is NaN.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise.
    """
    return _binary(work, np.true_divide, x, y)


def _binary(work: Work, ufunc: np.ufunc, x: Operand, y: Operand) -> Value:
    dtype = result_dtype(x, y)
    if ufunc is np.true_divide and not is_float(dtype):
        dtype = FLOAT64
    if ufunc is np.subtract and dtype == BOOL:
        raise invalid_input("<x> and <y> are both boolean; cast one with astype to subtract")
    first, second, offsets = lined_up(work, typed(x, dtype, "x"), typed(y, dtype, "y"), _NAMES)
    shape = broadcast_shape(first.shape, second.shape, _NAMES)
    out = combined(work, ufunc, (first, second), shape, dtype)
    return out if offsets is None else Ragged._trusted(out, offsets)


def result_dtype(*operands: Operand) -> DType:
    return promote(each if isinstance(each, int | float) else each.dtype for each in operands)


def typed(operand: Operand, dtype: DType, name: str) -> Value:
    """A weak number takes the result's dtype. As in NumPy, a float may overflow to infinity."""
    if not isinstance(operand, int | float):
        return operand
    try:
        exact = flat_tensor([operand], FLOAT64 if is_float(dtype) else dtype)
    except TensorwireError:
        raise invalid_input(f"{dtype} cannot hold <{name}>") from None
    with np.errstate(over="ignore"):
        return exact.astype(dtype).reshape(())
