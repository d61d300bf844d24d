"""Formulas of stored columns that are recorded and not run, so that a GPU can run them instead.

Steps run as usual, and so settle dtypes, text codes, nulls and times. Only `evaluate` differs.
"""

from collections.abc import Container, Hashable, Sequence
from math import prod
from typing import Any, NoReturn

from tensorwire._core.dtypes import DType, Shape, Tensor

from ..resources.context import ExecContext
from .cpu import backend as cpu
from .formula import FROM_A_LIBRARY, Formula, FormulaBuilder, PerSequence, Term, operand

# A result that is read twice is written out twice, so a few steps could make a huge formula.
_MOST_INSTRUCTIONS = 512


class NeedsEntries(Exception):
    """A recorded formula cannot go to the GPU after all, so the plan runs again without it."""


class Recorded:
    """Stands for a tensor. Each operand is a stored column, or has one entry for all the rows."""

    def __init__(
        self, formula: Formula, operands: Sequence[Tensor], shape: Shape, dtype: DType
    ) -> None:
        self.formula, self.operands, self.shape, self.dtype = formula, operands, shape, dtype
        self.ndim, self.size, self.itemsize = len(shape), prod(shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def reshape(self, shape: Shape) -> "Recorded":
        return self if shape == self.shape else self.__array__()

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsEntries

    __bool__ = __eq__ = __ne__ = __array__


def column_key(x: Tensor) -> Hashable:
    """This is the same for a column of rank 1 and for its view as one row, in any dtype."""
    is_row = x.ndim and x.size == x.shape[-1]
    return (x.ctypes.data, x.size, x.strides[-1], x.itemsize) if is_row else None


def is_constant(x: Tensor) -> bool:
    return x.shape[-1:] in ((), (1,))


def record(
    ctx: ExecContext,
    formula: Formula,
    operands: Sequence[Any],
    shape: Shape,
    dtype: DType,
) -> Any:
    """Does `evaluate`. The result is `Recorded` if a GPU would give its very bits."""
    assert ctx.recorded_columns is not None
    if Recorded in map(type, operands):
        formula, operands = _joined(formula, operands)
    if _is_portable(formula, operands, shape, ctx.recorded_columns):
        return Recorded(formula, operands, shape, dtype)
    return cpu.evaluate(ctx, formula, operands, shape, dtype)


def _joined(formula: Formula, given: Sequence[Any]) -> tuple[Formula, list[Any]]:
    """Puts the formulas of the recorded operands before this one."""
    builder, operands, terms = FormulaBuilder(), list[Any](), dict[int, Term]()

    def term_of(x: Any) -> Term:
        if id(x) not in terms:
            operands.append(x)
            terms[id(x)] = operand(len(operands) - 1)
        return terms[id(x)]

    for x in given:
        if type(x) is Recorded and id(x) not in terms:
            terms[id(x)] = builder.inline(x.formula, [*map(term_of, x.operands)])
    builder.inline(formula, [*map(term_of, given)])
    return builder.formula, operands


def _is_portable(
    formula: Formula, operands: Sequence[Any], shape: Shape, columns: Container[Hashable]
) -> bool:
    if len(shape) not in (1, 2) or PerSequence in map(type, operands):
        return False
    if len(formula) > _MOST_INSTRUCTIONS or any(each[0] in FROM_A_LIBRARY for each in formula):
        return False
    keys = [column_key(each) for each in operands if not is_constant(each)]
    return bool(keys) and all(key in columns for key in keys)
