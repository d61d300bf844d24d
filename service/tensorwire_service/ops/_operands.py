"""Sees a value as the kind that an op needs, and a scalar attribute in a tensor's dtype."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import DType, Tensor
from tensorwire._core.errors import TensorwireError, invalid_attribute, invalid_input, shown
from tensorwire._core.numbers import Scalar, flat_tensor
from tensorwire._core.ragged import Ragged, merge_batch
from tensorwire._core.values import Value, as_uniform

from ..kernels.drivers import contiguous
from ..kernels.layout import even_offsets
from ..resources.work import Work


def as_tensor(x: Value, name: str, purpose: str = "") -> Tensor:
    if not isinstance(x, Ragged):
        return x
    tensor = as_uniform(x)
    if tensor is None:
        lengths = x.lengths
        row = int(np.argmax(lengths != lengths[0]))
        raise invalid_input(
            f"<{name}> must be a tensor{purpose and ' '}{purpose}, but row 0 has length "
            f"{lengths[0]} and row {row} has {lengths[row]}; pad it with unpack"
        )
    return tensor


def as_ragged(work: Work, x: Value, name: str) -> Ragged:
    if isinstance(x, Ragged):
        return x
    if x.ndim < 2:
        raise invalid_input(f"<{name}> must be a batch of sequences: ragged, or of rank 2 or more")
    offsets = even_offsets(work, len(x), x.shape[1])
    return Ragged._trusted(merge_batch(contiguous(work, x)), offsets)


def entries(x: Value) -> Tensor:
    return x.values if isinstance(x, Ragged) else x


def map_entries(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    """Apply a function that keeps the first axis of a ragged value's values."""
    return Ragged._trusted(function(x.values), x.offsets) if isinstance(x, Ragged) else function(x)


def scalar_as(dtype: DType, number: Scalar, name: str) -> Tensor:
    try:
        return flat_tensor([number], dtype).reshape(())
    except TensorwireError:
        raise invalid_attribute(f"{dtype} cannot hold {name}={shown(number)}") from None


def check_same_batch(x: Value, other: Value, name: str) -> None:
    if other.ndim == 0 or len(other) != len(x):
        raise invalid_input(f"<{name}> needs a row for each of the {len(x)} of <x>")


def row_lengths(x: Value) -> int | Tensor:
    return x.lengths if isinstance(x, Ragged) else x.shape[1]
