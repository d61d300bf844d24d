from math import isfinite

import numpy as np

from tensorwire._core.dtypes import DTYPES, FLOAT64, DType, Tensor, is_float
from tensorwire._core.errors import invalid_input
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, copied, extent, is_on_device, narrowed, on_host
from ..resources.work import Work
from ._attributes import DTypeName
from ._declaration import Example, op
from ._forecast import Forecast
from ._indices import locate
from ._operands import entries, map_entries
from ._specs import Spec
from ._stretches import first_where


def _rule(x: Spec, *, dtype: DTypeName) -> Forecast[None]:
    out = x.with_dtype(DTYPES[dtype])
    return Forecast(out, cost=x.nbytes + out.nbytes, scratch=0)


@op(Example({"x": [1.9, -2.5]}, {"dtype": "int32"}), _rule, cuda="views")
def astype(work: Work, x: Value, *, dtype: DTypeName) -> Value:
    """Cast to another dtype.

    A cast to an integer truncates toward zero, and refuses NaN and values out of range. A cast
    to a float rounds to the nearest, and overflows to infinity. Anything but zero is true.

    Args:
        x: The value.
        dtype: The dtype of the result.
    """
    target, numbers = DTYPES[dtype], entries(x)
    if target.kind in "iu" and numbers.size and not np.can_cast(x.dtype, target):
        if not is_on_device(x) and (out := narrowed(work, numbers, target)) is not None:
            return map_entries(x, lambda _: out)
        limits = np.iinfo(target)
        ends = extent(work, numbers)
        if not all(isfinite(end) and limits.min <= int(end) <= limits.max for end in ends):
            numbers = on_host(numbers)
            at = _first_misfit(work, numbers, target)
            number = numbers.flat[at].item()
            raise invalid_input(f"{target} cannot hold {number} {locate(x, at)} <x>")
    return map_entries(x, lambda values: copied(work, values, target))


def _first_misfit(work: Work, numbers: Tensor, target: DType) -> int:
    flat, limits = contiguous(work, numbers).ravel(), np.iinfo(target)

    def is_misfit(part: slice) -> Tensor:
        whole = np.trunc(flat[part].astype(FLOAT64)) if is_float(flat.dtype) else flat[part]
        return np.asarray(~((whole >= limits.min) & (whole < limits.max + 1)))

    with np.errstate(invalid="ignore"):
        return first_where(work, len(flat), is_misfit) or 0
