"""Padded batches: their time axis, their lengths and where each sequence lies."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.errors import invalid_input

from ...kernels.drivers import contiguous, is_within, on_host
from ...kernels.layout import even_offsets
from ...resources.context import ExecContext
from .indices import whole_numbers
from .stretches import first_where
from .tensor_type import TensorType, check_integers


def batch_and_steps(x: TensorType, lengths: TensorType | None, axis: int) -> tuple[int, int]:
    """Check the types of a padded x, whose time axis is `axis`, and of its lengths."""
    if x.ndim < 2:
        raise invalid_input("<x> needs a batch axis and a time axis, so rank 2 or more")
    batch, steps = x.shape[1 - axis], x.shape[axis]
    if lengths is not None:
        if lengths.shape != (batch,):
            raise invalid_input(
                f"<lengths> must have shape ({batch},): one length for each sequence "
                f"on axis {1 - axis} of <x>"
            )
        check_integers(lengths, "lengths")
    return batch, steps


def checked_lengths(ctx: ExecContext, x: Tensor, lengths: Tensor | None, axis: int) -> Tensor:
    """One length in [0, T] for each sequence of x. None means T."""
    batch, steps = x.shape[1 - axis], x.shape[axis]
    if lengths is None:
        ctx.budget.reserve(INT64.itemsize * batch, "an index of the rows")
        return np.full(batch, steps, INT64)
    numbers = whole_numbers(ctx, on_host(lengths), "lengths")
    if is_within(ctx, numbers, steps + 1):
        return contiguous(ctx, numbers, INT64)
    row = first_where(ctx, batch, lambda part: (numbers[part] < 0) | (numbers[part] > steps))
    if row is not None:
        raise invalid_input(
            f"length {int(numbers[row])} in row {row} of <lengths> is outside 0 to {steps}, "
            f"the steps on axis {axis} of <x>"
        )
    return contiguous(ctx, numbers, INT64)


def first_steps(ctx: ExecContext, x: Tensor, axis: int) -> tuple[Tensor, int]:
    """Give each sequence's first row and a step's stride, once x's first two axes are merged."""
    batch, steps = x.shape[1 - axis], x.shape[axis]
    if axis == 0:
        return even_offsets(ctx, batch, 1)[:-1], batch
    return even_offsets(ctx, batch, steps)[:-1], 1
