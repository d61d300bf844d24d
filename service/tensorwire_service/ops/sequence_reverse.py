from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import reverse, time_major
from ..kernels.layout import lengths_of
from ..resources.context import ExecContext
from .framework.attributes import TimeAxis
from .framework.declaration import Example, op
from .framework.inference import Inferred, copying
from .framework.operands import as_ragged, as_tensor
from .framework.padding import batch_and_steps, checked_lengths
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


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
