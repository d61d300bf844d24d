from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged, merge_batch, offsets_of

from ..kernels.drivers import contiguous, take_runs
from ..resources.work import Work
from ._attributes import TimeAxis
from ._declaration import Example, op
from ._steps import checked_lengths, first_steps


@op(Example({"x": [[1, 2], [0, 0], [3, 0]], "lengths": [2, 0, 1]}), cuda="kernel")
def pack(work: Work, x: Tensor, lengths: Tensor, *, axis: TimeAxis = 1) -> Ragged:
    """Drop the padding of a batch: the inverse of `unpack`.

    Args:
        x: (B, T, *E), or (T, B, *E) if time-major.
        lengths: (B,), each from 0 to T.
        axis: The time axis: 1 is batch-major, 0 time-major.
    """
    offsets = offsets_of(checked_lengths(work, x, lengths, axis))
    starts, stride = first_steps(work, x, axis)
    rows = merge_batch(contiguous(work, x))
    return Ragged._trusted(take_runs(work, rows, starts, offsets, stride), offsets)
