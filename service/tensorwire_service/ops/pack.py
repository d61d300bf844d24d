"""pack and unpack, which convert between padded and ragged batches."""

from typing import Literal, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged, merge_batch

from ..kernels.drivers import contiguous, pad, real_steps, take_runs
from ..kernels.layout import running_offsets, tabulated
from ..resources.context import ExecContext
from .framework.attributes import Count, Fill, TimeAxis
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.operands import scalar_as
from .framework.padding import batch_and_steps, checked_lengths, first_steps
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def _pack_rule(x: TensorType, lengths: TensorType, *, axis: int) -> Inferred[None]:
    batch, steps = batch_and_steps(x, lengths, axis)
    out = TensorType.sequences(x.dtype, batch, batch * steps, x.shape[2:])
    # As if half of it were padding. All of it may be, so no memory is certain.
    return Inferred(out, cost=x.nbytes, scratch=0, output_bytes=0)


@op(
    Example({"x": [[1, 2], [0, 0], [3, 0]], "lengths": [2, 0, 1]}),
    _pack_rule,
    integer_inputs=("lengths",),
    cuda="kernel",
    text=moved("x"),
)
def pack(ctx: ExecContext, x: Tensor, lengths: Tensor, *, axis: TimeAxis = 1) -> Ragged:
    """Drop the padding of a batch: the inverse of `unpack`.

    Args:
        x: (B, T, *E), or (T, B, *E) if time-major.
        lengths: (B,), each from 0 to T.
        axis: The time axis: 1 is batch-major, 0 time-major.
    """
    offsets = running_offsets(ctx, checked_lengths(ctx, x, lengths, axis))
    starts, stride = first_steps(ctx, x, axis)
    rows = merge_batch(contiguous(ctx, x))
    return Ragged._trusted(take_runs(ctx, rows, starts, offsets, stride), offsets)


class Unpacked(NamedTuple):
    """A padded batch, and the mask of its real steps."""

    data: Tensor
    mask: Tensor


class Padding(NamedTuple):
    steps: int
    fill: Tensor


def unpack_rule(x: TensorType, *, padding_value: Scalar, length: int | None) -> Inferred[Padding]:
    assert x.ragged
    fill = scalar_as(x.dtype, padding_value, "padding_value")
    steps = x.ragged.longest if length is None else length
    data = TensorType(x.dtype, (x.batch, steps, *x.shape[2:]))
    mask = TensorType(BOOL, (x.batch, steps))
    cost = 2 * data.nbytes + mask.nbytes
    return Inferred({"data": data, "mask": mask}, cost, scratch=0, details=Padding(steps, fill))


@op(
    Example({"x": [[1, 2], [], [3]]}, {"padding_value": -1}),
    unpack_rule,
    cuda="kernel",
    text=moved("x", fill="padding_value"),
)
def unpack(
    ctx: ExecContext,
    padding: Padding,
    /,
    x: Ragged,
    *,
    padding_value: Fill = 0,
    length: Count | None = None,
    side: Literal["right", "left"] = "right",
    keep: Literal["first", "last"] = "first",
) -> Unpacked:
    """Pad sequences into one tensor.

    `data` is (B, T, *E). `mask` is bool (B, T), true on real steps.

    Args:
        x: B sequences of elements of shape E.
        padding_value: What the padding holds. The dtype of `x` must be able to hold it.
            In text, 0 is the empty string.
        length: T. By default, the length of the longest sequence.
        side: Where the padding goes.
        keep: Which end of a sequence longer than T is kept.
    """
    steps, fill = padding
    starts, ends = x.offsets[:-1], x.offsets[1:]
    kept = tabulated(ctx, len(x), lambda part: np.minimum(ends[part] - starts[part], steps))
    if keep == "last":
        starts = tabulated(ctx, len(x), lambda part: ends[part] - kept[part])
    left = side == "left"
    data = pad(ctx, x.values, starts, kept, steps, fill, left)
    return Unpacked(data, real_steps(ctx, kept, steps, left))
