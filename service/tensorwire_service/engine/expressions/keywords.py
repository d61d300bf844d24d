"""The ops behind `and`, `or`, `not`, `in` and `is None`.

What these words may be given is known only when a plan runs. So each is an op of the catalog with
a stricter rule, which takes no further step and fuses as that op does.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from math import isnan
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ...ops.catalog import OPS
from ...ops.framework.declaration import Example, Op
from ...ops.framework.elementwise import result_dtype
from ...ops.framework.inference import Inferred
from ...ops.framework.inputs import Operand
from ...ops.framework.purposes import Purpose
from ...ops.framework.tensor_type import TensorType
from ...ops.framework.text import ignored
from ...resources.context import ExecContext


def _stricter(name: str, check: Callable[..., None], **example: Any) -> Op:
    op = OPS[name]

    @wraps(op.rule)
    def rule(**known: Any) -> Inferred[Any]:
        check(**known)
        return op.rule(**known)

    given = Example(example) if example else op.example
    return replace(op, rule=rule, example=given, weak_result=None)


def _check_booleans(**operands: TensorType | Scalar) -> None:
    for name, operand in operands.items():
        if result_dtype(operand) != BOOL:
            raise invalid_input(
                f"`and`, `or` and `not` take only booleans, but <{name}> is not; compare it first"
            )


def _check_one_list(x: TensorType, values: TensorType) -> None:
    if values.ndim > 1 or values.is_stored:
        raise invalid_input(
            "on the right of `in`, <values> is not one list. Write isin(x, values) to look among "
            "all its entries, or any(values == x, axis=1) to ask of each row"
        )


def _check_column_of_lists(x: TensorType, y: TensorType | Scalar) -> None:
    if x.ndim != 2:
        raise invalid_input(
            "a column on the right of `in` must hold a list in each row, but <x> does not. "
            "Write isin(value, column) to look among all its entries"
        )
    if isinstance(y, TensorType) and y.shape not in ((), (x.batch, 1)):
        raise invalid_input(
            "`in` looks in each row's list for one value, or for that row's entry of a column, "
            "but not for <y>. Write any(isin(column, values), axis=1) for any of several"
        )


def _check_not_lists(x: TensorType | Scalar) -> None:
    if isinstance(x, TensorType) and x.is_stored and x.ndim > 1:
        raise invalid_input(
            "`is None` cannot tell the null rows of <x> yet; use lengths(x) == 0 or isnan(x)"
        )


def _is_null(ctx: ExecContext, x: Operand | None = None) -> Tensor:
    """A parameter that is null leaves `x` out."""
    return np.array(x is None or (isinstance(x, float) and isnan(x)))


AND = _stricter("bitwise_and", _check_booleans)
OR = _stricter("bitwise_or", _check_booleans)
NOT = _stricter("invert", _check_booleans)
IN_ONE_LIST = _stricter("isin", _check_one_list)
EQUAL_IN_LISTS = _stricter("equal", _check_column_of_lists, x=[[1, 2], [3]], y=2)
ENTRY_IS_NULL = _stricter("isnan", _check_not_lists)
PARAMETER_IS_NULL = Op(
    "is_null",
    _is_null,
    Example({}),
    lambda: Inferred(TensorType(BOOL, ()), cost=0, scratch=0),
    Purpose.LOGIC,
    text=ignored("x"),
)
