"""Rewrites a formula so that nulls pass through it as in SQL. No kernel knows of nulls."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, INT64, DType, Shape, Tensor, is_time
from tensorwire._core.errors import invalid_input
from tensorwire._core.nulls import Datum, Nullable, has_own_null, null_filler
from tensorwire._core.times import NAT

from ...kernels.formula import (
    Formula,
    FormulaBuilder,
    Instruction,
    PerSequence,
    Refused,
    Term,
    operand,
)
from ...resources.context import ExecContext
from .tensor_type import TensorType

# These operations refuse some entries, but must not refuse what stands at a null.
_REFUSING = {"floor_divide", "remainder", "power", "nearest_multiple", "add_ticks", "scale_ticks"}
_REFUSING |= {f"to_{name}" for name, dtype in DTYPES.items() if dtype.kind in "iu"}

# This is the driver `evaluate`, or `deferred`.
Evaluator: TypeAlias = Callable[[ExecContext, Formula, list[Any], Shape, DType], Tensor]


class Masked(NamedTuple):
    """An operand that may have nulls. Times have no mask, since NaT marks theirs."""

    values: Tensor | PerSequence
    nulls: Tensor | PerSequence | None


def evaluate_with_nulls(
    ctx: ExecContext,
    formula: Formula,
    given: Sequence[Tensor | PerSequence | Masked],
    out: TensorType,
    is_condition: bool,
    evaluate: Evaluator,
) -> Datum:
    """A condition is false at a null, and needs no mask."""
    operands = [each.values if type(each) is Masked else each for each in given]
    marks = tuple(map(_mark_of, given))
    operands += [each.nulls for each in given if type(each) is Masked and each.nulls is not None]
    values, nulls, constants = _rewritten(formula, marks, out.dtype)
    operands += constants

    def result(part: _Part, dtype: DType) -> Tensor:
        used: list[Tensor] = [operands[at] for at in part.operands]  # type: ignore[misc]
        if part.is_copy and type(used[0]) is np.ndarray and used[0].shape == out.flat_shape:
            return used[0]
        return evaluate(ctx, part.formula, used, out.flat_shape, dtype)

    try:
        value = out.holding(result(values, out.dtype))
    except Refused:
        if not any(type(each) is Masked and each.nulls is None for each in given):
            raise
        detail = "a duration is divided by zero, or a time is beyond the range of the finest unit"
        raise invalid_input(detail) from None
    if nulls is None or (is_condition and out.dtype == BOOL):
        return value
    return Nullable(value, result(nulls, BOOL))


def _mark_of(given: Tensor | PerSequence | Masked) -> str:
    """Says what marks the operand's nulls, if it may have any."""
    if type(given) is not Masked:
        return ""
    if given.nulls is not None:
        return "mask"
    times = given.values
    return "" if type(times) is np.ndarray and not (times.ndim or np.isnat(times)) else "NaT"


class _Part(NamedTuple):
    """The formula for a result's values or for its mask, with the operands that it reads."""

    formula: Formula
    operands: list[int]
    # The result is the first of those operands, which can be shared if it has the whole shape.
    is_copy: bool


class _Entry(NamedTuple):
    value: Term
    is_null: Term | None = None
    # Whether a boolean is known to be false at its nulls.
    is_cleared: bool = False


@lru_cache(256)
def _rewritten(
    formula: Formula, marks: tuple[str, ...], dtype: DType
) -> tuple[_Part, _Part | None, list[Tensor]]:
    """The operands are the formula's own, then their masks, and then the constants given here."""
    builder = _NullBuilder(len(marks) + marks.count("mask"))
    masks = map(operand, range(len(marks), builder.first_constant))
    entries: dict[Term, _Entry] = {}
    for position, mark in enumerate(marks):
        term = operand(position)
        if mark == "NaT":
            is_nat = builder.apply("equal", INT64, term, builder.constant(NAT, INT64))
            entries[term] = _Entry(term, is_nat)
        else:
            entries[term] = _Entry(term, next(masks) if mark else None, is_cleared=True)
    for position, instruction in enumerate(formula):
        sources = [entries[each] for each in instruction.sources]
        last = entries[Term(False, position)] = builder.add(instruction, sources)

    value, is_null, _ = last
    stored = INT64 if is_time(dtype) else dtype
    if dtype == BOOL:
        value = builder.is_true(last)
    elif is_null and has_own_null(dtype):
        filler = builder.constant(null_filler(dtype).view(stored), stored)
        value = builder.apply("where", stored, is_null, filler, value)
    nulls = builder.part(is_null, BOOL) if is_null and not is_time(dtype) else None
    return builder.part(value, stored), nulls, builder.constants


class _NullBuilder(FormulaBuilder):
    def __init__(self, first_constant: int) -> None:
        super().__init__()
        self.first_constant = first_constant
        self.constants: list[Tensor] = []
        # For each result of `is_null`, the entry that it tested.
        self._tested: dict[Term, _Entry] = {}

    def constant(self, number: object, dtype: DType) -> Term:
        self.constants.append(np.array(number, dtype))
        return operand(self.first_constant + len(self.constants) - 1)

    def add(self, instruction: Instruction, sources: list[_Entry]) -> _Entry:
        operation, dtype, _ = instruction
        values = [each.value for each in sources]
        if operation == "where":
            return self._chosen(dtype, *sources)
        is_null = self._either(*(each.is_null for each in sources))
        if operation == "is_null":
            is_nan = self.apply(operation, dtype, *values)
            is_null = self._either(is_null, is_nan) if has_own_null(dtype) else is_null
            self._tested[is_null or is_nan] = sources[0]
            return _Entry(is_null or is_nan)
        if is_null and operation in ("logical_and", "logical_or"):
            return self._three_valued(operation, is_null, *sources)
        if is_null and operation in _REFUSING:
            one = self.constant(1, dtype)
            values = [self.apply("where", dtype, is_null, one, each) for each in values]
        return _Entry(self.apply(operation, dtype, *values), is_null)

    def is_true(self, entry: _Entry) -> Term:
        if entry.is_cleared or not entry.is_null:
            return entry.value
        return self._and_not(entry.value, entry.is_null)

    def _three_valued(self, operation: str, is_null: Term, *sources: _Entry) -> _Entry:
        """A null does not matter beside a false for `and`, nor beside a true for `or`."""
        value = self.apply(operation, BOOL, *map(self.is_true, sources))
        if operation == "logical_or":
            return _Entry(value, self._and_not(is_null, value), is_cleared=True)
        for each in sources:
            may_be_true = self._either(each.value, each.is_null) or each.value
            is_null = self.apply("logical_and", BOOL, is_null, may_be_true)
        return _Entry(value, is_null, is_cleared=True)

    def _chosen(self, dtype: DType, condition: _Entry, x: _Entry, y: _Entry) -> _Entry:
        takes_x = self.is_true(condition)
        from_x = x.is_null and self.apply("logical_and", BOOL, x.is_null, takes_x)
        fills_y = self._tested.get(takes_x) == y
        from_y = None if fills_y else y.is_null and self._and_not(y.is_null, takes_x)
        value = self.apply("where", dtype, takes_x, x.value, y.value)
        return _Entry(value, self._either(from_x, from_y))

    def _either(self, *terms: Term | None) -> Term | None:
        distinct = dict.fromkeys(filter(None, terms))
        if not distinct:
            return None
        return reduce(lambda x, y: self.apply("logical_or", BOOL, x, y), distinct)

    def _and_not(self, x: Term, y: Term) -> Term:
        return self.apply("greater", BOOL, x, y)

    def part(self, result: Term, dtype: DType) -> _Part:
        """Keeps only the instructions and the operands that lead to the result."""
        if is_copy := result.is_operand:
            result = self.copy(result, dtype, dtype)
        formula, needed = self.formula, {result}
        for position in reversed(range(len(formula))):
            if Term(False, position) in needed:
                needed.update(formula[position].sources)
        operands = sorted(each.position for each in needed if each.is_operand)
        builder = FormulaBuilder()
        terms = {operand(old): operand(new) for new, old in enumerate(operands)}
        for position, (operation, own_dtype, sources) in enumerate(formula):
            if (term := Term(False, position)) in needed:
                terms[term] = builder.apply(operation, own_dtype, *map(terms.__getitem__, sources))
        return _Part(builder.formula, operands, is_copy)
