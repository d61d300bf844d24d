"""The contract in plain NumPy and Python, one row at a time."""

import numpy as np

from tensorwire import Ragged


def joined(rows, dtype, element=()):
    values = np.concatenate([np.empty((0, *element), dtype), *rows])
    return Ragged.from_lengths(values, [len(row) for row in rows])


def stacked(rows, dtype, element=()):
    return np.concatenate([np.empty((0, *element), dtype), *(np.asarray(r)[None] for r in rows)])


def along(function, x, axis):
    """Apply function(tensor, axis), which keeps the axis, to a tensor or to each sequence."""
    if not isinstance(x, Ragged):
        return function(x, axis % x.ndim)
    axis = axis % x.ndim - 1
    like = function(x.values, axis)
    return joined([function(row, axis) for row in x], like.dtype, like.shape[1:])


def reduced(function, x, axis, keepdims):
    """Apply function(tensor, axis), which drops the axis."""
    if axis is None:
        result = function((x.values if isinstance(x, Ragged) else x).ravel(), 0)
        return np.reshape(result, (1,) * x.ndim * keepdims)
    axis %= x.ndim

    def keeping(tensor, at):
        return np.expand_dims(function(tensor, at), at) if keepdims else function(tensor, at)

    if not isinstance(x, Ragged):
        return np.asarray(keeping(x, axis))
    if axis > 1:
        return along(keeping, x, axis)
    like = np.asarray(keeping(np.zeros((1, *x.shape[2:]), x.dtype), 0))
    return stacked([keeping(row, 0) for row in x], like.dtype, like.shape)


def argsort(x, axis, descending=False):
    out = np.empty(x.shape, np.int64)
    fibers, targets = np.moveaxis(x, axis, -1), np.moveaxis(out, axis, -1)
    for index in np.ndindex(fibers.shape[:-1]):
        keys = [(True, 0) if v != v else (False, v) for v in fibers[index].tolist()]
        # Python's sort is stable, also in reverse.
        targets[index] = sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)
    return out


def sort(x, axis, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def first(x, axis, count):
    return x[(*(slice(None),) * axis, slice(count))]


def extreme(name, x, axis, fill=None):
    """`name` is argmax, argmin, max or min."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if not x.shape[axis]:
        return np.full(shape, fill, np.int64 if name.startswith("arg") else x.dtype)
    with np.errstate(invalid="ignore"):
        exact = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
        places = (np.argmax if name.endswith("max") else np.argmin)(exact, axis, keepdims=True)
    return (places if name.startswith("arg") else np.take_along_axis(x, places, axis)).reshape(
        shape
    )


def total(name, x, axis, fill=0):
    """`name` is sum or mean."""
    is_float = x.dtype.kind not in "biu"
    with np.errstate(all="ignore"):
        if name == "sum":
            return (
                np.asarray(x.astype(float).sum(axis)).astype(x.dtype) if is_float else x.sum(axis)
            )
        mean = np.asarray(x.astype(float).sum(axis) / x.shape[axis])
        return np.where(x.shape[axis], mean, fill).astype(x.dtype if is_float else float)
