"""What an op takes and gives: tensors, ragged values and references to a table's column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from .array_protocols import SupportsArray, SupportsArrow, SupportsDLPack
from .dtypes import FLOAT64, MAX_RANK, NAMES, UNTYPED_FLOAT, DType, Tensor, is_text
from .errors import shown
from .intake import dense_rows, read_rows
from .lists import nested_rows
from .nulls import Datum, Nullable, with_nulls
from .numbers import Scalar
from .ragged import Ragged, value_of
from .rows import Rows, is_null_type
from .text import Text
from .times import dtype_name

Value: TypeAlias = Tensor | Ragged
AnyDatum = TypeVar("AnyDatum", Value, Datum)


@dataclass(frozen=True)
class ColumnName:
    """Names a table's column. Unlike the SDK's `Column`, it has no operators, so it is hashable."""

    table: str
    name: str | None = None

    def __str__(self) -> str:
        return f"@{self.table}" if self.name is None else f"@{self.table}.{self.name}"


class Several(list[Any]):
    """The values of an input that takes any number."""


DenseLike: TypeAlias = Tensor | np.generic | Scalar | Sequence[Scalar] | Sequence[str]
ValueLike: TypeAlias = (
    DenseLike | Ragged | Sequence[Any] | SupportsDLPack | SupportsArray | SupportsArrow
)


def is_weak(source: object) -> bool:
    """A Python number takes the dtype of the tensor that it meets, as in NumPy 2."""
    return isinstance(source, int | float) and not isinstance(source, np.generic)


def rows_of(datum: Datum) -> Rows:
    if isinstance(datum, Nullable):
        return rows_of(datum.value)._replace(nulls=datum.nulls, null_rows=datum.null_rows)
    return Rows(datum.values, datum.offsets) if isinstance(datum, Ragged) else Rows(datum)


def datum_of(rows: Rows) -> Datum:
    value = value_of(rows.values, rows.offsets)
    if rows.nulls is None and rows.null_rows is None:
        return value
    return with_nulls(value, rows.nulls, rows.null_rows)


def _is_plain(source: object) -> bool:
    return type(source) is np.ndarray and source.dtype in NAMES and source.ndim <= MAX_RANK


def as_value(source: Any) -> Datum:
    """Its text may be `Text`, which is ready to send."""
    if isinstance(source, Nullable):
        return source
    if _is_plain(source):
        return cast(Tensor, source)
    if isinstance(source, Ragged):
        if isinstance(source.values, Text) or _is_plain(source.values):
            return source
        steps = dense_rows(source.values)
        return datum_of(Rows(steps.values, source.offsets, steps.nulls))
    if isinstance(source, Text):
        return source.tensor
    if isinstance(source, str):
        text = Text.scalar(source)
        return (text if isinstance(source, np.str_) else text.untyped()).tensor
    return datum_of(read_rows(source))


def from_nested(data: Any, dtype: DType | None = None) -> Value:
    """Read numbers or strings, with no null."""
    return value_of(*nested_rows(data, dtype)[:2])


def as_uniform(x: Ragged) -> Tensor | None:
    """A view of x as a tensor, if its sequences all have one length."""
    length, spare = divmod(len(x.values), len(x) or 1)
    if spare or (x.lengths != length).any():
        return None
    return x.values.reshape(len(x), length, *x.values.shape[1:])


def dense_if_uniform(value: Value) -> Value:
    tensor = as_uniform(value) if isinstance(value, Ragged) else None
    return value if tensor is None else tensor


def entries(x: Datum) -> Tensor:
    if isinstance(x, Nullable):
        x = x.value
    return x.values if isinstance(x, Ragged) else x


def map_entries(x: AnyDatum, function: Callable[[Tensor], Tensor]) -> AnyDatum:
    """Apply a function that keeps the first axis of a ragged value's values, and any nulls."""
    if isinstance(x, Nullable):
        return cast(AnyDatum, Nullable(map_entries(x.value, function), x.nulls, x.null_rows))
    return Ragged._trusted(function(x.values), x.offsets) if isinstance(x, Ragged) else function(x)


def as_text(value: Value) -> Value | None:
    """The value with `Text` for entries, if it is text or empty."""
    given = entries(value)
    if given.size and not is_text(given.dtype):
        return None
    return map_entries(value, lambda _: Text.of(given).tensor)


def is_untyped(given: object) -> bool:
    """Whether it is strings or floats that came with no dtype."""
    tensor = entries(given) if isinstance(given, Ragged | Nullable) else given
    return tensor.is_untyped if isinstance(tensor, Text) else is_untyped_floats(tensor)


def is_untyped_floats(given: object) -> bool:
    tensor = entries(given) if isinstance(given, Ragged | Nullable) else given
    return isinstance(tensor, np.ndarray) and tensor.dtype.metadata == UNTYPED_FLOAT.metadata


def untyped(value: Datum) -> Datum | Scalar:
    """An operand, for a value that came with no dtype. One number is weakly typed."""
    if isinstance(value, np.ndarray) and not value.ndim:
        number: Scalar = value.item()
        return number
    return with_untyped_floats(value)


def with_untyped_floats(value: AnyDatum) -> AnyDatum:
    if value.dtype != FLOAT64 or is_null_type(value.dtype):
        return value
    return map_entries(value, lambda x: x.view(UNTYPED_FLOAT))


def typed(value: AnyDatum) -> AnyDatum:
    """Untyped strings as text, and untyped floats and nulls as float64."""
    given: Any = entries(value)
    if isinstance(given, Text) and given.is_untyped:
        return map_entries(value, lambda _: Text(given.codes, given.dictionary).tensor)
    if given.dtype.metadata and given.dtype == FLOAT64:
        return map_entries(value, lambda floats: floats.view(np.float64))
    return value


def with_decoded_text(value: Datum) -> Value:
    """As a user is given it: with NumPy's strings for `Text`, and masks or None for nulls."""
    if isinstance(value, Nullable):
        rows = rows_of(typed(value))
        return value_of(rows.masked(), rows.offsets)
    return map_entries(value, np.asarray) if is_text(value.dtype) else value


def describe(value: Datum | Scalar) -> str:
    """For example `float32 (4, ragged, 10)`."""
    if isinstance(value, int | float):
        return f"the number {shown(value)}"
    return f"{dtype_name(value.dtype)} {value.shape}".replace("None", "ragged")
