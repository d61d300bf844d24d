"""What the names in a plan's text mean.

A name is an earlier step, else a parameter, else an input. `a.b` is a step's output, else a table's
column. A plan is checked without its tables, so where `a.b` could also be something else, the
other uses of `a` decide, or it is refused.
"""

import ast
from collections.abc import Collection, Set
from typing import Any

from tensorwire import Pipeline
from tensorwire._core.dtypes import DTYPES
from tensorwire._core.errors import TensorwireError, invalid_plan, label, listed, suggestion
from tensorwire._core.expressions import Column, Param, Ref
from tensorwire._core.info import checked_name

from ...ops.catalog import OPS
from .calls import Outputs
from .translation import ARRAY_ATTRIBUTES

# What to write for an attribute of NumPy's arrays.
_OF_ARRAYS = {
    "T": "transpose({0})",
    "shape": "shape({0})",
    "size": "size({0})",
    "ndim": "size(shape({0}))",
    "dtype": "cast_like(x, {0})",
    "mT": "transpose({0}, axes=[...])",
}
_OF_NUMPY = {
    "inf": 'float("inf")',
    "nan": 'float("nan")',
    "pi": "3.141592653589793",
    "newaxis": "None",
    **{name: f'"{name}"' for name in DTYPES},
}
# Literals of other languages, which would otherwise be inputs.
_LITERALS = {
    "true": "True",
    "false": "False",
    "null": "None",
    **dict.fromkeys(("nan", "NaN"), _OF_NUMPY["nan"]),
    **dict.fromkeys(("inf", "Infinity"), _OF_NUMPY["inf"]),
}
_OF_STEPS = {name for op in OPS.values() for name in op.outputs({}) or ()}


class PlanScope:
    """`owner` owns the references that it gives."""

    def __init__(self, owner: Pipeline, ids: Set[str], parameters: Set[str]) -> None:
        self._owner, self._ids, self._parameters = owner, ids, parameters
        # The steps so far.
        self.steps: dict[str, Outputs] = {}
        # The names that have plainly been used for a table, and for a value.
        self._tables: set[str] = set()
        self._values: set[str] = set()

    def note_reference(self, reference: str) -> None:
        head = reference.partition(".")[0]
        (self._tables if head.startswith("@") else self._values).add(head.removeprefix("@"))

    def note_names(self, tree: ast.expr) -> None:
        qualified: set[ast.AST] = set()
        for node in ast.walk(tree):  # A node comes before its children.
            if isinstance(node, ast.Call):
                qualified.add(node.func)
            elif isinstance(node, ast.Name) and node not in qualified:
                self._values.add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                qualified.add(node.value)
                if node not in qualified and not self._may_be_other(node.value.id, node.attr):
                    self._tables.add(node.value.id)

    def name(self, name: str) -> Any:
        if name in self.steps:
            return self.steps[name]
        if name in self._parameters:
            return Param(name)
        if name in self._ids:
            raise invalid_plan(f"step {label(name)} does not come before this one")
        if name in _LITERALS:
            raise invalid_plan(f"write {name} as {_LITERALS[name]}")
        return Ref(name, self._owner)

    def member(self, owner: str, name: str) -> Any:
        step = self.steps.get(owner)
        if step and step.has(name):
            return step.named(name)
        is_table = owner in self._tables
        is_value = step is not None or owner in self._parameters or owner in self._values
        if name in ARRAY_ATTRIBUTES and not is_table:
            return None
        if name in _OF_ARRAYS and is_value:
            raise _doubt(owner, name, f"write {_OF_ARRAYS[name].format(owner)} for the value")
        if not is_table and self._is_like_an_output(owner, name):
            if step is None:
                raise _doubt(owner, name, f"step {label(owner)} does not come before this one")
            hint = suggestion(name, step.names or ())
            raise _doubt(owner, name, f"the outputs of {label(owner)} are: {step.choices}{hint}")
        if not is_table and owner == "np" and name in _OF_NUMPY:
            raise _doubt(owner, name, f"write {_OF_NUMPY[name]} for NumPy's")
        return Column(checked_name(owner, "table"), name)

    def _may_be_other(self, owner: str, name: str) -> bool:
        """Whether `owner.name` could be anything but a column."""
        is_numpys = name in _OF_ARRAYS or (owner == "np" and name in _OF_NUMPY)
        return is_numpys or self._is_like_an_output(owner, name)

    def _is_like_an_output(self, owner: str, name: str) -> bool:
        if (step := self.steps.get(owner)) is None:
            return owner in self._ids and name in _OF_STEPS
        return name in _OF_STEPS or step.has(name) or bool(suggestion(name, step.names or ()))


class RowScope:
    """In an expression on one table, a name is a column or a parameter, and `a.b` is a column."""

    def __init__(self, table: str, columns: Collection[str], parameters: Collection[str]) -> None:
        self._table, self._columns, self._parameters = table, columns, parameters

    def name(self, name: str) -> Any:
        if name in self._parameters and name in self._columns:
            raise invalid_plan(f"{label(name)} is both a column and a parameter; rename the latter")
        if name in self._parameters:
            return Param(name)
        if name in self._columns:
            return Column(self._table, name)
        if name in _LITERALS:
            raise invalid_plan(f"write {name} as {_LITERALS[name]}")
        hint = suggestion(name, [*self._parameters, *self._columns])
        raise invalid_plan(
            f"{label(name)}{hint} is neither a column nor a parameter, and text needs its quotes; "
            f"the columns are: {listed(self._columns)}"
        )

    def member(self, owner: str, name: str) -> Any:
        path = f"{owner}.{name}"
        if any(f"{each}.".startswith(f"{path}.") for each in self._columns):
            return Column(self._table, path)
        if name in ARRAY_ATTRIBUTES:
            return None
        is_own = owner == self._table and name in self._columns
        hint = f" (did you mean {name}?)" if is_own else suggestion(path, self._columns)
        raise invalid_plan(
            f"there is no column {label(path)}{hint}; only this table's own columns can be read, "
            f"which are: {listed(self._columns)}"
        )


def _doubt(owner: str, name: str, other: str) -> TensorwireError:
    return invalid_plan(f'{other}; for a table\'s column, write column("{owner}", "{name}")')
