"""What an op takes and gives: tensors, ragged values and references to a table's column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .array_protocols import SupportsArray, SupportsArrow, SupportsDLPack
from .dtypes import FLOAT64, INT64, NAMES, UNTYPED_FLOAT, DType, Tensor, is_text
from .errors import shown
from .intake import ArrowColumn, accepted
from .numbers import Scalar, nested_tensor
from .ragged import Ragged, arrow_value, holds_arrays, offsets_of, value_of
from .text import Text

Value: TypeAlias = Tensor | Ragged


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


def as_value(source: Any) -> Value:
    """Its text may be `Text`, which is ready to send."""
    if isinstance(source, Ragged):
        return source
    if isinstance(source, Text):
        return source.tensor
    if isinstance(source, str):
        text = Text.scalar(source)
        return (text if isinstance(source, np.str_) else text.untyped()).tensor
    given = accepted(source)
    if isinstance(given, ArrowColumn):
        return arrow_value(given.array)
    return given if isinstance(given, np.ndarray) else _from_sequence(given)


def _from_sequence(items: Sequence[Any]) -> Value:
    if not holds_arrays(items):
        return from_nested(items)
    if not isinstance(items[0], list | tuple) and np.ndim(items[0]) == 0:
        return Ragged.from_rows([items]).values
    return dense_if_uniform(Ragged.from_rows(items))


def from_nested(data: Any, dtype: DType | None = None) -> Value:
    tensor, lengths = nested_tensor(data, dtype)
    return value_of(tensor, None if lengths is None else offsets_of(np.array(lengths, INT64)))


def as_uniform(x: Ragged) -> Tensor | None:
    """A view of x as a tensor, if its sequences all have one length."""
    length, spare = divmod(len(x.values), len(x) or 1)
    if spare or (x.lengths != length).any():
        return None
    return x.values.reshape(len(x), length, *x.values.shape[1:])


def dense_if_uniform(value: Value) -> Value:
    tensor = as_uniform(value) if isinstance(value, Ragged) else None
    return value if tensor is None else tensor


def entries(x: Value) -> Tensor:
    return x.values if isinstance(x, Ragged) else x


def map_entries(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    """Apply a function that keeps the first axis of a ragged value's values."""
    return Ragged._trusted(function(x.values), x.offsets) if isinstance(x, Ragged) else function(x)


def as_text(value: Value) -> Value | None:
    """The value with `Text` for entries, if it is text or empty."""
    given = entries(value)
    if given.size and not is_text(given.dtype):
        return None
    return map_entries(value, lambda _: Text.of(given).tensor)


def is_untyped(given: object) -> bool:
    """Whether it is strings or floats that came with no dtype."""
    tensor = given.values if isinstance(given, Ragged) else given
    return tensor.is_untyped if isinstance(tensor, Text) else is_untyped_floats(tensor)


def is_untyped_floats(given: object) -> bool:
    tensor = given.values if isinstance(given, Ragged) else given
    return isinstance(tensor, np.ndarray) and tensor.dtype.metadata == UNTYPED_FLOAT.metadata


def untyped(value: Value) -> Value | Scalar:
    """An operand, for a value that came with no dtype. One number is weakly typed."""
    if isinstance(value, np.ndarray) and not value.ndim:
        number: Scalar = value.item()
        return number
    return with_untyped_floats(value)


def with_untyped_floats(value: Value) -> Value:
    return map_entries(value, lambda x: x.view(UNTYPED_FLOAT)) if value.dtype == FLOAT64 else value


def typed(value: Value) -> Value:
    """Untyped strings as text, and untyped floats as float64."""
    if not is_untyped(value):
        return value
    if isinstance(text := entries(value), Text):
        return map_entries(value, lambda _: Text(text.codes, text.dictionary).tensor)
    return map_entries(value, lambda floats: floats.view(np.float64))


def with_decoded_text(value: Value) -> Value:
    """As a user is given it: with NumPy's strings for `Text`."""
    return map_entries(value, np.asarray) if is_text(value.dtype) else value


def describe(value: Value | Scalar) -> str:
    """For example `float32 (4, ragged, 10)`."""
    if isinstance(value, int | float):
        return f"the number {shown(value)}"
    return f"{NAMES[value.dtype]} {value.shape}".replace("None", "ragged")
