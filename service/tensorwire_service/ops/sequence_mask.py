from tensorwire._core.dtypes import Tensor
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import merge_batch

from ..kernels.drivers import contiguous, pad, time_major
from ..resources.context import ExecContext
from .framework.attributes import Fill, TimeAxis
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.operands import scalar_as
from .framework.padding import batch_and_steps, checked_lengths, first_steps
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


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
