"""Mathematical functions, entry by entry."""

from functools import partial

from tensorwire._core.dtypes import BOOL
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from .framework.declaration import Role
from .framework.declaring_elementwise import binary, unary
from .framework.elementwise import Elementwise, applying, floating, result_dtype
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.MATHS

_FLOATS = "Floats keep their dtype, and integers give float64. It is within 4 ulp."


def _rule(operation: str, x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying(operation, {"x": x}, result_dtype(x))


def _negative_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    if result_dtype(x) == BOOL:
        raise invalid_input("<x> is boolean; use logical_not, or cast it with astype")
    return _rule("negative", x)


def _sign_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    if result_dtype(x) == BOOL:
        raise invalid_input("<x> is boolean; cast it with astype")
    return _rule("sign", x)


def _arctan2_rule(x: TensorType | Scalar, y: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying("arctan2", {"x": x, "y": y}, floating(result_dtype(x, y)))


def _floating_rule(operation: str, x: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying(operation, {"x": x}, floating(result_dtype(x)))


def _of_floats(name: str, example: list[float], summary: str) -> None:
    unary(name, partial(_floating_rule, name), example, f"{summary}\n\n{_FLOATS}")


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
unary("ceil", partial(_rule, "ceil"), [1.5, -1.5], "Round up, and keep the dtype.")
unary("sign", _sign_rule, [-2.5, 0.0, 3.0], "-1, 0 or 1, in the dtype of `x`; NaN for NaN.")
_of_floats("sqrt", [4.0, 2.25], "The square root; NaN below zero.")
_of_floats("exp", [0.0, 1.0], "e to the power of `x`.")
_of_floats("log", [1.0, 2.0], "The natural logarithm; -inf at zero, and NaN below it.")
_of_floats("expm1", [0.0, 1e-20], "`exp(x) - 1`, which stays accurate near zero.")
_of_floats("log1p", [0.0, 1e-20], "`log(1 + x)`, which stays accurate near zero.")
_of_floats("log2", [1.0, 8.0], "The logarithm to base 2; -inf at zero, and NaN below it.")
_of_floats("log10", [1.0, 1000.0], "The logarithm to base 10; -inf at zero, and NaN below it.")
_of_floats("erf", [0.0, 1.0], "The error function.")
for _name, _word in (("sin", "sine"), ("cos", "cosine"), ("tan", "tangent")):
    _of_floats(_name, [0.0, 1.0], f"The {_word} of radians; from the C library beyond 2**24.")
_of_floats("arcsin", [0.0, 1.0], "The angle from -pi/2 to pi/2 with this sine; NaN if none has.")
_of_floats("arccos", [0.0, 1.0], "The angle from 0 to pi with this cosine; NaN if none has.")
binary(
    "arctan2",
    _arctan2_rule,
    ([1.0, 0.0], [1.0, -1.0]),
    f"`np.arctan2(x, y)`: the angle from -pi to pi whose tangent is `x / y`.\n\n{_FLOATS}",
)
_of_floats("tanh", [0.0, 1.0], "The hyperbolic tangent.")
_of_floats("sigmoid", [0.0, 2.0], "`1 / (1 + exp(-x))`, without overflow.")
