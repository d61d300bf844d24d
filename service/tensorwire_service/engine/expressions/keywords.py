"""The ops behind `and`, `or`, `not` and `in`.

What these words may be given is known only when a plan runs. So each is an op of the catalog with
a stricter rule, which takes no further step and fuses as that op does.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from tensorwire._core.dtypes import BOOL
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar

from ...ops.catalog import OPS
from ...ops.framework.declaration import Example, Op
from ...ops.framework.elementwise import result_dtype
from ...ops.framework.inference import Inferred
from ...ops.framework.tensor_type import TensorType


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


AND = _stricter("bitwise_and", _check_booleans)
OR = _stricter("bitwise_or", _check_booleans)
NOT = _stricter("invert", _check_booleans)
IN_ONE_LIST = _stricter("isin", _check_one_list)
EQUAL_IN_LISTS = _stricter("equal", _check_column_of_lists, x=[[1, 2], [3]], y=2)
# It ends `x in tags`, and so is null where no entry matches but one is null.
ANY_MATCH = replace(OPS["any"])
