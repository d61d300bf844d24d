"""MXNet truncates floats wherever it needs an integer."""

from math import isfinite

import numpy as np

from tensorwire._core.dtypes import FLOAT64, DType, Tensor, is_float
from tensorwire._core.numbers import Scalar

from ....kernels.drivers import apply_into
from ....resources.context import ExecContext


def truncated(ctx: ExecContext, x: Tensor) -> Tensor:
    if not is_float(x.dtype):
        return x
    out = ctx.budget.empty(x.shape, FLOAT64)
    apply_into(ctx, np.trunc, [x], out)
    return out


def number_for(dtype: DType, number: Scalar) -> Scalar:
    is_fraction = isinstance(number, float) and isfinite(number)
    return int(number) if is_fraction and not is_float(dtype) else number
