"""Arithmetic on two operands, with NumPy's broadcasting and result dtypes."""

from functools import partial

from tensorwire._core.dtypes import BOOL, DTYPES, DType
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from .framework.declaration import Role
from .framework.declaring_elementwise import Refusal, binary
from .framework.elementwise import Elementwise, applying, floating, result_dtype
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.MATHS

_EXAMPLE = [[1, 2], [3]], [[10], [100]]
_ZERO_DIVISOR = Refusal(lambda y: y == 0, "integer division by zero")
_NEGATIVE_POWER = Refusal(lambda y: y < 0, "integers cannot be raised to a negative power")
# Exponents that have a quicker operation. As in NumPy, 0.5 is `sqrt` even for -0 and -inf.
_USUAL_POWERS = {2: "square", 3: "cube", 0.5: "sqrt"}


def _rule(operation: str, x: TensorType | Scalar, y: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying(operation, {"x": x, "y": y}, result_dtype(x, y))


def _subtract_rule(x: TensorType | Scalar, y: TensorType | Scalar) -> Inferred[Elementwise]:
    if result_dtype(x, y) == BOOL:
        raise invalid_input("<x> and <y> are both boolean; cast one with astype to subtract")
    return _rule("subtract", x, y)


def _true_divide_rule(x: TensorType | Scalar, y: TensorType | Scalar) -> Inferred[Elementwise]:
    return applying("true_divide", {"x": x, "y": y}, floating(result_dtype(x, y)))


def _numeric_dtype(x: TensorType | Scalar, y: TensorType | Scalar) -> DType:
    dtype = result_dtype(x, y)
    return DTYPES["int8"] if dtype == BOOL else dtype


def _floored_rule(
    operation: str, x: TensorType | Scalar, y: TensorType | Scalar
) -> Inferred[Elementwise]:
    return applying(operation, {"x": x, "y": y}, _numeric_dtype(x, y))


def _power_rule(x: TensorType | Scalar, y: TensorType | Scalar) -> Inferred[Elementwise]:
    dtype = _numeric_dtype(x, y)
    if not isinstance(y, TensorType) and y in _USUAL_POWERS:
        return applying(_USUAL_POWERS[y], {"x": x}, dtype)
    return applying("power", {"x": x, "y": y}, dtype)


binary(
    "add",
    partial(_rule, "add"),
    _EXAMPLE,
    "`x + y`, with NumPy's broadcasting and result dtype. Integers wrap around.",
    role=Role.SUM,
    weak_result="of_weak_inputs",
)
binary(
    "subtract",
    _subtract_rule,
    _EXAMPLE,
    "`x - y`, with NumPy's broadcasting and result dtype. Integers wrap around.",
    role=Role.DIFFERENCE,
    weak_result="of_weak_inputs",
)
binary(
    "multiply",
    partial(_rule, "multiply"),
    _EXAMPLE,
    "`x * y`, with NumPy's broadcasting and result dtype. Integers wrap around.",
    role=Role.PRODUCT,
    weak_result="of_weak_inputs",
)
binary(
    "true_divide",
    _true_divide_rule,
    _EXAMPLE,
    """`x / y`, with NumPy's broadcasting and result dtype. Integers give float64.

    Results are IEEE's: dividing by zero gives an infinity, and 0 / 0 is NaN.
    """,
    role=Role.QUOTIENT,
    weak_result="of_weak_inputs",
)
binary(
    "floor_divide",
    partial(_floored_rule, "floor_divide"),
    ([7, -7], 2),
    """`x // y`: the quotient, rounded down.

    An integer zero divisor is refused. Floats give an infinity or NaN.
    """,
    refusal=_ZERO_DIVISOR,
    weak_result="of_weak_inputs",
)
binary(
    "remainder",
    partial(_floored_rule, "remainder"),
    ([7, -7], 3),
    """`x % y`: what `floor_divide` leaves, which has the sign of `y`.

    An integer zero divisor is refused. Floats give NaN.
    """,
    refusal=_ZERO_DIVISOR,
    weak_result="of_weak_inputs",
)
binary(
    "power",
    _power_rule,
    ([[1, 2], [3]], 2),
    """`x ** y`. Floats are within 4 ulp, and integers wrap around.

    A negative power of an integer is refused: make either operand a float.
    """,
    refusal=_NEGATIVE_POWER,
    weak_result="of_weak_inputs",
)
binary(
    "maximum",
    partial(_rule, "maximum"),
    ([-1.5, 2.0], 0),
    "The greater of `x` and `y`, entry by entry; NaN if either is.",
)
binary(
    "minimum",
    partial(_rule, "minimum"),
    ([-1.5, 2.0], 0),
    "The lesser of `x` and `y`, entry by entry; NaN if either is.",
)
