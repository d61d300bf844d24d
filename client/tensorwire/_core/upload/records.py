"""Records and dicts as columns, and a column of Python's objects as rows. JSON shares this."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from ..dtypes import BOOL, DTYPES, FLOAT64, MAX_RANK, Tensor
from ..errors import invalid_input, shown
from ..intake import holds_arrays
from ..lists import LISTS, TIMES, first_present, flat_rows, is_null, is_null_or_nan
from ..numbers import mixed_booleans
from ..rows import NULL_TYPE, Rows
from ..values import as_value, rows_of

MAX_FIELDS = 4096
REPEATED_NAME = "two columns have this name; rename one"
REPEATED_FIELD = f"{REPEATED_NAME}, as the field b of a struct a is the column a.b"
_SCALARS = (str, int, float, np.generic, Decimal, UUID, *TIMES)
_NO_FIELDS: Mapping[str, Any] = {}


class Field(NamedTuple):
    """A column, as the caller holds it."""

    name: str
    given: Any
    # This is true for each record that lacks the field.
    absent: Tensor | None = None
    problem: str | None = None


def repeated(name: str) -> str:
    return REPEATED_FIELD if "." in name else REPEATED_NAME


def field_names(records: Sequence[Any], first: int = 0) -> list[str]:
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        at = next(at for at, each in enumerate(records) if not isinstance(each, Mapping))
        raise invalid_input(f"record {first + at} is {shown(records[at])}, which has no fields")
    names = list(dict.fromkeys(chain.from_iterable(records)))
    if problem := _problem(names):
        raise invalid_input(f"the records make no table, since {problem}")
    return names


def _problem(names: Sequence[Any]) -> str | None:
    if len(names) > MAX_FIELDS:
        return f"they have over {MAX_FIELDS:,} different keys"
    odd = [name for name in names if not isinstance(name, str)]
    return f"the key {shown(odd[0])} is not a string" if odd else None


def record_field(records: Sequence[Mapping[str, Any]], name: str) -> Field:
    absent = np.array([name not in each for each in records], BOOL)
    return Field(name, [each.get(name) for each in records], absent)


def flattened(field: Field, depth: int = 0) -> Iterator[Field]:
    """Give the field or, for a column of dicts `a`, the columns `a.b`.

    Where records have a null for the dict, `a` comes too: all null, and absent from the others.
    """
    name, items, absent, _ = field
    if members := _struct_fields(items):
        for key, values in members:
            yield from flattened(Field(f"{name}.{key}", values), depth + 1)
        return
    if not (is_objects(items) and isinstance(first_present(items), Mapping)):
        yield field
        return
    dicts = [_NO_FIELDS if is_null_or_nan(each) else each for each in items]
    if odd := [each for each in dicts if not isinstance(each, Mapping)]:
        yield field._replace(problem=f"it has dicts, but also {shown(odd[0])}")
        return
    keys = list(dict.fromkeys(chain.from_iterable(dicts)))
    if problem := ("they nest too deeply" if depth > MAX_RANK else _problem(keys)):
        advice = "make two columns of lists of their keys and their values"
        yield field._replace(problem=f"its dicts make no columns, since {problem}; {advice}")
        return
    nulls = np.array([each is _NO_FIELDS for each in dicts])
    nulls = nulls if absent is None else nulls & ~absent
    if not keys or (absent is not None and nulls.any()):
        yield Field(name, [None] * len(dicts), None if absent is None else ~nulls)
    for key in keys:
        _, values, lacks, _ = record_field(dicts, key)
        inner = Field(f"{name}.{key}", values, None if absent is None else lacks & ~nulls)
        yield from flattened(inner, depth + 1)


def _struct_fields(given: Any) -> list[tuple[str, Any]]:
    """Give the fields of a column of NumPy's, pandas', polars' or pyarrow's structs."""
    kind = given.dtype if hasattr(given, "dtype") else getattr(given, "type", "")
    if isinstance(kind, np.dtype):
        return [(name, given[name]) for name in kind.names or ()]
    if not str(kind).lower().startswith("struct"):
        return []
    import pyarrow as pa

    from ..arrow_types import is_struct

    column = pa.chunked_array(given) if hasattr(given, "__arrow_c_stream__") else pa.array(given)
    if not is_struct(column.type):
        return []
    return list(zip(column.type.names, column.flatten(), strict=True))


def is_scalar(given: object) -> bool:
    return isinstance(given, _SCALARS)


def is_objects(given: Any) -> bool:
    """Whether it is a column of Python's objects, which has no dtype of its own."""
    dtype = getattr(given, "dtype", None)
    is_array = isinstance(dtype, np.dtype) and dtype.kind == "O" and given.ndim == 1
    return is_array or isinstance(given, list | tuple)


def column_rows(given: Any) -> Rows:
    """Read a table's column."""
    if is_scalar(given) or is_null(given):
        return column_rows([given]).reshaped(())
    kinds = set(map(type, given)) - {type(None)} if type(given) in LISTS else set()
    # Hashed ids often exceed int64, and a list has no dtype to say that they are unsigned.
    if kinds == {int} and max(filter(None, given), default=0) >= 2**63:
        return flat_rows(given, DTYPES["uint64"])
    rows = rows_of(as_value(given))
    if rows.values.dtype != BOOL and not kinds.isdisjoint((bool, np.bool_)):
        raise mixed_booleans()
    # np.array([]) is float64 only by default.
    if not rows.values.size and is_objects(given):
        is_typed = holds_arrays(given) and rows.values.dtype != FLOAT64
        return rows if is_typed else without_type(rows)
    return rows


def without_type(rows: Rows) -> Rows:
    """Mark rows that have no entries as having no dtype."""
    return rows._replace(values=np.empty(rows.values.shape, NULL_TYPE))
