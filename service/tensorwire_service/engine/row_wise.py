"""Follows a table's rows through a program, to tell whether it treats each row by itself."""

from collections.abc import Mapping
from typing import Any

from tensorwire._core.values import ColumnName

from ..ops.framework.purposes import Purpose
from .program import Constant, FromParameter, FromStep, Program, Source, Step

_KEEP_THEIR_AXIS = ("sort", "argsort", "slice", "cumsum", "softmax", "log_softmax", "normalize")


class RowFlow:
    """The result of an op that is not known here has no known rank, and may read across rows."""

    def __init__(self, program: Program, column_ranks: Mapping[ColumnName, int]) -> None:
        self.constants: dict[Any, Any] = {
            source: (source if isinstance(source, Constant) else program.parameters[source]).value
            for source in program.last_uses
            if isinstance(source, Constant | FromParameter)
        }
        self.ranks: dict[Any, int] = {s: getattr(x, "ndim", 0) for s, x in self.constants.items()}
        self.ranks |= column_ranks
        # The first axis of each of these is known to be the table's rows.
        self.with_rows: set[Source] = {name for name, rank in column_ranks.items() if rank}
        # These may differ from row to row, and those come from reductions over all the rows.
        self.varying: set[Source] = set(column_ranks)
        self.totals: set[Source] = set()
        is_each_by_itself = [self._follow(step) for step in program.steps]
        ends = [*column_ranks, *(program.outputs or {}).values()]
        self.is_row_wise = all(is_each_by_itself) and self.with_rows.issuperset(ends)

    def _follow(self, step: Step) -> bool:
        """Note what the step gives, and return whether it treats each row by itself."""
        if self.reduces_rows(step):
            self.totals.add(step.result)
            if (rank := _reduced_rank(step, self.ranks.get(step.inputs["x"]))) is not None:
                self.ranks[step.result] = rank
            return False
        for kind in (self.varying, self.totals):
            if not kind.isdisjoint(step.sources):
                kind.add(step.result)
                break
        if step.references or not all(each in self.ranks for each in step.sources):
            return False
        given = {name: each for name, each in step.inputs.items() if not isinstance(each, list)}
        with_rows = {name for name, each in given.items() if each in self.with_rows}
        if (rank := _rank(step, {n: self.ranks[x] for n, x in given.items()}, with_rows)) is None:
            return False
        self.ranks[step.result] = rank
        if with_rows:
            self.with_rows.add(step.result)
        return True

    def reduces_rows(self, step: Step) -> bool:
        if step.op.name == "isin":
            return step.inputs["x"] not in self.varying and step.inputs["values"] in self.varying
        if not _is_reduction(step) or step.inputs["x"] not in self.varying:
            return False
        return step.attributes["axis"] is None or self.is_along_rows(step)

    def is_along_rows(self, step: Step) -> bool:
        axis, x = step.attributes.get("axis"), step.inputs.get("x")
        axes = axis if isinstance(axis, list | tuple) else [axis]
        return x in self.with_rows and (0 in axes or -self.ranks[x] in axes)


def _is_reduction(step: Step) -> bool:
    is_of_the_family = step.op.purpose is Purpose.REDUCING or step.op.name in ("size", "logsumexp")
    return is_of_the_family and "axis" in step.attributes


def _reduced_rank(step: Step, rank: int | None) -> int | None:
    attributes = step.attributes
    if isinstance(attributes.get("q"), list | tuple):
        return None
    if step.op.name == "isin" or attributes.get("keepdims"):
        return rank
    if (axis := attributes["axis"]) is None or step.op.name == "size":
        return 0
    return rank - 1 if rank and type(axis) is int else None


def _rank(step: Step, ranks: Mapping[str, int], with_rows: set[str]) -> int | None:
    """The rank of the step's result, or None unless its first axis has the same rows."""
    name, axis, rank = step.op.name, step.attributes.get("axis"), ranks.get("x", 0)
    if name == "is_null" and not isinstance(step.inputs["x"], FromStep):
        return min(rank, len(with_rows))  # It asks of a whole parameter, or of a row's whole list.
    if step.op.is_elementwise:
        highest = max(ranks.values())
        return highest if all(ranks[each] == highest for each in with_rows) else None
    if with_rows - {"x"}:
        return None
    if name in ("isin", "cast_like"):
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
    return _reduced_rank(step, rank) if _is_reduction(step) else None
