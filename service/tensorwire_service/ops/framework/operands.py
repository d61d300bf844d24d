"""Sees a value as the kind that an op needs, and a scalar attribute in a tensor's dtype."""

import numpy as np

from tensorwire._core.dtypes import DType, Tensor, is_float
from tensorwire._core.errors import TensorwireError, invalid_attribute, shown
from tensorwire._core.nulls import Datum, Nullable
from tensorwire._core.numbers import Scalar, flat_tensor
from tensorwire._core.ragged import Ragged, merge_batch
from tensorwire._core.values import Value
from tensorwire._core.values import entries as entries
from tensorwire._core.values import map_entries as map_entries

from ...kernels.drivers import contiguous
from ...kernels.layout import even_offsets, lengths_of
from ...resources.context import ExecContext


def as_tensor(x: Value) -> Tensor:
    """The value must have passed `TensorType.as_tensor`."""
    if not isinstance(x, Ragged):
        return x
    return x.values.reshape(len(x), len(x.values) // (len(x) or 1), *x.values.shape[1:])


def as_ragged(ctx: ExecContext, x: Value) -> Ragged:
    """The value must have passed `TensorType.as_ragged`."""
    if isinstance(x, Ragged):
        return x
    offsets = even_offsets(ctx, len(x), x.shape[1])
    return Ragged._trusted(merge_batch(contiguous(ctx, x)), offsets)


def with_ones_at_nulls(x: Datum) -> Value:
    """For finding the entry that an op has refused, which is never a null."""
    if not isinstance(x, Nullable):
        return x
    return map_entries(x.value, lambda values: np.where(np.asarray(x.nulls), 1, values))


def scalar_as(dtype: DType, number: Scalar | str, name: str) -> Tensor:
    try:
        if type(number) is int and not number:  # Every dtype holds the usual fill, 0.
            return np.zeros((), dtype)
        if number != number and is_float(dtype):  # NumPy's mean has this fill.
            return np.array(number, dtype)
        return flat_tensor([number], dtype).reshape(())
    except TensorwireError:
        raise invalid_attribute(f"{dtype} cannot hold {name}={shown(number)}") from None


def row_lengths(ctx: ExecContext, x: Value) -> int | Tensor:
    return lengths_of(ctx, x.offsets) if isinstance(x, Ragged) else x.shape[1]
