"""sort and argsort."""

from tensorwire._core.dtypes import INT64
from tensorwire._core.values import Value

from ..kernels import drivers
from ..resources.work import Work
from ._axis import Along
from ._declaration import Example, op


@op(Example({"x": [[3.0, "NaN", 1.0], [2.0, 0.5, 7.0]]}), cuda="kernel")
def sort(work: Work, x: Value, *, axis: int | None = -1, descending: bool = False) -> Value:
    """Sort along an axis.

    NaN of either sign is above +inf, and -0.0 ties with 0.0. Every value keeps its bits, but
    which zero or which NaN stands where is not promised.

    Args:
        x: The value to sort. On the ragged axis, each sequence is sorted.
        axis: The axis. Null flattens `x` first.
        descending: Put the greatest first.
    """
    along = Along(work, x, axis)
    if along.size == 0:
        return along.resized(work.budget.empty((0,), x.dtype))
    return along.resized(drivers.sort(work, along.segments(), descending))


@op(Example({"x": [3, 1, 3, 2]}, {"descending": True}), cuda="kernel")
def argsort(work: Work, x: Value, *, axis: int | None = -1, descending: bool = False) -> Value:
    """The int64 positions that sort along an axis.

    It is stable: ties go to the lower position, descending too. NaN of either sign is above
    +inf, and -0.0 ties with 0.0.

    Args:
        x: The value to sort. On the ragged axis, positions count within each sequence.
        axis: The axis. Null flattens `x` first.
        descending: Put the greatest first.
    """
    along = Along(work, x, axis)
    if along.size == 0:
        return along.resized(work.budget.empty((0,), INT64))
    return along.resized(drivers.argsort(work, along.segments(), descending))
