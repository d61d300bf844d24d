"""Declares an elementwise op of one or two operands from its name, its rule and its summary."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Any, NamedTuple

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.values import Value

from ...kernels.formula import Refused
from ...resources.context import ExecContext
from .declaration import Example, Rule, op
from .elementwise import Elementwise
from .indices import locate
from .inputs import Operand
from .operands import entries, with_ones_at_nulls
from .stretches import first_entry

_ONE_OPERAND = "    x: A value or a number."
_TWO_OPERANDS = f"{_ONE_OPERAND} A ragged axis matches equal lengths or size 1.\n    y: Likewise."


class Refusal(NamedTuple):
    """The entries of `y` for which a kernel gives no result, and the words for one."""

    test: Callable[[Tensor], Tensor]
    reason: str


def unary(name: str, rule: Rule, example: Any, doc: str, **options: Any) -> None:
    def function(ctx: ExecContext, elementwise: Elementwise, /, x: Operand) -> Value:
        return elementwise.result(ctx, x=x)

    function.__doc__ = f"{cleandoc(doc)}\n\nArgs:\n{_ONE_OPERAND}"
    op(Example({"x": example}), rule, name=name, is_elementwise=True, **options)(function)


def binary(
    name: str,
    rule: Rule,
    example: tuple[Any, Any],
    doc: str,
    *,
    refusal: Refusal | None = None,
    **options: Any,
) -> None:
    """`options` are further fields of `Op`."""

    def function(ctx: ExecContext, elementwise: Elementwise, /, x: Operand, y: Operand) -> Value:
        try:
            return elementwise.result(ctx, x=x, y=y)
        except Refused:
            assert refusal
            culprit = with_ones_at_nulls(elementwise.operand("y", y))
            place = locate(culprit, first_entry(ctx, entries(culprit), refusal.test))
            raise invalid_input(f"{refusal.reason}, {place} <y>") from None

    function.__doc__ = f"{cleandoc(doc)}\n\nArgs:\n{_TWO_OPERANDS}"
    inputs = dict(zip("xy", example, strict=True))
    op(Example(inputs), rule, name=name, is_elementwise=True, **options)(function)
