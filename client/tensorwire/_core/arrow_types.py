"""Which of Arrow's types a value can hold, and what to do about the others."""

from typing import Any

import pyarrow as pa

from .arrow_text import TEXT_TYPES
from .dtypes import MAX_RANK, DType
from .errors import shown
from .times import ZONE, time_dtype

LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
VARIABLE_LISTS = (pa.ListType, pa.LargeListType, *LIST_VIEWS)
_LISTS = (pa.FixedSizeListType, *VARIABLE_LISTS)
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
# decimal256 has this many digits. A declared scale of billions would build a huge number.
_MAX_DECIMAL_DIGITS = 76
PERIODS = "it holds pandas' periods; convert them with to_timestamp()"
# Each key begins the name of a type.
_WAYS_OUT = {
    ("time32", "time64"): "join it to its date, or cast it to text or to a duration",
    ("binary", "large_binary", "fixed_size_binary"): "decode it to text, or encode it as hex",
    ("map",): "make a struct of it, or two columns of lists: its keys and its values",
    ("struct",): "make a column of lists of each of its fields",
}


def storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType)


def is_spark_vector(kind: Any) -> bool:
    fields = ["type", "size", "indices", "values"]
    return isinstance(kind, pa.StructType) and list(kind.names) == fields


def is_struct(kind: Any) -> bool:
    """Whether a table has a column for each of its fields."""
    kind = storage_type(kind)
    return isinstance(kind, pa.StructType) and kind.num_fields > 0 and not is_spark_vector(kind)


def leaf_type(kind: Any) -> tuple[Any, int]:
    """Give the type inside all of a column's lists, and the depth of those lists."""
    depth = 0
    if is_spark_vector(storage_type(kind)):
        values = storage_type(kind).field("values").type
        kind = values if is_list(values) else kind
    while is_list(storage_type(kind)):
        kind, depth = storage_type(kind).value_type, depth + 1
    leaf = kind if isinstance(kind, pa.UuidType) else storage_type(kind)
    return leaf.value_type if pa.types.is_dictionary(leaf) else leaf, depth


def has_no_type(kind: Any) -> bool:
    """Whether a column has only nulls, or lists of them."""
    return bool(pa.types.is_null(leaf_type(kind)[0]))


def is_text_type(kind: Any) -> bool:
    return leaf_type(kind)[0] in TEXT_TYPES


def is_uuid_type(kind: Any) -> bool:
    return isinstance(leaf_type(kind)[0], pa.UuidType)


def time_dtype_of(kind: Any) -> DType | None:
    if pa.types.is_timestamp(kind):
        return time_dtype("M", kind.unit, kind.tz)
    if pa.types.is_date(kind):
        return time_dtype("M", "D")
    if pa.types.is_duration(kind):
        return time_dtype("m", kind.unit)
    # DuckDB has no other durations, and they count microseconds.
    return time_dtype("m", "us") if kind == pa.month_day_nano_interval() else None


def type_problem(kind: Any) -> str | None:
    """Say why a column of this type cannot be a value, if it cannot."""
    leaf, depth = leaf_type(kind)
    if depth >= MAX_RANK:
        return f"its lists nest deeper than the highest rank, {MAX_RANK}"
    if pa.types.is_decimal(leaf) and abs(leaf.scale) > _MAX_DECIMAL_DIGITS:
        return f"its type, {leaf}, has a scale beyond {_MAX_DECIMAL_DIGITS} digits"
    if getattr(leaf, "tz", None) and not ZONE.fullmatch(leaf.tz):
        return f"{shown(leaf.tz)} is not the name of a time zone; convert it to UTC"
    if getattr(kind, "extension_name", "") == "pandas.period":
        return PERIODS
    is_known = leaf in TEXT_TYPES or any(test(leaf) for test in _NUMERIC) or time_dtype_of(leaf)
    if is_known or pa.types.is_null(leaf) or isinstance(leaf, pa.UuidType):
        return None
    ways = (way for names, way in _WAYS_OUT.items() if str(leaf).startswith(names))
    advice = next(ways, "cast it to one of those")
    if is_struct(kind):
        advice = "pass one of its fields, or store it in a table"
    return f"its type is {shown(str(kind))}, not numbers, text, times or lists of them; {advice}"
