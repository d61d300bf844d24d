"""Padded batches: their time axis, their lengths and where each sequence lies."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_input

from ..kernels.drivers import contiguous, on_host
from ..kernels.layout import even_offsets
from ..resources.work import Work
from ._indices import saturated, whole_numbers


def batch_and_steps(x: Tensor, axis: int) -> tuple[int, int]:
    if x.ndim < 2:
        raise invalid_input("<x> needs a batch axis and a time axis, so rank 2 or more")
    return x.shape[1 - axis], x.shape[axis]


def checked_lengths(work: Work, x: Tensor, lengths: Tensor | None, axis: int) -> Tensor:
    """One length in [0, T] for each sequence of x, whose time axis is `axis`. None means T."""
    batch, steps = batch_and_steps(x, axis)
    if lengths is None:
        work.budget.reserve(8 * batch, "an index of the rows")
        return np.full(batch, steps, INT64)
    if lengths.shape != (batch,):
        raise invalid_input(
            f"<lengths> must have shape ({batch},): one length for each sequence "
            f"on axis {1 - axis} of <x>"
        )
    numbers = whole_numbers(work, on_host(lengths), "lengths")
    work.budget.reserve(11 * batch)
    counts = saturated(numbers)
    is_bad = (counts < 0) | (counts > steps)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise invalid_input(
            f"length {int(numbers[row])} in row {row} of <lengths> is outside 0 to {steps}, "
            f"the steps on axis {axis} of <x>"
        )
    return contiguous(work, counts)


def first_steps(work: Work, x: Tensor, axis: int) -> tuple[Tensor, int]:
    """With its first two axes merged: the row where each sequence starts, and a step's stride."""
    batch, steps = batch_and_steps(x, axis)
    if axis == 0:
        return even_offsets(work, batch, 1)[:-1], batch
    return even_offsets(work, batch, steps)[:-1], 1
