from functools import partial
from math import isfinite

import numpy as np

from tensorwire._core.dtypes import DTYPES, FLOAT64, DType, Tensor, is_float
from tensorwire._core.errors import TensorwireError, invalid_input
from tensorwire._core.values import Value

from ..kernels.drivers import copied, extent, is_on_device, on_host
from ..kernels.formula import Refused, one_cast
from ..resources.context import ExecContext
from .framework.attributes import DTypeName
from .framework.declaration import Example, op
from .framework.elementwise import Elementwise, evaluating
from .framework.indices import locate
from .framework.inference import Inferred
from .framework.operands import entries, map_entries
from .framework.purposes import Purpose
from .framework.stretches import first_entry
from .framework.tensor_type import TensorType

PURPOSE = Purpose.SHAPES


def _rule(x: TensorType, *, dtype: DTypeName) -> Inferred[Elementwise]:
    return evaluating(one_cast(x.dtype, DTYPES[dtype]), {"x": x}, DTYPES[dtype])


@op(Example({"x": [1.9, -2.5]}, {"dtype": "int32"}), _rule, is_elementwise=True, cuda="views")
def astype(ctx: ExecContext, elementwise: Elementwise, /, x: Value, *, dtype: DTypeName) -> Value:
    """Cast to another dtype.

    A cast to an integer truncates toward zero, and refuses NaN and values out of range. A cast
    to a float rounds to the nearest, and overflows to infinity. Anything but zero is true.

    Args:
        x: The value.
        dtype: The dtype of the result.
    """
    target = DTYPES[dtype]
    if is_on_device(x):
        return _cast_on_device(ctx, x, target)
    try:
        return elementwise.result(ctx, x=x)
    except Refused:
        raise _refusal(ctx, x, target) from None


def _cast_on_device(ctx: ExecContext, x: Value, target: DType) -> Value:
    numbers = entries(x)
    if target.kind in "iu" and numbers.size and not np.can_cast(x.dtype, target):
        limits, ends = np.iinfo(target), extent(ctx, numbers)
        if not all(isfinite(end) and limits.min <= int(end) <= limits.max for end in ends):
            raise _refusal(ctx, on_host(x), target)
    return map_entries(x, lambda values: copied(ctx, values, target))


def _refusal(ctx: ExecContext, x: Value, target: DType) -> TensorwireError:
    at = first_entry(ctx, entries(x), partial(_does_not_fit, target))
    return invalid_input(f"{target} cannot hold {entries(x).flat[at].item()} {locate(x, at)} <x>")


def _does_not_fit(target: DType, numbers: Tensor) -> Tensor:
    limits = np.iinfo(target)
    with np.errstate(invalid="ignore"):
        whole = np.trunc(numbers.astype(FLOAT64)) if is_float(numbers.dtype) else numbers
        fits: Tensor = (whole >= limits.min) & (whole < limits.max + 1)
    return ~fits
