"""Values that have nulls."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .dtypes import DType, Tensor, is_float, is_time
from .ragged import Ragged, value_of


@dataclass(frozen=True, eq=False, slots=True)
class Nullable:
    """A value with masks that are true at its nulls. A mask may have no true entry.

    At a null, `value` holds NaN among floats, NaT among times, False among booleans, and otherwise
    any entry that is valid. A null list is empty, and each entry of a null vector is null. So
    floats and times need no `nulls`, except to tell a null from a NaN that was given.
    """

    value: Tensor | Ragged
    # This has the shape of the entries, which for a ragged value is that of its `values`.
    nulls: Tensor | None = None
    # This has rank 1, and marks the null lists or vectors of a value of rank 2 or more.
    null_rows: Tensor | None = None

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def nbytes(self) -> int:
        masks = (each for each in (self.nulls, self.null_rows) if each is not None)
        return self.value.nbytes + sum(mask.nbytes for mask in masks)

    def __len__(self) -> int:
        return len(self.value)

    def null_entries(self) -> Tensor | Ragged | None:
        """Give `nulls` in the shape of the whole value, so ragged if that is."""
        offsets = self.value.offsets if isinstance(self.value, Ragged) else None
        return None if self.nulls is None else value_of(self.nulls, offsets)


# Bodies, replies, columns and steps hold these. An op sees only the plain value.
Datum: TypeAlias = Tensor | Ragged | Nullable


def has_own_null(dtype: DType) -> bool:
    """Whether one of the dtype's values, NaN or NaT, stands for a null."""
    return is_float(dtype) or is_time(dtype)


def null_filler(dtype: DType) -> Tensor:
    """Give the entry of rank 0 that stands at a null among numbers or times."""
    return np.array("NaT" if is_time(dtype) else np.nan if is_float(dtype) else 0, dtype)


def with_nulls(
    value: Tensor | Ragged, nulls: Tensor | None = None, null_rows: Tensor | None = None
) -> Datum:
    """Keep only the masks that mark something. This reads them."""
    nulls, null_rows = (m if m is not None and m.any() else None for m in (nulls, null_rows))
    return value if nulls is None and null_rows is None else Nullable(value, nulls, null_rows)


def as_nullable(datum: Datum) -> Nullable:
    return datum if isinstance(datum, Nullable) else Nullable(datum)


def plain_value(datum: Datum) -> Tensor | Ragged:
    """Give the value without its masks."""
    return datum.value if isinstance(datum, Nullable) else datum
