"""Arithmetic on weak numbers, which gives Python's own answer and so another weak number.

That is why `(1 - alpha) * x` keeps the dtype of `x`, as it does in NumPy.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from tensorwire._core.dtypes import BOOL, FLOAT64, INT64
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ..ops.framework.declaration import Op
from ..ops.framework.tensor_type import TensorType
from .nulls import NULL

# No dtype holds a longer integer, and the limit keeps each operation quick.
_MAX_BITS = 1024


def _power(x: Scalar, y: Scalar) -> Any:
    if isinstance(x, int) and isinstance(y, int) and max(x.bit_length() - 1, 0) * y > _MAX_BITS:
        raise OverflowError
    return x**y


def _invert(x: int) -> int:
    if isinstance(x, bool):
        raise invalid_input(f"Python's ~{x} is {-1 - x}; use logical_not for its opposite")
    return ~x


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": _power,
    "negative": operator.neg,
    "abs": abs,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": _invert,
    "as_float": float,
    "fill_null": lambda x, value: value if x is NULL or x != x else x,
}


def is_arithmetic(op: Op, inputs: Mapping[str, Any]) -> bool:
    """Whether `evaluate` takes the place of the op, for a step of a plan with these inputs."""
    if op.weak_result != "of_weak_inputs":
        return False
    for name in op.inputs:
        given = inputs.get(name)
        # `&` and `|` need not give null for a null, so their ops run.
        if not isinstance(given, int | float) and (given is not NULL or op.boolean_inputs):
            return False
    return True


def evaluate(op: Op, inputs: Mapping[str, Any]) -> Any:
    """Gives a number, or `NULL`."""
    if op.name != "fill_null" and NULL in inputs.values():
        return NULL
    try:
        number = _OPERATORS[op.alias_of or op.name](*map(inputs.get, op.inputs))
        if isinstance(number, int) and number.bit_length() > _MAX_BITS:
            raise OverflowError
        if not isinstance(number, complex):
            return number
        reason = "the result is complex"
    except ZeroDivisionError:
        reason = "division by zero"
    except OverflowError:
        reason = "the result is too large for any dtype"
    except TypeError:
        reason = "only booleans and integers have bits"
    operands = " and ".join(f"<{name}>" for name in op.inputs)
    raise invalid_input(f"{reason}, for {operands}")


def type_of(number: Scalar) -> TensorType:
    """The type that a weak number has as an output."""
    kind = type(number)
    return TensorType(BOOL if kind is bool else INT64 if kind is int else FLOAT64, ())
