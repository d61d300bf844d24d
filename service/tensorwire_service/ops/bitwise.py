"""NumPy's `&`, `|`, `^` and `~`: logical on booleans, and bit by bit on integers."""

from functools import partial

from tensorwire._core.dtypes import BOOL
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from .framework.declaring_elementwise import binary, unary
from .framework.elementwise import Elementwise, applying, result_dtype
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType

PURPOSE = Purpose.LOGIC

_ON_BOOLEANS = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "not_equal",
    "invert": "logical_not",
}


def _binary_rule(op: str, x: TensorType | Scalar, y: TensorType | Scalar) -> Inferred[Elementwise]:
    return _rule(op, x=x, y=y)


def _invert_rule(x: TensorType | Scalar) -> Inferred[Elementwise]:
    return _rule("invert", x=x)


def _rule(op: str, **operands: TensorType | Scalar) -> Inferred[Elementwise]:
    kinds = {name: result_dtype(each).kind for name, each in operands.items()}
    for name, kind in kinds.items():
        if kind not in "biu":
            raise invalid_input(f"<{name}> must be booleans or integers; compare it first")
    if set(kinds.values()) == {"b"}:
        return applying(_ON_BOOLEANS[op], operands, BOOL)
    # NumPy allows this, but it is nearly always `a < 5 & ok` with its parentheses left out.
    if "b" in kinds.values():
        raise invalid_input(
            "<x> and <y> must both be booleans or both integers. Write (a < 5) & (b != 0) for a "
            "filter, or cast the booleans with astype"
        )
    if (dtype := result_dtype(*operands.values())).kind == "f":
        raise invalid_input("no integer dtype holds both <x> and <y>; cast one with astype")
    return applying(op, operands, dtype)


for _name, _symbol in (("bitwise_and", "&"), ("bitwise_or", "|"), ("bitwise_xor", "^")):
    binary(
        _name,
        partial(_binary_rule, _name),
        ([5, 6], 3),
        f"`x {_symbol} y`, of two booleans or, bit by bit, of two integers.",
        boolean_inputs=("x", "y"),
        weak_result="of_weak_inputs",
    )
unary(
    "invert",
    _invert_rule,
    [True, False],
    "`~x`: the opposite of a boolean, or an integer with every bit flipped.",
    boolean_inputs=("x",),
    weak_result="of_weak_inputs",
)
