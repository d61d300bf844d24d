"""Checks indices, and gives them as the int64 that kernels trust."""

from typing import Any, Literal, TypeAlias

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, Tensor, is_float
from tensorwire._core.errors import error, invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.drivers import (
    checked_on_device,
    contiguous,
    extent,
    is_on_device,
    is_within,
    on_host,
)
from ...kernels.layout import numbers_in, repeated, tabulated
from ...resources.context import ExecContext
from .operands import entries
from .stretches import first_where

Mode: TypeAlias = Literal["raise", "clip", "wrap"]

# This is beyond any axis, but adding a size to it cannot overflow int64.
_FAR = 2**62


def locate(x: Value, flat: int) -> str:
    """Say where entry number `flat` is, for a message."""
    place = [int(i) for i in np.unravel_index(flat, entries(x).shape)]
    if isinstance(x, Ragged):
        row = int(x.offsets.searchsorted(place[0], "right")) - 1
        place[:1] = row, place[0] - int(x.offsets[row])
    if len(place) < 2:
        return f"at entry {place[0]} of" if place else "in"
    return f"at row {place[0]}, entry {', '.join(map(str, place[1:]))} of"


def whole_numbers(ctx: ExecContext, x: Value, name: str, piece: slice | None = None) -> Tensor:
    """Give x's entries, or a piece of a rank-1 x. Floats must be whole, and become float64."""
    numbers = entries(x) if piece is None else entries(x)[piece]
    if not is_float(numbers.dtype):
        return numbers
    numbers = contiguous(ctx, numbers, FLOAT64)
    flat = numbers.ravel()
    with np.errstate(invalid="ignore"):  # The fraction of an infinity or a NaN is NaN.
        at = first_where(ctx, len(flat), lambda part: flat[part] - np.trunc(flat[part]) != 0)
    if at is not None:
        place = locate(x, at if piece is None else piece.start + at)
        raise invalid_input(f"{numbers.flat[at]} {place} <{name}> is not a whole number")
    return numbers


def positions(
    ctx: ExecContext,
    indices: Value,
    size: int | Tensor,
    where: str,
    mode: Mode = "raise",
    name: str = "indices",
) -> Tensor:
    """The entries of `indices`, brought into [0, size). An array has a size for each row.

    `where` names the axis for a message, as in "on axis 0 of <x>".
    """
    if is_on_device(indices):
        ones = (1,) * (entries(indices).ndim - 1)
        by_row = size if isinstance(size, int) else size.reshape(-1, *ones)
        if (checked := checked_on_device(ctx, entries(indices), by_row, mode)) is not None:
            return checked
        indices = on_host(indices)
    if isinstance(size, int) and is_within(ctx, entries(indices), size):
        return contiguous(ctx, entries(indices), INT64)
    numbers = whole_numbers(ctx, indices, name)
    if not numbers.size:
        return np.empty(numbers.shape, INT64)
    low, high = extent(ctx, numbers)
    if low >= 0 and high < (size if isinstance(size, int) else size.min()):
        return contiguous(ctx, numbers, INT64)
    flat = contiguous(ctx, numbers).ravel()

    def sizes_at(part: slice) -> Any:
        return size if isinstance(size, int) else size[numbers_in(part) // (len(flat) // len(size))]

    def is_outside(part: slice) -> Tensor:
        signed, sizes = saturated(flat[part]), sizes_at(part)
        if mode == "raise":
            return np.asarray((signed < -sizes) | (signed >= sizes))
        return np.broadcast_to(sizes == 0, signed.shape)

    def moved(part: slice) -> Tensor:
        signed, sizes = saturated(flat[part]), sizes_at(part)
        if mode == "clip":
            found = np.clip(signed, 0, sizes - 1)
        elif mode == "raise":
            found = signed + (signed < 0) * sizes
        elif low > -_FAR and high < _FAR:
            found = signed % sizes
        else:  # The remainder is exact only in the indices' own dtype.
            found = flat[part] % np.asarray(sizes).astype(flat.dtype)
        return np.asarray(found, INT64)

    if (at := first_where(ctx, len(flat), is_outside)) is not None:
        raise error(
            "index_out_of_range",
            f"index {int(flat[at])} {locate(indices, at)} <{name}> is out of range "
            f"for the {np.ravel(sizes_at(slice(at, at + 1)))[0]} entries {where}",
        )
    return tabulated(ctx, len(flat), moved).reshape(numbers.shape)


def saturated(numbers: Tensor) -> Tensor:
    """Convert to int64. A number that does not fit stays far outside any axis."""
    if numbers.dtype.kind != "i" and numbers.itemsize == 8:
        numbers = np.clip(numbers, -_FAR if is_float(numbers.dtype) else 0, _FAR)
    return np.asarray(numbers, INT64)


def row_positions(
    ctx: ExecContext,
    indices: Value,
    lengths: int | Tensor,
    mode: Mode = "raise",
    name: str = "indices",
) -> Tensor:
    """Do as `positions` does, where row i of `indices` points into a row of lengths[i] entries."""
    if isinstance(lengths, int):
        return positions(ctx, indices, lengths, "on axis 1 of <x>", mode, name)
    if isinstance(indices, Ragged):
        lengths = repeated(ctx, lengths, indices.offsets)
    return positions(ctx, indices, lengths, "in that row of <x>", mode, name)
