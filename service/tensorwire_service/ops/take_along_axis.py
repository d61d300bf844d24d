from math import prod

import numpy as np

from tensorwire._core.dtypes import INT64, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, pick, take
from ..kernels.layout import even_offsets, repeated
from ..resources.work import Work
from ._axis import Along, checked_axis
from ._broadcast import broadcast_shape, lined_up
from ._declaration import Example, op
from ._indices import positions, row_positions
from ._operands import as_ragged, as_tensor, check_same_batch, entries, map_entries, row_lengths

_NAMES = ("x", "indices")


@op(Example({"x": [[10, 30, 20], [60, 40, 50]], "indices": [[1, 2], [0, 2]]}), cuda="kernel")
def take_along_axis(work: Work, x: Value, indices: Value, *, axis: int | None = -1) -> Value:
    """Take entries lane by lane, as `np.take_along_axis`; it applies `argsort` and `topk`.

    Along the ragged axis, the result is ragged if `indices` is.

    Args:
        x: The value to take from.
        indices: Of the same rank; the other axes broadcast. Negatives count from the end.
        axis: The axis that the indices point along. Null flattens `x` first.
    """
    if axis is None:
        x, axis = contiguous(work, entries(x)).ravel(), 0
    at = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise invalid_input("<indices> must have the rank of <x>")
    if at == 1 and (isinstance(x, Ragged) or isinstance(indices, Ragged)):
        return _along_rows(work, x, indices)
    if at == 0:
        x, indices = as_tensor(x, "x", "for axis 0"), as_tensor(indices, "indices", "for axis 0")
    size = x.shape[at]
    assert size is not None
    checked = map_entries(indices, lambda _: positions(work, indices, size, f"on axis {at} of <x>"))
    data, places, offsets = lined_up(work, x, checked, _NAMES)
    if offsets is None:
        return _dense(work, data, places, at)
    return Ragged._trusted(_dense(work, data, places, at - 1), offsets)


def _dense(work: Work, x: Tensor, places: Tensor, axis: int) -> Tensor:
    def resized(shape: Shape, size: int) -> Shape:
        return (*shape[:axis], size, *shape[axis + 1 :])

    shape = broadcast_shape(resized(x.shape, 1), places.shape, _NAMES)
    if not prod(shape):
        return work.budget.empty(shape, x.dtype)
    if resized(x.shape, 1) != resized(shape, 1):
        return take(work, contiguous(work, x).ravel(), _flat_places(work, x, places, axis, shape))
    segments = Along(work, x, axis).segments()
    places = contiguous(work, np.broadcast_to(places, shape)).reshape(-1, segments.inner)
    return pick(work, segments, places, even_offsets(work, segments.batch, shape[axis])).reshape(
        shape
    )


def _flat_places(work: Work, x: Tensor, places: Tensor, axis: int, shape: Shape) -> Tensor:
    """Positions in x's flat data, so that x need not be copied to broadcast it."""
    flat = work.budget.empty(shape, INT64)
    np.multiply(places, prod(x.shape[axis + 1 :]), out=flat)
    for other, size in enumerate(x.shape):
        if other != axis and size > 1:
            steps = np.arange(size) * prod(x.shape[other + 1 :])
            flat += steps.reshape(-1, *(1,) * (x.ndim - other - 1))
    return flat


def _along_rows(work: Work, x: Value, indices: Value) -> Value:
    if len(indices) == 1 and len(x) != 1:
        shared = as_tensor(indices, "indices")
        work.budget.reserve_tensor((len(x), *shared.shape[1:]), shared.dtype)
        indices = np.broadcast_to(shared, (len(x), *shared.shape[1:]))
    if len(x) == 1 and len(indices) != 1:
        one_row, checked = as_tensor(x, "x")[0], row_positions(work, indices, len(x[0]))
    else:
        check_same_batch(x, indices, "indices")
        one_row, checked = None, row_positions(work, indices, row_lengths(x))
    wanted = as_ragged(work, map_entries(indices, lambda _: checked), "indices")
    if one_row is None:
        rows = as_ragged(work, x, "x")
        out = _dense(work, rows.values, wanted.values + _starts(work, rows, wanted), 0)
    else:
        out = _dense(work, one_row, wanted.values, 0)
    if isinstance(indices, Ragged):
        return Ragged._trusted(out, indices.offsets)
    return out.reshape(*indices.shape[:2], *out.shape[1:])


def _starts(work: Work, rows: Ragged, wanted: Ragged) -> Tensor:
    work.budget.reserve(wanted.values.nbytes)
    starts = repeated(work, rows.offsets[:-1], wanted.offsets)
    return starts.reshape(-1, *(1,) * (wanted.values.ndim - 1))
