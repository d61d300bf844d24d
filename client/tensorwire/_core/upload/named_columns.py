"""The columns of a dict, a structured array or a pandas frame, as values that can be sent."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import BOOL, is_float
from ..errors import InvalidRequestError, invalid_input, shown
from ..numbers import flat_tensor, mixed_booleans
from ..ragged import Ragged
from ..values import Value, as_value, entries
from .choosing import UNNAMED_INDEX, Choices


class Columns(NamedTuple):
    values: dict[str, Value]
    # This maps each column that is not sent to the reason.
    skipped: dict[str, str]


def index_of(frame: Any, is_whole: bool) -> list[tuple[str, Any]]:
    """The levels of a pandas index, under the names that they have in a file."""
    index, levels = getattr(frame, "index", None), []
    for number, name in enumerate(getattr(index, "names", ())):
        level = frame.index.get_level_values(number)
        if name is None:
            if not (is_whole and level.dtype.kind == "i" and _counts_rows(level)):
                levels.append((f"{UNNAMED_INDEX}{number}__", level))
        elif name not in frame.columns or level.tolist() != frame[name].to_numpy().tolist():
            levels.append((str(name), level))
    return levels


def _counts_rows(level: Any) -> bool:
    return np.array_equal(level, np.arange(len(level)))


def converted(named: Iterable[tuple[Any, Any]], choices: Choices) -> Any:
    """Give `Columns`, or a pyarrow Table if there are nulls or lists to mark."""
    columns = Columns({}, {})
    with_nulls: dict[str, Any] = {}
    from_lists = []
    for name, given in named:
        if not isinstance(name, str):
            raise invalid_input(
                f"the column name {shown(name)} is not a string; rename the columns, "
                "or pass one array to store them as a matrix"
            )
        # Only the store knows what an unnamed index will be called.
        is_named = not name.startswith(UNNAMED_INDEX)
        if is_named and (reason := choices.why_left_out(name)):
            columns.skipped[name] = reason
            continue
        try:
            if name in columns.values or name in columns.skipped:
                raise invalid_input("two columns have this name; rename one")
            value, array = _column(given)
        except InvalidRequestError as failure:
            if is_named and choices.is_put:
                raise choices.refusal(name, failure) from None
            columns.values.pop(name, None)
            with_nulls.pop(name, None)
            columns.skipped[name] = failure.detail
            continue
        columns.values[name] = value
        if array is not None:
            with_nulls[name] = array
        elif choices.is_put and _came_as_lists(given, value):
            from_lists.append(name)
    if not (with_nulls or from_lists):
        return columns
    from .arrow_tables import noted_table  # pyarrow is slow to load.

    return noted_table(columns.values, columns.skipped, with_nulls, from_lists)


def _column(given: Any) -> tuple[Value, Any]:
    """Give the value and None; or for numbers with nulls, a stand-in and their Arrow array."""
    try:
        return _value(given), None
    except InvalidRequestError:
        from .arrow_tables import numbers_with_nulls

        # The column's dtype decides what a null means, and only the store knows that.
        if (array := numbers_with_nulls(given)) is None:
            raise
        return np.zeros(len(array), BOOL), array


def _value(given: Any) -> Value:
    kinds = set(map(type, given)) if type(given) in (list, tuple) else set()
    # Hashed ids often exceed int64, and a list has no dtype to say that they are unsigned.
    if kinds == {int} and max(given) >= 2**63:
        return flat_tensor(given, np.dtype(np.uint64))
    value = as_value(given)
    if value.dtype != BOOL and not kinds.isdisjoint((bool, np.bool_)):
        raise mixed_booleans()
    return value


def _came_as_lists(given: Any, value: Value) -> bool:
    """Whether `value` has a width or a dtype only because a tensor must have one."""
    is_objects = str(getattr(given, "dtype", "")) == "object" and given.ndim == 1
    if value.ndim < 2 or not (is_objects or isinstance(given, list | tuple)):
        return False
    return not entries(value).size or not (isinstance(value, Ragged) or is_float(value.dtype))
