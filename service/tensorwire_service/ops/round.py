"""round, to a number of decimal places."""

from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from tensorwire._core.dtypes import BOOL, FLOAT16, FLOAT64, INT64, DType, is_float
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..kernels.formula import FormulaBuilder, Refused, Term, operand
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.elementwise import Elementwise, applying, evaluating, result_dtype, typed
from .framework.inference import Inferred
from .framework.inputs import Operand
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.MATHS

# These are the greatest powers of ten that float64 and int64 hold.
_MOST_DECIMALS, _MOST_INTEGER_DIGITS = 308, 18
_Decimals: TypeAlias = Annotated[int, Field(ge=-_MOST_DECIMALS, le=_MOST_DECIMALS)]


def _rule(x: TensorType | Scalar, *, decimals: int) -> Inferred[Elementwise]:
    # NumPy too rounds booleans to float16.
    dtype: DType = FLOAT16 if result_dtype(x) == BOOL else result_dtype(x)
    if decimals == 0 or (decimals > 0 and not is_float(dtype)):
        return applying("rint", {"x": x}, dtype)
    scale = 10 ** abs(decimals)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            wide = dtype if np.isfinite(np.array(float(scale)).astype(dtype)) else FLOAT64
    elif -decimals <= _MOST_INTEGER_DIGITS:
        wide = dtype if scale <= np.iinfo(dtype.name).max else INT64
    else:
        raise invalid_attribute(
            f"decimals={decimals} is too low for <x>: use -{_MOST_INTEGER_DIGITS} or more"
        )
    known, builder = typed(x, dtype, "x"), FormulaBuilder()
    rounded = _rounded(builder, builder.cast(operand(0), known.dtype, wide), wide, decimals)
    builder.cast(rounded, wide, dtype)
    factor = np.array(float(scale) if is_float(wide) else scale).astype(wide)
    return evaluating(builder.formula, {"x": known, "scale": factor}, dtype)


def _rounded(builder: FormulaBuilder, x: Term, dtype: DType, decimals: int) -> Term:
    """Floats take NumPy's steps, so that near ties fall as they do there."""
    scale = operand(1)
    if not is_float(dtype):
        return builder.apply("nearest_multiple", dtype, x, scale)
    if decimals > 0:
        scaled = builder.apply("multiply", dtype, x, scale)
        return builder.apply("rint_over", dtype, scaled, scale, x)
    whole = builder.apply("rint", dtype, builder.apply("true_divide", dtype, x, scale))
    return builder.apply("multiply", dtype, whole, scale)


@op(
    Example({"x": [0.125, 2.5, 3.14159]}, {"decimals": 2}), _rule, name="round", is_elementwise=True
)
def round_(
    ctx: ExecContext, elementwise: Elementwise, /, x: Operand, *, decimals: _Decimals = 0
) -> Value:
    """Round to the nearest, ties to even, and keep the dtype.

    Integers are rounded exactly, and refused if their dtype cannot hold the result.
    As in NumPy, booleans give float16.

    Args:
        x: A value or a number.
        decimals: The places to keep after the point. With -2, the results are whole hundreds.
    """
    try:
        return elementwise.result(ctx, x=x)
    except Refused:
        detail = f"{elementwise.out.dtype} cannot hold what an entry of <x> rounds to"
        raise invalid_input(f"{detail}; cast it to a wider dtype with astype") from None
