"""is_null and fill_null."""

from tensorwire._core.dtypes import BOOL
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ..kernels.formula import FormulaBuilder, operand
from ..resources.context import ExecContext
from .framework.declaration import Example, op
from .framework.declaring_elementwise import unary
from .framework.elementwise import Elementwise, applying, evaluating, result_dtype, typed
from .framework.inference import Inferred
from .framework.inputs import Operand
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import ignored, moved

PURPOSE = Purpose.LOGIC


def _is_null_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying("is_null", {"x": x}, result_dtype(x), BOOL)


unary(
    "is_null",
    _is_null_rule,
    [1.5, "NaN"],
    """Where `x`, of any dtype, is null, NaN or NaT.

    A parameter gives one boolean. A table's column of lists or vectors gives one for each row:
    whether the list is null, or all of the vector is.
    """,
    text=ignored("x"),
)


def _fill_null_rule(x: TensorType | Scalar, value: TensorType | Scalar) -> Inferred[Elementwise]:
    dtype, builder = result_dtype(x, value), FormulaBuilder()
    known = {"x": typed(x, dtype, "x"), "value": typed(value, dtype, "value")}
    kept, fill = (builder.cast(operand(i), x.dtype, dtype) for i, x in enumerate(known.values()))
    builder.apply("where", dtype, builder.apply("is_null", dtype, kept), fill, kept)
    return evaluating(builder.formula, known, dtype)


@op(
    Example({"x": [1.5, "NaN"], "value": 0}),
    _fill_null_rule,
    is_elementwise=True,
    text=moved("x", "value"),
    weak_result="of_weak_inputs",
)
def fill_null(ctx: ExecContext, elementwise: Elementwise, /, x: Operand, value: Operand) -> Value:
    """`x`, with `value` in place of each null, NaN or NaT. The two broadcast.

    Args:
        x: A value of any dtype, or a number.
        value: Likewise. The result has the dtype that `where` would give the two.
    """
    return elementwise.result(ctx, x=x, value=value)
