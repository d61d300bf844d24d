from math import prod
from typing import NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import apply_into, contiguous, on_host, pick, pick_from_rows, take
from ..kernels.layout import even_offsets, repeated
from ..resources.context import ExecContext
from .framework.axis import Along, checked_axis
from .framework.broadcast import Alignment, aligned, broadcast_shape
from .framework.declaration import Example, op
from .framework.indices import positions, row_positions
from .framework.inference import Inferred, copying
from .framework.operands import as_ragged, as_tensor, entries, map_entries, row_lengths
from .framework.purposes import Purpose
from .framework.tensor_type import TensorType, check_integers, check_same_batch
from .framework.text import moved

PURPOSE = Purpose.INDEXING

_NAMES = ("x", "indices")


class _Taking(NamedTuple):
    out: TensorType
    axis: int
    # This is None along a ragged axis, where the two need not have the same lengths.
    alignment: Alignment | None


def _rule(x: TensorType, indices: TensorType, *, axis: int | None) -> Inferred[_Taking]:
    if axis is None:
        x, axis = x.flattened(), 0
    at = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise invalid_input("<indices> must have the rank of <x>")
    if at == 1 and (x.ragged or indices.ragged):
        out, alignment = _type_along_rows(x, indices), None
    else:
        if at == 0:
            x, indices = x.as_tensor("x", "for axis 0"), indices.as_tensor("indices", "for axis 0")
        check_integers(indices, "indices")
        alignment = aligned({"x": x, "indices": indices})
        data_shape, places_shape = alignment.shapes
        fibers = _resized(data_shape, at - (alignment.ragged is not None), 1)
        out = TensorType(x.dtype, broadcast_shape(fibers, places_shape, _NAMES), alignment.ragged)
    return copying(out, out.size, _Taking(out, at, alignment))


def _type_along_rows(x: TensorType, indices: TensorType) -> TensorType:
    if indices.batch == 1 and x.batch != 1:
        indices = TensorType(indices.dtype, (x.batch, *indices.as_tensor("indices").shape[1:]))
    if x.batch != 1:
        check_same_batch(x, indices, "indices")
    check_integers(indices, "indices")
    element = broadcast_shape(x.shape[2:], indices.shape[2:], _NAMES)
    steps = indices.flat_shape[: 1 if indices.ragged else 2]
    return TensorType(x.dtype, (*steps, *element), indices.ragged)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@op(
    Example({"x": [[10, 30, 20], [60, 40, 50]], "indices": [[1, 2], [0, 2]]}),
    _rule,
    integer_inputs=("indices",),
    cuda="kernel",
    text=moved("x"),
)
def take_along_axis(
    ctx: ExecContext, taking: _Taking, /, x: Value, indices: Value, *, axis: int | None = -1
) -> Value:
    """Take entries along an axis, as `np.take_along_axis`; it applies `argsort` and `topk`.

    Along the ragged axis, the result is ragged if `indices` is.

    Args:
        x: The value to take from.
        indices: Of the same rank; the other axes broadcast. Negatives count from the end.
        axis: The axis that the indices point along. Null flattens `x` first.
    """
    out, at, alignment = taking
    if axis is None:
        x = contiguous(ctx, entries(x)).ravel()
    if alignment is None:
        return out.holding(_along_rows(ctx, x, indices, out.shape[2:]))
    if at == 0:
        x, indices = as_tensor(x), as_tensor(indices)
    if at == 1 and (picked := pick_from_rows(ctx, x, indices)) is not None:
        return picked
    size = x.shape[at]
    assert size is not None
    checked = map_entries(indices, lambda _: positions(ctx, indices, size, f"on axis {at} of <x>"))
    data, places = alignment.tensors(ctx, x, checked)
    return out.holding(_dense(ctx, data, places, at - (out.ragged is not None), out.flat_shape))


def _dense(ctx: ExecContext, x: Tensor, places: Tensor, axis: int, shape: Shape) -> Tensor:
    """The entries of a result of this shape."""
    if not prod(shape):
        return ctx.budget.empty(shape, x.dtype)
    if _resized(x.shape, axis, 1) != _resized(shape, axis, 1):
        return take(ctx, contiguous(ctx, x).ravel(), _flat_places(ctx, x, places, axis, shape))
    segments = Along(TensorType.of(x), axis).segments(ctx, x)
    places = contiguous(ctx, np.broadcast_to(places, shape)).reshape(-1, segments.inner)
    return pick(ctx, segments, places, even_offsets(ctx, segments.batch, shape[axis]))


def _flat_places(ctx: ExecContext, x: Tensor, places: Tensor, axis: int, shape: Shape) -> Tensor:
    """Positions in x's flat data, so that x need not be copied to broadcast it."""
    flat = ctx.budget.empty(shape, INT64)
    apply_into(ctx, np.multiply, (places, np.array(prod(x.shape[axis + 1 :]))), flat)
    for other, size in enumerate(x.shape):
        if other != axis and size > 1:
            steps = even_offsets(ctx, size, prod(x.shape[other + 1 :]))[:-1]
            apply_into(ctx, np.add, (flat, steps.reshape(-1, *(1,) * (x.ndim - other - 1))), flat)
    return flat


def _along_rows(ctx: ExecContext, x: Value, indices: Value, element: Shape) -> Tensor:
    if len(indices) == 1 and len(x) != 1:
        shared = as_tensor(indices)
        ctx.budget.reserve_tensor((len(x), *shared.shape[1:]), shared.dtype)
        indices = np.broadcast_to(shared, (len(x), *shared.shape[1:]))
    shares_one_row = len(x) != len(indices)
    checked = row_positions(ctx, indices, len(x[0]) if shares_one_row else row_lengths(ctx, x))
    wanted = as_ragged(ctx, map_entries(indices, lambda _: checked))
    shape = (len(wanted.values), *element)
    if shares_one_row:
        return _dense(ctx, as_tensor(x)[0], wanted.values, 0, shape)
    rows = as_ragged(ctx, x)
    return _dense(ctx, rows.values, _places_among_all(ctx, rows, wanted), 0, shape)


def _places_among_all(ctx: ExecContext, rows: Ragged, wanted: Ragged) -> Tensor:
    """Turn positions within each row into positions among all the rows' values."""
    within = on_host(wanted.values)
    starts = repeated(ctx, rows.offsets[:-1], wanted.offsets)
    places = ctx.budget.empty(within.shape, INT64)
    apply_into(ctx, np.add, (within, starts.reshape(-1, *(1,) * (within.ndim - 1))), places)
    return places
