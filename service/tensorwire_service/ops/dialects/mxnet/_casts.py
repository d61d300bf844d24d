"""MXNet truncates floats wherever it needs an integer."""

from math import isfinite

import numpy as np

from tensorwire._core.dtypes import FLOAT64, DType, Tensor, is_float
from tensorwire._core.numbers import Scalar

from ....kernels.drivers import apply_into
from ....resources.context import Work


def truncated(work: Work, x: Tensor) -> Tensor:
    if not is_float(x.dtype):
        return x
    out = work.budget.empty(x.shape, FLOAT64)
    apply_into(work, np.trunc, [x], out)
    return out


def number_for(dtype: DType, number: Scalar) -> Scalar:
    is_fraction = isinstance(number, float) and isfinite(number)
    return int(number) if is_fraction and not is_float(dtype) else number
