"""Functions of one operand, entry by entry."""

from functools import partial

from tensorwire._core.dtypes import BOOL
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from .framework.declaration import Role
from .framework.declaring_elementwise import unary
from .framework.elementwise import Elementwise, applying, floating, result_dtype
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.MATHS


def _rule(operation: str, x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying(operation, {"x": x}, result_dtype(x))


def _negative_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    if result_dtype(x) == BOOL:
        raise invalid_input("<x> is boolean; use logical_not, or cast it with astype")
    return _rule("negative", x)


def _floating_rule(operation: str, x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying(operation, {"x": x}, floating(result_dtype(x)))


def _of_floats(name: str, example: list[float], summary: str) -> None:
    doc = f"{summary}\n\nFloats keep their dtype, and integers give float64. It is within 4 ulp."
    unary(name, partial(_floating_rule, name), example, doc)


unary(
    "negative",
    _negative_rule,
    [1, -2],
    "`-x`. Integers wrap around.",
    role=Role.NEGATION,
    weak_result="of_weak_inputs",
)
unary(
    "abs",
    partial(_rule, "abs"),
    [1, -2],
    "The magnitude. The least integer stays as it is.",
    weak_result="of_weak_inputs",
)
unary("floor", partial(_rule, "floor"), [1.5, -1.5], "Round down, and keep the dtype.")
_of_floats("sqrt", [4.0, 2.25], "The square root; NaN below zero.")
_of_floats("exp", [0.0, 1.0], "e to the power of `x`.")
_of_floats("log", [1.0, 2.0], "The natural logarithm; -inf at zero, and NaN below it.")
_of_floats("tanh", [0.0, 1.0], "The hyperbolic tangent.")
_of_floats("sigmoid", [0.0, 2.0], "`1 / (1 + exp(-x))`, without overflow.")
