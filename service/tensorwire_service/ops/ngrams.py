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
from ..resources.context import Work
from .framework.attributes import PositiveCount
from .framework.declaration import Example, op
from .framework.inference import Forecast
from .framework.purposes import Purpose
from .framework.tensor_type import Spec
from .framework.text import moved

PURPOSE = Purpose.SEQUENCES


def _rule(x: Spec, *, n: int) -> Forecast[None]:
    """A sequence has n - 1 fewer windows than steps, unless it is too short for any."""
    steps, *element = x.flat_shape
    out = Spec.sequences(x.dtype, x.batch, max(steps - (n - 1), 0), (n, *element))
    fewest = Spec(x.dtype, (max(steps - x.batch * (n - 1), 0), n, *element))
    return Forecast(out, cost=2 * fewest.nbytes, scratch=0, output_bytes=fewest.nbytes)


@op(Example({"x": [[1, 2, 3], [4]]}, {"n": 2}), _rule, cuda="kernel", text=moved("x"))
def ngrams(work: Work, x: Ragged, *, n: PositiveCount) -> Ragged:
    """Every window of n neighbours in each sequence.

    The result is ragged, with elements of shape (n, *E). A sequence shorter than n has none.

    Args:
        x: Sequences of elements of shape E.
        n: The width of a window.
    """
    firsts, ends = x.offsets[:-1], x.offsets[1:]
    counts = tabulated(
        work, len(x), lambda part: np.maximum(ends[part] - firsts[part] - (n - 1), 0)
    )
    offsets = running_offsets(work, counts)
    shape = checked_shape((int(offsets[-1]), n, *x.values.shape[1:]))
    starts = repeated(
        work, tabulated(work, len(x), lambda part: firsts[part] - offsets[part]), offsets
    )
    for part in stretches(work, len(starts)):
        starts[part] += numbers_in(part)
    windows = take_runs(work, x.values, starts, even_offsets(work, len(starts), n))
    return Ragged._trusted(windows.reshape(shape), offsets)
