"""Tells whether a program treats each row of its columns by itself, so that it can run on some."""

from collections.abc import Mapping
from typing import Any

from tensorwire._core.values import ColumnName

from ..ops.framework.purposes import Purpose
from .program import Constant, Program, Source, Step

_ENTRY_BY_ENTRY = ("cast_like", "fill_null")
_KEEP_THEIR_AXIS = ("sort", "argsort", "slice", "cumsum", "softmax", "log_softmax", "normalize")


def is_row_wise(program: Program, column_ranks: Mapping[ColumnName, int]) -> bool:
    """A program with an op that is not known here counts as one that reads across rows."""
    ranks: dict[Any, int] = dict(column_ranks)
    has_rows: set[Source] = set(column_ranks)
    for step in program.steps:
        for source in step.sources:
            if isinstance(source, Constant):
                ranks[source] = getattr(source.value, "ndim", 0)
        if step.references or not all(each in ranks for each in step.sources):
            return False
        given = {name: each for name, each in step.inputs.items() if not isinstance(each, list)}
        with_rows = {name for name, each in given.items() if each in has_rows}
        rank = _rank(step, {name: ranks[each] for name, each in given.items()}, with_rows)
        if rank is None:
            return False
        ranks[step.result] = rank
        if with_rows:
            has_rows.add(step.result)
    return all(column_ranks.values()) and has_rows.issuperset((program.outputs or {}).values())


def _rank(step: Step, ranks: Mapping[str, int], with_rows: set[str]) -> int | None:
    """The rank of the step's result, or None unless its first axis has the same rows."""
    name, axis = step.op.name, step.attributes.get("axis")
    if step.op.is_elementwise or name in _ENTRY_BY_ENTRY:
        highest = max(ranks.values())
        return highest if all(ranks[each] == highest for each in with_rows) else None
    if with_rows - {"x"}:
        return None
    rank = ranks.get("x", 0)
    if name == "is_null":
        return min(rank, 1) if isinstance(step.inputs.get("x"), ColumnName) or rank < 2 else None
    if name == "isin":
        return rank
    if name == "expand_dims":
        return rank + 1 if type(axis) is int and axis % (rank + 1) else None
    if name == "lengths" and rank > 1:
        return 1
    if name == "matmul" and rank > 1 and ranks["y"] < 3:
        return rank + ranks["y"] - 2
    if rank < 2 or type(axis) is not int or not axis % rank:
        return None
    if name in _KEEP_THEIR_AXIS:
        return rank
    if name == "gather" and not ranks["indices"]:
        return rank - 1
    return rank - (not step.attributes["keepdims"]) if step.op.purpose is Purpose.REDUCING else None
