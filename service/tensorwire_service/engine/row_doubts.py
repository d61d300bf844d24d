"""Refuses the steps that run, but are most likely not what was meant in a filter or an update.

Each is a known slip of Python, NumPy or SQL that would change rows which were meant to stay.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, DType, Shape, is_float, is_text
from tensorwire._core.errors import invalid_input
from tensorwire._core.text import Text
from tensorwire._core.values import ColumnName

from ..kernels.formula import COMPARISONS
from ..ops.framework.purposes import Purpose
from ..store.format.schema import Field
from .program import Constant, Program, Source, Step
from .row_wise import RowFlow

_TESTS = (*COMPARISONS, "isin", "is_null", "isnan", "isinf", "isfinite", "any", "all")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_KEEP_THEIR_KIND = (*_BITWISE, "invert", "fill_null", "gather", "slice", "expand_dims")
# Times count as numbers here.
_BOOLEANS, _TEXT, _NUMBERS = "booleans", "text", "numbers"


def refuse_doubtful_steps(
    program: Program, flow: RowFlow, dtypes: Mapping[ColumnName, DType], fields: Mapping[str, Field]
) -> None:
    """`dtypes` lacks the columns that have none yet."""
    doubts = _Doubts(flow, dtypes, fields)
    for step in program.steps:
        if doubt := doubts.of_rows(step) or doubts.of_operands(step) or doubts.of_constants(step):
            raise invalid_input(f"{step.title}: {doubt}")
        doubts.note(step)
    if not doubts.sorted.isdisjoint((program.outputs or {}).values()):
        raise invalid_input(
            "the expression is in sorted order, but would be applied to the rows in theirs; for "
            "each row's place in that order, write argsort(argsort(x))"
        )


class _Doubts:
    """Each `of_` method gives the reason to refuse a step, if it knows one."""

    def __init__(
        self, flow: RowFlow, dtypes: Mapping[ColumnName, DType], fields: Mapping[str, Field]
    ) -> None:
        self._flow, self._fields = flow, fields
        # This lacks the sources whose dtype only a run can tell.
        self._kind: dict[Any, str] = {name: _kind_of(dtype) for name, dtype in dtypes.items()}
        for source, value in flow.constants.items():
            if isinstance(value, int | float | np.ndarray | Text):
                self._kind[source] = _kind_of(getattr(value, "dtype", np.dtype(type(value))))
        self._inverted_integers: set[Source] = set()
        # These have an entry for each row, but in another order.
        self.sorted: set[Source] = set()

    def note(self, step: Step) -> None:
        name, result = step.op.name, step.result
        kind = self._kind.get(step.inputs["x"]) if name in _KEEP_THEIR_KIND else None
        if name in _TESTS or name.startswith("logical_"):
            self._kind[result] = _BOOLEANS
        elif name == "astype" and not step.references:
            self._kind[result] = _kind_of(DTYPES[step.attributes["dtype"]])
        elif kind:
            self._kind[result] = kind
        elif name in ("lengths", "sum", "mean") or (
            step.op.purpose is Purpose.MATHS and _NUMBERS in self._kinds(step)
        ):
            self._kind[result] = _NUMBERS
        if name == "invert" and kind == _NUMBERS:
            self._inverted_integers.add(result)
        is_sorting = name in ("sort", "argsort") and self._flow.is_along_rows(step)
        giving_order = step.sources if step.op.is_elementwise else [step.inputs.get("indices")]
        if is_sorting or not self.sorted.isdisjoint(giving_order):
            self.sorted.add(result)

    def _kinds(self, step: Step, but: Mapping[Any, Any] = {}) -> set[str]:
        return {self._kind[x] for x in step.sources if x in self._kind and x not in but}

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
        shapes: list[Shape] = [getattr(flow.constants.get(x), "shape", ()) for x in step.sources]
        if any(len(shape) == max(ranks) and shape[0] != 1 for shape in shapes):
            return (
                "it pairs a list with the rows by their positions, which every write may change; "
                "to look for several values, use isin, or `in` in text"
            )
        return None

    def of_operands(self, step: Step) -> str | None:
        name, sources = step.op.name, step.sources
        if name in _BITWISE and _BOOLEANS in (kinds := self._kinds(step)) and len(kinds) > 1:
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
        given: dict[Any, Any] = {
            each: constants[each] for each in step.sources if each in constants
        }
        if all(each in given for each in step.sources):
            # In SQL, "maker" is a column. Here `"maker" != 'acme'` would be true of every row.
            words = [_word(value) for each, value in given.items() if type(each) is Constant]
            is_written_out = len(words) == len(given)
            if any(w is not None and (is_written_out or w in self._fields) for w in words):
                return "it tests constants; a column's name has no quotes"
            return None
        others = self._kinds(step, but=given)
        if _NUMBERS in others and any(map(_has_nan, given.values())):
            return "nothing equals NaN, so every row would differ from it; use is_null"
        if others - {_BOOLEANS} and _BOOLEANS in map(self._kind.get, given):
            return "it compares True or False with something that is no boolean"
        if name == "isin" and _word(given.get(step.inputs["values"])) is not None:
            return "it looks among a list, but was given one string; give a list, or use =="
        return None


def _kind_of(dtype: DType) -> str:
    return _BOOLEANS if dtype == BOOL else _TEXT if is_text(dtype) else _NUMBERS


def _word(value: Any) -> str | None:
    if not isinstance(value, np.ndarray | Text) or value.ndim or not is_text(value.dtype):
        return None
    text = Text.of(value)
    return text.dictionary[int(text.codes)]


def _has_nan(value: Any) -> bool:
    is_floats = isinstance(value, np.ndarray) and is_float(value.dtype)
    if is_floats or type(value) is float:
        return bool(np.isnan(value).any())
    return _word(value) == "NaN"
