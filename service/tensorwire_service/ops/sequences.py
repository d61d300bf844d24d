"""sequence_last, sequence_mask and sequence_reverse, which take a padded batch and its lengths."""

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged, merge_batch
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, pad, reverse, take, time_major
from ..kernels.layout import lengths_of, running_offsets, stretches, tabulated
from ..resources.context import ExecContext
from .framework.attributes import Fill, TimeAxis
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.operands import as_ragged, as_tensor, scalar_as
from .framework.padding import batch_and_steps, checked_lengths, first_steps
from .framework.purposes import Purpose
from .framework.reductions import fill_empty_rows
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def sequence_last_rule(
    x: TensorType, lengths: TensorType | None, *, axis: int, fill: Scalar | None
) -> Inferred[Tensor | None]:
    if lengths is not None or axis == 0:
        x = x.as_tensor("x", "to take lengths or axis=0")
    batch, _ = batch_and_steps(x, lengths, axis)
    filler = None if fill is None else scalar_as(x.dtype, fill, "fill")
    return copying(TensorType(x.dtype, (batch, *x.shape[2:])), batch, details=filler)


@op(
    Example({"x": [[1, 2], [], [3]]}, {"fill": -1}),
    sequence_last_rule,
    integer_inputs=("lengths",),
    cuda="kernel",
    text=moved("x", fill="fill"),
)
def sequence_last(
    ctx: ExecContext,
    filler: Tensor | None,
    /,
    x: Value,
    lengths: Tensor | None = None,
    *,
    axis: TimeAxis = 1,
    fill: Fill | None = None,
) -> Tensor:
    """The last real step of each sequence, as (B, *E).

    Args:
        x: Ragged, or padded: (B, T, *E), or (T, B, *E) if time-major.
        lengths: For a padded `x`: (B,), each from 0 to T. By default, all are T.
        axis: The time axis: 1 is batch-major, 0 time-major.
        fill: The result for an empty sequence, which is refused without it.
    """
    offsets: Tensor | None  # The offsets serve only to find the empty sequences.
    if isinstance(x, Ragged) and lengths is None and axis == 1:
        rows, offsets = x.values, x.offsets
        last = tabulated(ctx, len(x), lambda part: np.maximum(x.offsets[1:][part] - 1, 0))
    else:
        padded = as_tensor(x)
        counts = checked_lengths(ctx, padded, lengths, axis)
        last, stride = first_steps(ctx, padded, axis)
        rows, has_empty = merge_batch(contiguous(ctx, padded)), False
        for part in stretches(ctx, len(counts)):
            steps = counts[part] - 1
            if steps.min() < 0:
                steps, has_empty = np.maximum(steps, 0), True
            last[part] += steps if stride == 1 else steps * stride
        offsets = running_offsets(ctx, counts) if has_empty else None
    if len(rows):
        out = take(ctx, rows, last)
    else:
        out = ctx.budget.empty((len(last), *rows.shape[1:]), rows.dtype)
    if offsets is not None:
        fill_empty_rows(ctx, out, offsets, filler)
    return out


def sequence_mask_rule(
    x: TensorType, lengths: TensorType, *, value: Scalar, axis: int
) -> Inferred[Tensor]:
    batch, _ = batch_and_steps(x, lengths, axis)
    return copying(x, batch, details=scalar_as(x.dtype, value, "value"))


@op(
    Example({"x": [[1, 2, 3], [4, 5, 6]], "lengths": [2, 0]}, {"value": -1}),
    sequence_mask_rule,
    integer_inputs=("lengths",),
    cuda="kernel",
    text=moved("x", fill="value"),
)
def sequence_mask(
    ctx: ExecContext,
    fill: Tensor,
    /,
    x: Tensor,
    lengths: Tensor,
    *,
    value: Fill = 0,
    axis: TimeAxis = 1,
) -> Tensor:
    """Set the steps past each sequence's length to `value`.

    Args:
        x: (B, T, *E), or (T, B, *E) if time-major.
        lengths: (B,), each from 0 to T.
        value: What those steps become. The dtype of `x` must be able to hold it. In text, 0 is
            the empty string.
        axis: The time axis: 1 is batch-major, 0 time-major.
    """
    counts = checked_lengths(ctx, x, lengths, axis)
    if axis == 0:
        return time_major(ctx, x, counts, fill)
    starts, _ = first_steps(ctx, x, axis)
    return pad(ctx, merge_batch(contiguous(ctx, x)), starts, counts, x.shape[1], fill, left=False)


def sequence_reverse_rule(
    x: TensorType, lengths: TensorType | None, *, axis: int
) -> Inferred[None]:
    if lengths is not None or axis == 0:
        x = x.as_tensor("x", "to take lengths or axis=0")
    batch, _ = batch_and_steps(x, lengths, axis)
    return copying(x, batch)


@op(
    Example({"x": [[1, 2, 3], [4, 5, 6]], "lengths": [2, 3]}),
    sequence_reverse_rule,
    integer_inputs=("lengths",),
    cuda="kernel",
    text=moved("x"),
)
def sequence_reverse(
    ctx: ExecContext, x: Value, lengths: Tensor | None = None, *, axis: TimeAxis = 1
) -> Value:
    """Reverse the real steps of each sequence. Padding stays where it is.

    Args:
        x: Ragged, or padded: (B, T, *E), or (T, B, *E) if time-major.
        lengths: For a padded `x`: (B,), each from 0 to T. By default, all are T.
        axis: The time axis: 1 is batch-major, 0 time-major.
    """
    if isinstance(x, Ragged) and lengths is None and axis == 1:
        rows = reverse(ctx, x.values, x.offsets, lengths_of(ctx, x.offsets))
        return Ragged._trusted(rows, x.offsets)
    padded = as_tensor(x)
    counts = checked_lengths(ctx, padded, lengths, axis)
    if axis == 0:
        return time_major(ctx, padded, counts, None)
    batch = as_ragged(ctx, padded)
    return reverse(ctx, batch.values, batch.offsets, counts).reshape(padded.shape)
