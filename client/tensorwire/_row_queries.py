"""A filter, its parameters and an update's values, as the JSON that a table's routes take."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from ._core.arguments import plain
from ._core.dtypes import is_time
from ._core.errors import about, invalid_input, label, shown
from ._core.expressions import Column, Param, Ref
from ._core.intake import is_array
from ._core.lazy import Lazy, checked_condition
from ._core.lists import is_null
from ._core.values import as_value, rows_of
from ._numpy.support import at_least
from ._pipeline import Pipeline

Where: TypeAlias = str | Column | Ref
Params: TypeAlias = Mapping[str, Any]


def filter_json(where: Where | None, params: Params | None) -> dict[str, Any]:
    """It has only what was given."""
    document = {} if where is None else {"where": _expression("where", checked_condition(where))}
    if params is not None:
        document["params"] = {}
        for name, given in _by_name("params", params).items():
            with about(f"the parameter {label(name)}"):
                document["params"][name] = _constant(given)
    return document


def values_json(values: Mapping[str, Any]) -> dict[str, Any]:
    document = {}
    for name, given in _by_name("values", values).items():
        with about(f"column {label(name)}"):
            document[name] = _value(given)
    return document


def _by_name(subject: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise invalid_input(f"{subject} is a dict by name, not {shown(given)}")
    return given


def _expression(subject: str, given: object) -> Any:
    if isinstance(given, str):
        return given
    if not isinstance(given, Column | Ref) or isinstance(given, Param):
        raise invalid_input(
            f"{subject} is {shown(given)}, but must be an expression on the table's columns, such "
            'as column("items", "price") > 3, or its text, "price > 3". A mask or positions may '
            "be those of another version, so choose such rows by their keys"
        )
    plan = Pipeline()
    with about(subject):
        plan.output(out=given)
    return plan._document()


def _constant(given: Any) -> Any:
    """As JSON, in which times are an object that has their dtype."""
    if is_null(given):
        return None
    if isinstance(given, Decimal):
        return plain(as_value([given]))[0]
    if isinstance(given, set | frozenset | range):
        given = list(given)
    if isinstance(given, list | tuple) and not any(map(is_time, given)):
        return [_constant(each) for each in given]
    if not is_array(given) or is_time(given):
        return plain(given)
    array = np.asanyarray(given)
    # NumPy makes floats of integers that have a null among them, and so rounds the large ones.
    if array.dtype.kind == "f" and (rows := rows_of(as_value(given))).nulls is not None:
        array = np.ma.array(rows.values, mask=rows.nulls)
    return plain(array)


def _value(given: Any) -> Any:
    if isinstance(given, Mapping):  # The server refuses any member but expr.
        return {str(k): _expression(k, v) if k == "expr" else None for k, v in given.items()}
    if isinstance(given, Lazy):
        return _value({"expr": given})
    constant = _constant(given)
    return _value(at_least(given, 0)) if isinstance(constant, dict) else constant
