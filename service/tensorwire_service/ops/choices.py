"""where and clip, which choose each entry from among their operands."""

import numpy as np

from tensorwire._core.dtypes import BOOL
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..kernels.formula import FormulaBuilder, one_cast, operand
from ..resources.context import ExecContext
from .comparisons import as_truth
from .framework.declaration import Example, op
from .framework.elementwise import Elementwise, applying, evaluating, result_dtype, typed
from .framework.inference import Inferred
from .framework.inputs import Operand
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.LOGIC


def _where_rule(
    condition: TensorType | Scalar, x: TensorType | Scalar, y: TensorType | Scalar
) -> Inferred[Elementwise]:
    dtype, builder = result_dtype(x, y), FormulaBuilder()
    known = {
        "condition": typed(as_truth(condition), BOOL, "condition"),
        "x": typed(x, dtype, "x"),
        "y": typed(y, dtype, "y"),
    }
    casts = enumerate(zip(known.values(), (BOOL, dtype, dtype), strict=True))
    terms = [builder.cast(operand(i), each.dtype, target) for i, (each, target) in casts]
    builder.apply("where", dtype, *terms)
    return evaluating(builder.formula, known, dtype)


def _clip_rule(
    x: TensorType | Scalar, min: TensorType | Scalar | None, max: TensorType | Scalar | None
) -> Inferred[Elementwise]:
    given = {"x": x, "min": min, "max": max}
    operands = {name: each for name, each in given.items() if each is not None}
    dtype = result_dtype(*operands.values())
    if dtype.kind in "iu":  # As in NumPy, a bound beyond the dtype's range does nothing.
        if isinstance(min, int) and min < np.iinfo(dtype).min:
            del operands["min"]
        if isinstance(max, int) and max > np.iinfo(dtype).max:
            del operands["max"]
    if len(operands) == 1:
        known = typed(x, dtype, "x")
        return evaluating(one_cast(known.dtype, dtype), {"x": known}, dtype)
    operation = "clip" if len(operands) == 3 else "maximum" if "min" in operands else "minimum"
    return applying(operation, operands, dtype)


@op(
    Example({"condition": [[True, False], [False]], "x": [[1, 2], [3]], "y": 0}),
    _where_rule,
    is_elementwise=True,
    boolean_inputs=("condition",),
    text=moved("x", "y"),
)
def where(
    ctx: ExecContext, elementwise: Elementwise, /, condition: Operand, x: Operand, y: Operand
) -> Value:
    """`x` where the condition is true, and `y` elsewhere. The three broadcast.

    Args:
        condition: Booleans, or numbers, of which anything but zero is true.
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        y: Likewise. The result has the dtype that `add` would give the two.
    """
    return elementwise.result(ctx, condition=condition, x=x, y=y)


@op(Example({"x": [[1, 5], [9]], "min": 2, "max": 6}), _clip_rule, is_elementwise=True)
def clip(
    ctx: ExecContext,
    elementwise: Elementwise,
    /,
    x: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Value:
    """Keep each entry within bounds: `minimum(maximum(x, min), max)`. The three broadcast.

    Args:
        x: A value or a number. A ragged axis matches equal lengths or size 1.
        min: The least result, if there is one. A NaN here or in `max` gives NaN.
        max: The greatest result, if there is one. It wins where the two cross.
    """
    return elementwise.result(ctx, x=x, min=min, max=max)
