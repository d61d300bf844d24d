"""Checks indices, and gives them as the int64 that kernels trust."""

from typing import Literal, TypeAlias

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, Tensor, is_float
from tensorwire._core.errors import error, invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import checked_on_device, contiguous, extent, is_on_device, on_host
from ..kernels.layout import repeated
from ..resources.work import Work
from ._operands import entries

Mode: TypeAlias = Literal["raise", "clip", "wrap"]

# A truncated float64 copy, and three masks.
_BYTES_TO_CHECK_A_FLOAT = 8 + 3
# Three int64 arrays: the indices, a step on the way, and the positions.
_BYTES_TO_MOVE_AN_INDEX = 3 * 8
# Beyond any axis, yet safe to add to a size in int64.
_FAR = 2**62


def locate(x: Value, flat: int) -> str:
    """Where entry number `flat` stands, for a message."""
    place = [int(i) for i in np.unravel_index(flat, entries(x).shape)]
    if isinstance(x, Ragged):
        row = int(x.offsets.searchsorted(place[0], "right")) - 1
        place[:1] = row, place[0] - int(x.offsets[row])
    if len(place) < 2:
        return f"at entry {place[0]} of" if place else "in"
    return f"at row {place[0]}, entry {', '.join(map(str, place[1:]))} of"


def whole_numbers(work: Work, x: Value, name: str, piece: slice | None = None) -> Tensor:
    """The entries of x, or a piece of a rank-1 x: integers as they are, whole floats as float64."""
    numbers = entries(x) if piece is None else entries(x)[piece]
    if not is_float(numbers.dtype):
        return numbers
    numbers = contiguous(work, numbers, FLOAT64)
    work.budget.reserve(_BYTES_TO_CHECK_A_FLOAT * numbers.size)
    with np.errstate(invalid="ignore"):
        is_whole = np.isfinite(numbers) & (np.trunc(numbers) == numbers)
    if not is_whole.all():
        at = int(is_whole.argmin())
        place = locate(x, at if piece is None else piece.start + at)
        raise invalid_input(f"{numbers.flat[at]} {place} <{name}> is not a whole number")
    return numbers


def positions(
    work: Work,
    indices: Value,
    size: int | Tensor,
    where: str,
    mode: Mode = "raise",
    name: str = "indices",
) -> Tensor:
    """The entries of `indices`, brought into [0, size). An array of sizes broadcasts to them.

    `where` names the axis for a message, as in "on axis 0 of <x>".
    """
    if is_on_device(indices):
        if (checked := checked_on_device(work, entries(indices), size, mode)) is not None:
            return checked
        indices = on_host(indices)
    numbers = whole_numbers(work, indices, name)
    if not numbers.size:
        return np.empty(numbers.shape, INT64)
    low, high = extent(work, numbers)
    if low >= 0 and high < (size if isinstance(size, int) else size.min()):
        return contiguous(work, numbers, INT64)
    work.budget.reserve(_BYTES_TO_MOVE_AN_INDEX * numbers.size)
    sizes = np.broadcast_to(size, numbers.shape)
    signed = saturated(numbers)
    is_bad = (signed < -sizes) | (signed >= sizes) if mode == "raise" else sizes == 0
    if is_bad.any():
        at = int(is_bad.argmax())
        raise error(
            "index_out_of_range",
            f"index {int(numbers.flat[at])} {locate(indices, at)} <{name}> is out of range "
            f"for the {sizes.flat[at]} entries {where}",
        )
    if mode == "clip":
        found = np.clip(signed, 0, size - 1)
    elif mode == "raise":
        found = signed + (signed < 0) * size
    elif low > -_FAR and high < _FAR:
        found = signed % size
    else:  # In the indices' own dtype, where the remainder is exact.
        found = numbers % sizes.astype(numbers.dtype)
    return np.asarray(found, INT64, order="C")


def saturated(numbers: Tensor) -> Tensor:
    """As int64, where what does not fit stays far out of any range."""
    if numbers.dtype.kind != "i" and numbers.itemsize == 8:
        numbers = np.clip(numbers, -_FAR if is_float(numbers.dtype) else 0, _FAR)
    return np.asarray(numbers, INT64)


def row_positions(
    work: Work, indices: Value, lengths: int | Tensor, mode: Mode = "raise", name: str = "indices"
) -> Tensor:
    """As `positions`, where row i of `indices` points into a row of x with lengths[i] entries."""
    if isinstance(lengths, int):
        return positions(work, indices, lengths, "on axis 1 of <x>", mode, name)
    if isinstance(indices, Ragged):
        lengths = repeated(work, lengths, indices.offsets)
    sizes = lengths.reshape(-1, *(1,) * (entries(indices).ndim - 1))
    return positions(work, indices, sizes, "in that row of <x>", mode, name)
