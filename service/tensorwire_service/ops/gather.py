import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged, offsets_of
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, copied, on_host, take, take_runs
from ..resources.work import Work
from ._axis import checked_axis
from ._declaration import Example, op
from ._indices import Mode, positions
from ._operands import as_tensor, entries
from .batch_take import from_each_row


@op(Example({"x": [[1, 2], [3, 4], [5, 6]], "indices": [2, 0]}), aliases=["take"], cuda="kernel")
def gather(
    work: Work, x: Value, indices: Value, *, axis: int | None = 0, mode: Mode = "raise"
) -> Value:
    """Take entries along an axis, as `np.take`.

    The axis is replaced by the shape of `indices`. On axis 0, ragged indices give a ragged
    result, and rank-1 indices into a ragged `x` give those sequences. On the ragged axis, the
    same positions are taken from every sequence.

    Args:
        x: The value to take from.
        indices: Integers, or floats that hold whole numbers.
        axis: The axis that the indices point along. Null flattens `x` first.
        mode: For an index outside the axis. `raise` counts a negative one from the end and
            refuses any other; `clip` takes the nearest end; `wrap` takes the remainder.
    """
    if axis is None:
        x, axis = contiguous(work, entries(x)).ravel(), 0
    at = checked_axis(axis, x.ndim)
    where = f"on axis {at} of <x>"
    if at == 0 and isinstance(x, Ragged) and indices.ndim < 2:
        return _sequences(work, x, positions(work, indices, len(x), where, mode))
    if at == 0:
        table = as_tensor(x, "x", "for indices of rank 2 or more")
        rows = take(work, table, positions(work, indices, len(table), where, mode))
        return Ragged._trusted(rows, indices.offsets) if isinstance(indices, Ragged) else rows
    wanted = as_tensor(indices, "indices", f"for axis {at}")
    if not isinstance(x, Ragged):
        return take(work, x, positions(work, wanted, x.shape[at], where, mode), at)
    if at == 1:
        work.budget.reserve_tensor((len(x), *wanted.shape), wanted.dtype)
        return from_each_row(work, x, np.broadcast_to(wanted, (len(x), *wanted.shape)), mode)
    found = positions(work, wanted, x.values.shape[at - 1], where, mode)
    return Ragged._trusted(take(work, x.values, found, at - 1), x.offsets)


def _sequences(work: Work, x: Ragged, rows: Tensor) -> Value:
    rows = on_host(rows)  # They decide the result's offsets.
    if rows.ndim == 0:
        return copied(work, x[int(rows)])
    work.budget.reserve(24 * len(rows))
    starts = x.offsets[rows]
    offsets = offsets_of(x.offsets[rows + 1] - starts)
    return Ragged._trusted(take_runs(work, x.values, starts, offsets), offsets)
