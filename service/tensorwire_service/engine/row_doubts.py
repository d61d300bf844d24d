"""Refuses the steps that run, but are most likely not what was meant in a filter or an update.

Each is a known slip of Python, NumPy or SQL that would change rows which were meant to stay.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, is_float, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.text import Text
from tensorwire._core.values import ColumnName

from ..kernels.formula import COMPARISONS
from ..ops.framework.purposes import Purpose
from .program import Constant, Program, Source, Step
from .row_wise import RowFlow

_TESTS = (*COMPARISONS, "isin", "is_null", "isnan", "isinf", "isfinite", "any", "all")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")


def refuse_doubtful_steps(
    program: Program, flow: RowFlow, is_boolean: Mapping[ColumnName, bool], names: Collection[str]
) -> None:
    """`is_boolean` has the columns that have a dtype, and `names` all those of the table."""
    doubts = _Doubts(flow, is_boolean, names)
    for step in program.steps:
        if doubt := doubts.of_rows(step) or doubts.of_operands(step) or doubts.of_constants(step):
            raise invalid_input(f"{step.title}: {doubt}")
        doubts.note(step)


class _Doubts:
    """Each `of_` method gives the reason to refuse a step, if it knows one."""

    def __init__(
        self, flow: RowFlow, is_boolean: Mapping[ColumnName, bool], names: Collection[str]
    ) -> None:
        self._flow, self._names = flow, names
        # This lacks the sources whose dtype only a run can tell.
        self._is_boolean: dict[Any, bool] = {
            source: type(value) is bool or getattr(value, "dtype", None) == BOOL
            for source, value in flow.constants.items()
            if isinstance(value, int | float | np.ndarray | Text)
        }
        self._is_boolean |= is_boolean
        self._inverted_integers: set[Source] = set()

    def note(self, step: Step) -> None:
        name, kinds = step.op.name, self._kinds(step)
        if name in _TESTS or name.startswith("logical_"):
            self._is_boolean[step.result] = True
        elif step.op.purpose is Purpose.MATHS or name in (*_BITWISE, "invert", "fill_null"):
            if False in kinds or (kinds == {True} and step.op.purpose is not Purpose.MATHS):
                self._is_boolean[step.result] = False not in kinds
        elif name == "lengths":
            self._is_boolean[step.result] = False
        if name == "invert" and kinds == {False}:
            self._inverted_integers.add(step.result)

    def _kinds(self, step: Step) -> set[bool | None]:
        return {self._is_boolean.get(source) for source in step.sources}

    def of_rows(self, step: Step) -> str | None:
        flow, name, attributes = self._flow, step.op.name, step.attributes
        if flow.reduces_rows(step) and name != "isin":
            rank, axis = flow.ranks.get(step.inputs["x"], 0), attributes["axis"]
            if axis is None and rank > 1:
                own = "lengths" if name == "size" else "axis=1"
                return f"with no axis, it reduces all rows at once; for each row's own, use {own}"
            if axis is not None and rank == 1 and name in ("max", "min"):
                return (
                    f"it gives the whole table's {name}; for that leave out the axis, and to "
                    f"compare each row with a number use {name}imum"
                )
        if name in _TESTS and step.result in flow.totals:
            return (
                "it asks one question of the whole table, but a test gives one boolean for each "
                "row; to ask of a row's list, use any(..., axis=1), or `in` in text"
            )
        is_gathering = name == "gather" and step.inputs["indices"] in flow.constants
        if (is_gathering or name == "slice") and flow.is_along_rows(step):
            return (
                "it picks rows by their positions, which every write may change; for an entry of "
                "each row's list, write x[:, 0]. Text has no entries to pick"
            )
        ranks = {flow.ranks[each] for each in step.sources if each in flow.with_rows}
        if not (step.op.is_elementwise and ranks):
            return None
        if len(ranks) > 1:
            return "it pairs one column's rows with the entries of another's; write x[:, None]"
        shapes = (getattr(flow.constants.get(each), "shape", ()) for each in step.sources)
        if any(len(shape) == max(ranks) and shape[0] != 1 for shape in shapes):
            return (
                "it pairs a list with the rows by their positions, which every write may change; "
                "to look for several values, use isin, or `in` in text"
            )
        return None

    def of_operands(self, step: Step) -> str | None:
        name, sources = step.op.name, step.sources
        if name in _BITWISE and self._kinds(step) >= {True, False}:
            return (
                "it joins a boolean with something else, but only booleans are conditions; & and | "
                "bind more tightly than a comparison, so write (a == 1) & (b == 2)"
            )
        if name in _TESTS and not self._inverted_integers.isdisjoint(sources):
            return "~ binds more tightly than a comparison, and flips bits here; write ~(a < b)"
        if name in COMPARISONS and sources[0] == sources[1]:
            return (
                "it compares a value with itself; give the other side as a parameter with a name "
                "of its own. To find NaN, use is_null"
            )
        return None

    def of_constants(self, step: Step) -> str | None:
        if step.op.name not in _TESTS:
            return None
        name, constants = step.op.name, self._flow.constants
        given = {each: constants[each] for each in step.sources if each in constants}
        if all(each in given for each in step.sources):
            # In SQL, "maker" is a column. Here `"maker" != 'acme'` would be true of every row.
            words = [_word(value) for each, value in given.items() if type(each) is Constant]
            is_written_out = len(words) == len(given)
            if any(w is not None and (is_written_out or w in self._names) for w in words):
                return "it tests constants; a column's name has no quotes"
            return None
        if any(map(_has_nan, given.values())):
            return "nothing equals NaN, so every row would differ from it; use is_null"
        if False in self._kinds(step) and any(map(self._is_boolean.get, given)):
            return "it compares True or False with something that is no boolean"
        if name == "isin" and _word(given.get(step.inputs["values"])) is not None:
            return "it looks among a list, but was given one string; give a list, or use =="
        return None


def _word(value: Any) -> str | None:
    if not isinstance(value, np.ndarray | Text) or value.ndim or not is_text(value.dtype):
        return None
    text = Text.of(value)
    return text.dictionary[int(text.codes)]


def _has_nan(value: Any) -> bool:
    is_floats = isinstance(value, np.ndarray) and is_float(value.dtype)
    return (is_floats or type(value) is float) and bool(np.isnan(value).any())
