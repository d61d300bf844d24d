"""Runs a filter, or the value of an update, on one version of a table.

Such a write can destroy a table in one line, so whatever could mean two things is refused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.errors import (
    LimitExceededError,
    TensorwireError,
    about,
    invalid_input,
    shown,
)
from tensorwire._core.nulls import Datum, plain_value
from tensorwire._core.values import ColumnName, datum_of, describe, entries, rows_of

from ..ops.catalog import OPS
from ..resources.context import ExecContext
from ..resources.tuning import TUNING
from ..store.versions.column import ColumnVersion
from ..store.versions.view import TableView
from .executor import Execution
from .expressions.names import RowScope
from .plan import Plan
from .program import Call, Step
from .row_doubts import refuse_doubtful_steps
from .row_wise import RowFlow

_WRAPPING = ("add", "subtract", "multiply", "power", "negative", "abs", "floor_divide")
_PICKING = ("gather", "slice", "expand_dims", "max", "min")


class _SomeRows:
    """Stands for a stored column. Its text has the column's dictionary, and so that one's index."""

    def __init__(self, column: ColumnVersion, rows: slice | Tensor) -> None:
        self._column = column
        self.datum = datum_of(rows_of(column.datum).take(rows))
        self.value = plain_value(self.datum)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._column, name)


class RowExpression:
    """`given` is text, or a plan with one output, which is how the SDK sends an expression."""

    def __init__(
        self, title: str, given: Any, view: TableView, params: Mapping[str, Any], ctx: ExecContext
    ) -> None:
        self._title, self._view, self._ctx = title, view, ctx
        plan = _plan(title, given, view, params, ctx)
        self._widen_integers(plan)
        self.parameters = plan.parameters.keys()
        self._program = plan.program({n: params[n] for n in self.parameters if n in params})
        self._columns = {name: self._column(name) for name in self._program.columns}
        self.reads_columns = any(name in self._program.last_uses for name in self._columns)
        flow = RowFlow(self._program, {n: c.value.ndim for n, c in self._columns.items()})
        self.is_row_wise = flow.is_row_wise
        typed = {n: c.value.dtype for n, c in self._columns.items() if not c.is_untyped}
        refuse_doubtful_steps(self._program, flow, typed, view.fields)

    def _column(self, column: ColumnName) -> ColumnVersion:
        table, fields = self._view.name, self._view.fields
        if column.table != table or column.name is None:
            meant = column.name or column.table
            hint = f'; write column("{table}", "{meant}")' if meant in fields else ""
            raise invalid_input(
                f"{self._title} reads {shown(str(column))}, which is no column of this table{hint}"
            )
        return self._view.column(column.name)

    def _widen_integers(self, plan: Plan) -> None:
        """Arithmetic reads integers as int64. In uint8, a stock of 2 less 5 would become 253."""
        feeding, casts = set[Any](), dict[str, Step]()
        for step in reversed([*plan.steps.values()]):
            name, inputs = step.op.name, dict(step.inputs)
            passes_on = name in _PICKING or (step.op.is_elementwise and name != "is_null")
            if not (name in _WRAPPING or (passes_on and step.result in feeding)):
                continue
            feeding.update(step.sources)
            for slot, source in step.inputs.items():
                dtype = self._column(source).value.dtype if type(source) is ColumnName else INT64
                if dtype.kind in "iu" and dtype != INT64:
                    cast = Step(str(source), OPS["astype"], {"x": source}, {"dtype": INT64.name})
                    inputs[slot] = casts.setdefault(cast.id, cast).result
            plan.steps[step.id] = replace(step, inputs=inputs)
        plan.steps = casts | plan.steps

    def of(self, rows: slice | Tensor | None = None) -> Datum:
        """Its value for all rows, or for some if it is row-wise."""
        columns: dict[ColumnName, Any] = self._columns
        if isinstance(rows, np.ndarray):
            self._ctx.budget.reserve(len(rows) * self.row_bytes, "the rows that match")
        if rows is not None:
            columns = {name: _SomeRows(column, rows) for name, column in columns.items()}
        [result] = Execution(Call(self._program, {}), columns, self._ctx).advance().values()
        return result

    @property
    def row_bytes(self) -> int:
        """What it reads of an average row. Text counts as its codes."""
        stored = (rows_of(column.datum).values for column in self._columns.values())
        nbytes = sum(getattr(values, "codes", values).nbytes for values in stored)
        return nbytes // max(self._view.rows, 1) + 1

    def matches(self) -> Iterator[Tensor]:
        """Runs of the rising positions at which it is true. Each holds memory until the next."""
        if not self.reads_columns:
            raise invalid_input(
                "where reads no column, so it would match all rows or none; a column's name has "
                "no quotes"
            )
        budget, rows, start = self._ctx.budget, self._view.rows, 0
        if not rows and any(column.is_untyped for column in self._columns.values()):
            return  # Such a column does not even tell whether it will hold lists.
        most = max(TUNING.filtered_bytes // self.row_bytes, 1) if self.is_row_wise else rows
        while True:
            held, count = budget.held, min(most, rows - start)
            try:
                result = self.of(None if count == rows else slice(start, start + count))
            except LimitExceededError as failure:
                if failure.code != "limit_exceeded" or not self.is_row_wise or count < 2:
                    raise
                budget.release_to(held)
                most = count // 2
                continue
            mask = entries(result)
            if result.dtype != BOOL or result.shape != (count,):
                raise _no_mask(result, rows)
            taken = budget.held - held
            for at in range(0, count, TUNING.stretch):
                yield np.flatnonzero(mask[at : at + TUNING.stretch]) + (start + at)
            del result, mask
            budget.release_to(budget.held - taken)
            if (start := start + count) == rows:
                return


def _no_mask(result: Datum, rows: int) -> TensorwireError:
    hint = "; for a row's list, use any(..., axis=1) or `in`" if result.ndim > 1 else ""
    return invalid_input(
        f"where must give one boolean for each of the {rows:,} rows, but gives "
        f"{describe(result)}{hint if result.dtype == BOOL else '; compare it with something'}"
    )


def _plan(
    title: str, given: Any, view: TableView, params: Mapping[str, Any], ctx: ExecContext
) -> Plan:
    if isinstance(given, str) and given.strip():
        document = {"steps": [{"id": title, "expr": given}], "outputs": {"out": title}}
        plan = Plan(document, ctx.limits, ctx, RowScope(view.name, view.fields, params))
    elif isinstance(given, dict) and given.keys() == {"steps", "outputs"}:
        with about(title):
            plan = Plan(given, ctx.limits, ctx)
    else:
        found = "empty" if isinstance(given, str) else shown(given)
        raise invalid_input(f'{title} is {found}; give an expression, such as "price > 3"')
    if plan.inputs or len(plan.outputs) > 1:
        raise invalid_input(f"{title} must have one output, and read only columns and parameters")
    return plan
