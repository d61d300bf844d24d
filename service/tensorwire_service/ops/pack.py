from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged, merge_batch

from ..kernels.drivers import contiguous, take_runs
from ..kernels.layout import running_offsets
from ..resources.context import ExecContext
from .framework.attributes import TimeAxis
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.padding import batch_and_steps, checked_lengths, first_steps
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def _rule(x: TensorType, lengths: TensorType, *, axis: int) -> Inferred[None]:
    batch, steps = batch_and_steps(x, lengths, axis)
    out = TensorType.sequences(x.dtype, batch, batch * steps, x.shape[2:])
    # As if half of it were padding. All of it may be, so no memory is certain.
    return Inferred(out, cost=x.nbytes, scratch=0, output_bytes=0)


@op(
    Example({"x": [[1, 2], [0, 0], [3, 0]], "lengths": [2, 0, 1]}),
    _rule,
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
