"""NumPy's functions that reshape, join and rearrange."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from .support import Shape, at_least, axis_numbers, flat, flat_if_none, implements, sizes

implements(np.shape)(Shape)
implements(np.ndim)(lambda a: ops.size(ops.shape(a)))
implements(np.size)(lambda a, axis=None: ops.size(a, axis=axis))
implements(np.ravel)(lambda a: flat(a))
implements(np.copy)(lambda a: at_least(a, 0))
implements(np.atleast_1d)(lambda a: at_least(a, 1))
implements(np.atleast_2d)(lambda a: at_least(a, 2))
implements(np.reshape)(lambda a, shape: ops.reshape(a, sizes(shape)))
implements(np.broadcast_to)(lambda array, shape: ops.broadcast_to(array, sizes(shape)))
implements(np.expand_dims)(lambda a, axis: ops.expand_dims(a, axis))
implements(np.transpose)(lambda a, axes=None: ops.transpose(a, axes=axes))
implements(np.repeat)(lambda a, repeats, axis=None: ops.repeat(a, repeats, axis=axis))


@implements(np.squeeze)
def squeeze(a: Any, axis: int | None = None) -> Any:
    if axis is not None:
        return ops.squeeze(a, axis)
    shape = ops.shape(a)
    return ops.reshape(a, shape[shape != 1])


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = axis_numbers(a)
    one, other = axes[axis1], axes[axis2]
    return ops.transpose(a, axes=ops.where(axes == one, other, ops.where(axes == other, one, axes)))


@implements(np.moveaxis)
def moveaxis(a: Any, source: int, destination: int) -> Any:
    axes = axis_numbers(a)
    moved, place = axes[source.__index__()], axes[destination.__index__()]
    others = axes[axes != moved]
    return ops.transpose(a, axes=ops.concat(others[:place], moved[None], others[place:]))


def _each(arrays: Sequence[Any]) -> list[Any]:
    """Given one lazy value, whose rows NumPy would join, this raises."""
    return [np.asarray(each) if isinstance(each, int | float) else each for each in arrays]


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    parts = _each(arrays)
    return ops.concat(list(map(flat, parts)) if axis is None else parts, axis=axis or 0)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    return ops.stack(_each(arrays), axis=axis)


@implements(np.vstack)
def vstack(tup: Sequence[Any]) -> Any:
    return ops.concat([at_least(each, 2) for each in _each(tup)])


@implements(np.hstack)
def hstack(tup: Sequence[Any]) -> Any:
    parts = [at_least(each, 1) for each in _each(tup)]
    return ops.concat(parts, axis=ops.minimum(parts[0].ndim - 1, 1))


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Any:
    return ops.concat([at_least(ops.transpose(each), 2).T for each in _each(tup)], axis=1)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = list(sizes(reps))
    A = at_least(A, len(counts))
    for axis, count in enumerate(counts, -len(counts)):
        A = ops.gather(A, ops.arange(A.shape[axis] * count), axis=axis, mode="wrap")
    return A


@implements(np.flip)
def flip(m: Any, axis: int | None = None) -> Any:
    if axis is None:
        return ops.reshape(flat(m)[::-1], ops.shape(m))
    return ops.slice(m, step=-1, axis=axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: int | None = None) -> Any:
    if axis is None:
        return ops.reshape(roll(flat(a), shift, 0), ops.shape(a))
    sources = ops.arange(ops.size(a, axis=axis)) - ops.ensure_rank(shift, rank=0)
    return ops.gather(a, sources, axis=axis, mode="wrap")


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        a = ops.slice(a, start=1, axis=axis) - ops.slice(a, stop=-1, axis=axis)
    return a


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: Any = "raise") -> Any:
    return ops.gather(a, indices, axis=axis, mode=mode)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, axis = flat_if_none(arr, axis)
    return ops.take_along_axis(arr, indices, axis=axis)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return ops.gather(a, ops.nonzero(ops.ensure_rank(condition, rank=1)), axis=axis)


def _diagonal_of_each_entry(m: Any) -> Any:
    return ops.arange(m.shape[-1]) - ops.arange(m.shape[-2])[:, None]


# False is a zero that changes no dtype.
implements(np.triu)(lambda m, k=0: ops.where(_diagonal_of_each_entry(m) >= k, m, False))
implements(np.tril)(lambda m, k=0: ops.where(_diagonal_of_each_entry(m) <= k, m, False))


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0) -> Any:
    matrix = ops.ensure_rank(a, rank=2)[max(-offset, 0) :, max(offset, 0) :]
    places = ops.arange(ops.min(ops.shape(matrix)))
    return matrix[places, places]


implements(np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))
implements(np.fliplr)(lambda m: flip(m, 1))
implements(np.flipud)(lambda m: flip(m, 0))
implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))
implements(np.diag)(lambda v, k=0: diagonal(v, k))
implements(np.trace)(lambda a, offset=0: ops.sum(diagonal(a, offset)))
