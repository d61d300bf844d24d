"""The arguments that choose a table's rows and give them values: `where`, `params` and `values`."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, Tensor, exact_below, is_text
from tensorwire._core.errors import about, invalid_input, label, listed, shown, suggestion
from tensorwire._core.nulls import Datum
from tensorwire._core.values import datum_of, describe, entries, rows_of, with_decoded_text

from ..engine.row_expressions import RowExpression
from ..formats.contents import Entry
from ..formats.json import entry_of
from ..resources.budget import Budget
from ..resources.context import ExecContext
from ..store.format.schema import Field
from ..store.versions.view import TableView

# A verb's arguments by name, as JSON.
Arguments: TypeAlias = dict[str, Any]

# An update reads this share of the request's memory at a time. The rest is for its intermediates.
_PIECE_SHARE = 1 / 32
# This finds the name that a filter begins with.
_COMPARISON = re.compile(r"(?:not |[(~ ])*+([\w.]++)(?: *(?:[<>]|[=!]=)| (?:=|in|not in|is) )")


def check_names(given: Arguments, known: tuple[str, ...], advice: str = "") -> None:
    for name in given:
        if name not in known:
            hint = suggestion(name, known)
            raise invalid_input(f"it takes {listed(known)}, not {label(name)}{hint or advice}")


def refuse_filter_as_key(keys: Entry, view: TableView, ctx: ExecContext) -> None:
    """`delete_rows("items", "price > 3")` names a key that no row has, and would seem to work."""
    if view.key and is_text(view.key.dtype) and (given := keys.read(ctx.budget)).shape == (1,):
        [key] = with_decoded_text(given).tolist()
        if (found := _COMPARISON.match(str(key))) and found[1] in view.fields:
            raise invalid_input(f"no row has the key {shown(key)}; give a filter as where")


class RowQuery:
    def __init__(self, given: Arguments, *, is_write: bool) -> None:
        self._given, self._params = given, given.get("params", {})
        self._values: Arguments = given.get("values", {})
        if not isinstance(self._params, dict):
            raise invalid_input(f"params is an object of values by name, not {shown(self._params)}")
        for name, value in self._params.items():
            # Either is what a missing value becomes, and `x != NaN` is true of every row.
            if is_write and (value is None or value != value):
                raise invalid_input(
                    f"the parameter {label(name)} is {'null' if value is None else 'NaN'}; a "
                    "write finds nulls with `is None`, and sets one with None itself as the value"
                )
        if "where" not in given and not self._values:
            self._refuse_unused([])

    def matches(self, view: TableView, ctx: ExecContext) -> Iterator[Tensor]:
        where = RowExpression("where", self._given["where"], view, self._params, ctx)
        self._refuse_unused([where])
        return where.matches()

    def changes(self, view: TableView, ctx: ExecContext) -> tuple[Tensor, dict[str, Any]]:
        """The positions that match, and each column's new rows, or the one row for all of them."""
        with ctx.deadline.within(ctx.limits.compute_timeout):  # A write has no deadline of its own.
            values = {name: self._value(name, view, ctx) for name in self._values}
            where = []
            if "where" in self._given:
                where = [RowExpression("where", self._given["where"], view, self._params, ctx)]
            self._refuse_unused([*where, *values.values()])
            positions = _joined(where[0].matches(), ctx) if where else _all(view.rows, ctx)
            for name, value in values.items():
                if isinstance(value, RowExpression) and value.is_row_wise:
                    values[name] = _row_by_row(value, view.fields[name], view.rows, positions, ctx)
                elif isinstance(value, RowExpression):
                    with about(f"column {label(name)}"):
                        values[name] = _computed(value, view.fields[name], view.rows, positions)
        return positions, values

    def _value(self, name: str, view: TableView, ctx: ExecContext) -> Any:
        if name not in view.fields:
            raise invalid_input(
                f"it has no column {label(name)}{suggestion(name, view.fields)}; its columns are: "
                f"{listed(view.fields)}. A new one needs add_columns"
            )
        with about(f"column {label(name)}"):
            if not isinstance(given := self._values[name], dict):
                return None if given is None else _constant(given, view.fields[name])
            if given.keys() != {"expr"}:
                raise invalid_input(
                    f'a value is a constant or {{"expr": "price * 2"}}, but this has the members '
                    f"{listed(given)}; a struct's columns are set by their names, such as meta.lang"
                )
            return RowExpression("expr", given["expr"], view, self._params, ctx)

    def _refuse_unused(self, values: list[Any]) -> None:
        used = {n for each in values if isinstance(each, RowExpression) for n in each.parameters}
        for name in self._params:
            if name not in used:
                raise invalid_input(f"the parameter {label(name)} is not used")


def _joined(runs: Iterator[Tensor], ctx: ExecContext) -> Tensor:
    kept = []
    for run in runs:
        ctx.budget.reserve(2 * run.nbytes, "the rows that match")
        kept.append(run)
    return np.concatenate(kept) if kept else _all(0, ctx)


def _all(rows: int, ctx: ExecContext) -> Tensor:
    ctx.budget.reserve_tensor((rows,), INT64)
    return np.arange(rows, dtype=INT64)


def _row_rank(field: Field) -> int:
    return field.is_ragged + len(field.element_shape)


def _constant(given: Any, field: Field) -> Entry:
    rank, first = 0, given
    while isinstance(first, list):
        rank, first = rank + 1, first[0] if first else None
    if rank != _row_rank(field) and not (field.is_ragged and given == []):
        holds = "a list" + " of lists" * (_row_rank(field) - 1) if _row_rank(field) else "one entry"
        holds += " until it is given lists" * (field.is_untyped and not field.is_ragged)
        raise invalid_input(
            f"each row holds {holds}, and every row that matches gets the whole of "
            f"{shown(given)}; to give each row its own value, use upsert"
        )
    return entry_of([given])


def _row_by_row(
    expression: RowExpression, field: Field, rows: int, positions: Tensor, ctx: ExecContext
) -> Entry:
    """As in SQL, a row that does not match cannot make it fail. It runs as the write reads it."""

    def pieces(budget: Budget) -> Iterator[Datum]:
        step = max(int(min(ctx.budget.room * _PIECE_SHARE / expression.row_bytes, rows)), 1)
        for start in range(0, len(positions) or 1, step):
            run = slice(start, start + step)
            with ctx.deadline.within(ctx.limits.compute_timeout):
                piece = expression.of(run if len(positions) == rows else positions[run])
            yield from Entry.of(_exact(piece, field)).pieces(budget)

    return Entry(pieces)


def _computed(expression: RowExpression, field: Field, rows: int, positions: Tensor) -> Datum:
    result, rank = expression.of(), _row_rank(field)
    may_be_each_rows = expression.reads_columns and result.shape[:1] == (rows,)
    if may_be_each_rows and result.ndim == rank + 1:
        return _exact(datum_of(rows_of(result).take(positions)), field)
    if may_be_each_rows or result.ndim != rank or None in result.shape:
        raise invalid_input(
            f"expr gives {describe(result)}, which is not plainly one value for each of the "
            f"table's {rows:,} rows, or one for them all"
        )
    return _exact(datum_of(rows_of(result).as_one_row()), field)


def _exact(result: Datum, field: Field) -> Datum:
    """`nanoseconds + 1e9` is computed in float64, and would lose each row's last digits."""
    if result.dtype == FLOAT64 and field.dtype.kind in "iu":
        sizes = abs(entries(result))
        if ((sizes >= exact_below(FLOAT64)) & (sizes < 2.0**64)).any():
            raise invalid_input(
                "expr gives floats so large that they may be rounded integers; compute with "
                "integers, as with // for /, or say that this is meant with astype"
            )
    return result
