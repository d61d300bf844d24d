import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged, merge_batch
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, take
from ..kernels.layout import running_offsets, stretches, tabulated
from ..resources.context import ExecContext
from .framework.attributes import Fill, TimeAxis
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.operands import as_tensor, scalar_as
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
    offsets: Tensor | None  # Needed only to find the empty sequences.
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
