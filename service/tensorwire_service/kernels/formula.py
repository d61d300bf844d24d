"""A formula: the instructions that give one entry of a result from one entry of each operand.

cpu/pointwise/operations.py defines the operations that an instruction may name.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tensorwire._core.dtypes import DTYPES, NAMES, DType, Tensor, is_half

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
# These call a maths library for some entries, so their last bits may differ between devices.
FROM_A_LIBRARY = frozenset({"sin", "cos", "tan", "power"})


class Refused(Exception):
    """An instruction has no result for some entry. The op finds which, and says why."""


class PerSequence(NamedTuple):
    """An operand of a ragged result, with one row that serves all the steps of each sequence."""

    rows: Tensor
    offsets: Tensor


class Term(NamedTuple):
    """An operand, or the result of an earlier instruction, by its position among those."""

    is_operand: bool
    position: int


class Instruction(NamedTuple):
    operation: str
    dtype: DType
    sources: tuple[Term, ...]


# The last instruction gives the result.
Formula = tuple[Instruction, ...]


class FormulaBuilder:
    def __init__(self) -> None:
        self._instructions: list[Instruction] = []

    @property
    def formula(self) -> Formula:
        return tuple(self._instructions)

    def apply(self, operation: str, dtype: DType, *sources: Term) -> Term:
        self._instructions.append(Instruction(operation, dtype, sources))
        return Term(False, len(self._instructions) - 1)

    def copy(self, term: Term, dtype: DType, target: DType) -> Term:
        if dtype == target and is_half(dtype):  # A trip through float32 could change a NaN.
            dtype = target = DTYPES["uint16"]
        return self.apply(f"to_{NAMES[target]}", dtype, term)

    def cast(self, term: Term, dtype: DType, target: DType) -> Term:
        return term if dtype == target else self.copy(term, dtype, target)

    def inline(self, formula: Formula, operands: Sequence[Term]) -> Term:
        """Gives the result of another formula, with these terms as its operands."""
        results: list[Term] = []
        for operation, dtype, sources in formula:
            terms = ((operands if each.is_operand else results)[each.position] for each in sources)
            results.append(self.apply(operation, dtype, *terms))
        return results[-1]


def operand(position: int) -> Term:
    return Term(True, position)


@cache
def one_operation(operation: str, given: tuple[DType, ...], dtype: DType) -> Formula:
    """Makes the formula for operands of the `given` dtypes, which are first cast to `dtype`."""
    builder = FormulaBuilder()
    terms = [builder.cast(operand(i), each, dtype) for i, each in enumerate(given)]
    builder.apply(operation, dtype, *terms)
    return builder.formula


@cache
def one_cast(dtype: DType, target: DType) -> Formula:
    builder = FormulaBuilder()
    builder.copy(operand(0), dtype, target)
    return builder.formula
