"""The columns of a dict, records, a structured array or a pandas frame, as values to send."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import MAX_RANK, Tensor, is_float
from ..errors import InvalidRequestError, invalid_input, shown
from ..nulls import Datum
from ..rows import Rows, is_null_type
from ..values import datum_of
from .choosing import UNNAMED_INDEX, Choices
from .records import (
    Field,
    column_rows,
    field_names,
    flattened,
    is_objects,
    is_scalar,
    record_field,
    repeated,
)


class Columns(NamedTuple):
    values: dict[str, Datum]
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
        elif name not in frame.columns or level.tolist() != list(frame[name]):
            levels.append((str(name), level))
    return levels


def _counts_rows(level: Any) -> bool:
    return np.array_equal(level, np.arange(len(level)))


def from_records(records: Sequence[Any], choices: Choices) -> Any:
    fields = (record_field(records, name) for name in field_names(records))
    # In a put, a missing field is null.
    return _converted((f._replace(absent=None) if choices.is_put else f for f in fields), choices)


def from_columns(named: Iterable[tuple[Any, Any]], choices: Choices) -> Any:
    """The columns may also be the members of one record. Only the table's key can tell."""
    named = list(named)
    if may_be_a_record := any(is_scalar(given) for _, given in named):
        named = list(_members(named))
    for name, given in named:
        if not isinstance(name, str):
            raise invalid_input(
                f"the column name {shown(name)} is not a string; rename the columns, "
                "or pass one array to store them as a matrix"
            )
        if given is None and not may_be_a_record and not choices.why_not_sent(name):
            raise choices.refusal(name, invalid_input("it is None, not an array or a list"))
    return _converted((Field(*each) for each in named), choices, may_be_a_record)


def _members(named: Iterable[tuple[Any, Any]], depth: int = 0) -> Iterator[tuple[Any, Any]]:
    for name, given in named:
        if isinstance(given, Mapping) and depth <= MAX_RANK and set(map(type, given)) <= {str}:
            yield from _members(((f"{name}.{key}", x) for key, x in given.items()), depth + 1)
        else:
            yield name, given


def _converted(fields: Iterable[Field], choices: Choices, may_be_a_record: bool = False) -> Any:
    """Give `Columns`, or a pyarrow Table if the server must be told more than their values."""
    values, skipped = columns = Columns({}, {})
    absent: dict[str, Tensor] = {}
    from_lists = []
    for name, given, lacks, problem in _sent(fields, choices, skipped, may_be_a_record):
        try:
            if problem := (repeated(name) if name in values or name in skipped else problem):
                raise invalid_input(problem)
            rows = column_rows(given)
        except InvalidRequestError as failure:
            # Only the store knows what an unnamed index will be called.
            if choices.is_put and not name.startswith(UNNAMED_INDEX):
                raise choices.refusal(name, failure) from None
            values.pop(name, None)
            absent.pop(name, None)
            skipped[name] = failure.detail
            continue
        values[name] = datum_of(rows)
        if lacks is not None and lacks.any():
            absent[name] = lacks
        if is_objects(given) and _has_chance_shape(rows, may_be_a_record):
            from_lists.append(name)
    may_lack_type = any(is_null_type(x.dtype) or x.shape == (0,) for x in values.values())
    if not (absent or from_lists or may_lack_type):
        return columns
    from .arrow_tables import noted_table  # pyarrow is slow to load.

    return noted_table(values, skipped, absent, from_lists)


def _sent(
    fields: Iterable[Field], choices: Choices, skipped: dict[str, str], is_flat: bool
) -> Iterator[Field]:
    for whole in fields:
        for field in [whole] if is_flat or choices.why_not_sent(whole.name) else flattened(whole):
            if reason := choices.why_not_sent(field.name):
                skipped[field.name] = reason
            else:
                yield field


def _has_chance_shape(rows: Rows, may_be_one_row: bool) -> bool:
    """Whether lists have a width or a dtype only because a tensor must have one."""
    if rows.offsets is not None:
        return not rows.values.size
    is_vector = is_float(rows.values.dtype) and rows.values.size
    return rows.values.ndim + may_be_one_row >= 2 and not is_vector
