from math import ceil, isfinite

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor, is_float
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import entries

from ..kernels.layout import stretches
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from .framework.counts import MOST_ROWS
from .framework.declaration import Example, op
from .framework.elementwise import result_dtype
from .framework.inference import Inferred
from .framework.inputs import Operand
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.SHAPES

_INT64 = np.iinfo(INT64)


def _rule(
    start: TensorType | Scalar, stop: TensorType | Scalar | None, step: TensorType | Scalar | None
) -> Inferred[DType]:
    named = {"start": start, "stop": stop, "step": step}
    given = {name: each for name, each in named.items() if each is not None}
    for name, each in given.items():
        if isinstance(each, TensorType) and each.ndim:
            raise invalid_input(f"<{name}> must be one number")
    dtype = FLOAT64 if any(is_float(result_dtype(each)) for each in given.values()) else INT64
    out = TensorType(dtype, (MOST_ROWS,), is_bound=True)
    return Inferred(out, cost=0, scratch=0, output_bytes=0, details=dtype)


@op(Example({"start": 2, "stop": 11, "step": 3}), _rule, integer_inputs=("start", "stop", "step"))
def arange(
    ctx: ExecContext,
    dtype: DType,
    /,
    start: Operand,
    stop: Operand | None = None,
    step: Operand | None = None,
) -> Tensor:
    """Evenly spaced numbers, as `np.arange`: int64, or float64 if any input is a float.

    Args:
        start: The first number. Without `stop` it is the stop, and the first number is 0.
        stop: The numbers end before this one.
        step: The gap between them, by default 1.
    """
    bounds = (0, start) if stop is None else (start, stop)
    first, end, gap = (_number(each, dtype) for each in (*bounds, 1 if step is None else step))
    if not gap:
        raise invalid_input("<step> is zero")
    count = -((first - end) // gap) if dtype == INT64 else (end - first) / gap
    out = ctx.budget.empty((ceil(min(max(count, 0), MOST_ROWS)),), dtype)
    gap = (first + gap) - first  # NumPy rounds a float's step so.
    numbers = np.arange(min(len(out), TUNING.stretch), dtype=dtype)

    def task(low: int, high: int) -> None:
        for part in stretches(ctx, high, low):
            piece = np.add(numbers[: part.stop - part.start], part.start, out=out[part])
            if gap != 1:
                piece *= gap
            if first:
                piece += first

    ctx.split(task, len(out), out.nbytes)
    return out


def _number(given: Operand, dtype: DType) -> Scalar:
    number: Scalar = given if isinstance(given, int | float) else entries(given).item()
    if isinstance(number, int) and not _INT64.min <= number <= _INT64.max:
        raise invalid_input("int64 cannot hold the bounds or the step")
    if not isfinite(number):
        raise invalid_input("the bounds and the step must be finite")
    return int(number) if dtype == INT64 else float(number)
