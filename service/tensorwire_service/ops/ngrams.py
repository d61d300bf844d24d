import numpy as np

from tensorwire._core.dtypes import checked_shape
from tensorwire._core.ragged import Ragged

from ..kernels.drivers import take_runs
from ..kernels.layout import (
    even_offsets,
    numbers_in,
    repeated,
    running_offsets,
    stretches,
    tabulated,
)
from ..resources.context import ExecContext
from .framework.attributes import PositiveCount
from .framework.declaration import Example, op
from .framework.inference import Inferred
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def _rule(x: TensorType, *, n: int) -> Inferred[None]:
    """A sequence has n - 1 fewer windows than steps, unless it is too short for any."""
    steps, *element = x.flat_shape
    out = TensorType.sequences(x.dtype, x.batch, max(steps - (n - 1), 0), (n, *element))
    fewest = TensorType(x.dtype, (max(steps - x.batch * (n - 1), 0), n, *element))
    return Inferred(out, cost=2 * fewest.nbytes, scratch=0, output_bytes=fewest.nbytes)


@op(Example({"x": [[1, 2, 3], [4]]}, {"n": 2}), _rule, cuda="kernel", text=moved("x"))
def ngrams(ctx: ExecContext, x: Ragged, *, n: PositiveCount) -> Ragged:
    """Every window of n neighbours in each sequence.

    The result is ragged, with elements of shape (n, *E). A sequence shorter than n has none.

    Args:
        x: Sequences of elements of shape E.
        n: The width of a window.
    """
    firsts, ends = x.offsets[:-1], x.offsets[1:]
    counts = tabulated(ctx, len(x), lambda part: np.maximum(ends[part] - firsts[part] - (n - 1), 0))
    offsets = running_offsets(ctx, counts)
    shape = checked_shape((int(offsets[-1]), n, *x.values.shape[1:]))
    starts = repeated(
        ctx, tabulated(ctx, len(x), lambda part: firsts[part] - offsets[part]), offsets
    )
    for part in stretches(ctx, len(starts)):
        starts[part] += numbers_in(part)
    windows = take_runs(ctx, x.values, starts, even_offsets(ctx, len(starts), n))
    return Ragged._trusted(windows.reshape(shape), offsets)
