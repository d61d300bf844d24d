"""NumPy's functions that sort, search and count."""

from typing import Any

import numpy as np

from .. import ops
from .._core.lazy import Lazy
from .creation import linspace
from .shapes import concatenate
from .support import PerAxis, flat, flat_if_none, implements, size_vector

_ABSENT: Any = object()


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_if_none(a, axis)
    return ops.sort(a, axis=axis)


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_if_none(a, axis)
    return ops.argsort(a, axis=axis)


# NumPy leaves the order within each side open, so a sorted array is partitioned at every place.
implements(np.partition)(lambda a, kth, axis=-1: sort(a, axis))
implements(np.argpartition)(lambda a, kth, axis=-1: argsort(a, axis))
implements(np.searchsorted)(lambda a, v, side="left": ops.searchsorted(a, v, side=side))
implements(np.argwhere)(lambda a: ops.argwhere(a))
implements(np.flatnonzero)(lambda a: ops.nonzero(flat(a)))


class Coordinates(PerAxis):
    """What `np.nonzero` gives."""

    def __init__(self, mask: Any) -> None:
        # The names of `rows, columns = np.nonzero(mask)` share one search.
        found: dict[int, Any] = {}

        def along(x: Any, axis: int) -> Any:
            if id(x) not in found:
                found[id(x)] = ops.argwhere(x)
            return found[id(x)][:, axis]

        super().__init__(mask, along, "np.nonzero({})")
        self._mask = mask != 0


implements(np.nonzero)(Coordinates)


@implements(np.where)
def where(condition: Any, x: Any = _ABSENT, y: Any = _ABSENT, /) -> Any:
    return Coordinates(condition) if x is _ABSENT else ops.where(condition, x, y)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    sizes = size_vector(shape)

    def along(_: Any, axis: int) -> Any:
        stride = ops.prod(ops.slice(sizes, start=axis)[1:])
        return ops.astype(indices, np.int64) // stride % ops.gather(sizes, axis)

    if isinstance(shape, Lazy):
        return PerAxis(ops.broadcast_to(0, sizes), along, "np.unravel_index(..., {}.shape)")
    return tuple(along(None, axis) for axis in range(len(shape)))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    found = ops.isin(element, test_elements)
    return ~found if invert else found


@implements(np.unique)
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    values, inverse, counts = ops.unique(flat(ar))
    more = [ops.segment_min(ops.arange(ar.size), inverse)] * bool(return_index)
    more += [ops.reshape(inverse, ops.shape(ar))] * bool(return_inverse)
    more += [counts] * bool(return_counts)
    return (values, *more) if more else values


implements(np.union1d)(lambda ar1, ar2: unique(concatenate([ar1, ar2], axis=None)))


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    values = ops.unique(flat(ar1)).values
    return values[~ops.isin(values, ar2)]


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    values = unique(concatenate([ar1, ar2], axis=None))
    return values[ops.isin(values, ar1) & ops.isin(values, ar2)]


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    place = ops.searchsorted(ops.sort(bins), x, side="left" if right else "right")
    is_falling = ops.any(ops.slice(bins, stop=1) > ops.slice(bins, start=-1))
    return ops.where(is_falling, ops.size(bins) - place, place)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    ids = ops.astype(x, np.int64)
    count = ops.maximum(ops.max(ids, fill=-1) + 1, minlength)
    terms = 1 if weights is None else ops.astype(weights, np.float64)
    return ops.segment_sum(terms, ids, count=count)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    if isinstance(bins, str):
        raise TypeError(f"np.histogram has no bins={bins!r} in a plan; give a count or the edges")
    if isinstance(bins, list | tuple | np.ndarray):
        return np.asarray(bins, like=a)
    if not isinstance(bins, int | np.integer) and not bins._is_number:
        return ops.ensure_rank(bins, rank=1)
    a = ops.multiply(a, 1.0)
    low, high = range or (ops.min(a, fill=0), ops.max(a, fill=1))
    margin = ops.cast_like(ops.equal(low, high), ops.multiply(low, 1.0)) / 2
    edges = linspace(low - margin, high + margin, ops.ensure_rank(bins, rank=0) + 1)
    return ops.cast_like(edges, a)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Any, Any]:
    edges, a = histogram_bin_edges(a, bins, range), flat(a)
    # The last bin is closed. Entries beyond either end go to a bin that is then dropped.
    places = ops.searchsorted(edges, a, side="right") - (a == edges[-1])
    terms = 1 if weights is None else flat(weights)
    counts = ops.segment_sum(terms, places, count=edges.size + 1)[1:-1]
    counts = counts if weights is None else ops.cast_like(counts, weights)
    if density:
        counts = counts / ops.astype(np.diff(edges), np.float64) / ops.sum(counts)
    return counts, edges
