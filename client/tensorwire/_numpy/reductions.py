"""NumPy's reductions and statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import ops
from .shapes import diagonal, squeeze, vstack
from .support import DTypeOf, axis_numbers, cast, flat_if_none, implements, zero_of


def _plain(op: Callable[..., Any], a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return op(a, axis=axis, keepdims=keepdims)


def _accumulating(
    op: Callable[..., Any], a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    return cast(op(cast(a, dtype), axis=axis, keepdims=keepdims), dtype)


def _spread(
    op: Callable[..., Any], a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    return op(a, axis=axis, ddof=ddof, keepdims=keepdims)


def _extreme(
    op: Callable[..., Any],
    pairwise: Callable[[Any, Any], Any],
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    found = op(a, axis=axis, keepdims=keepdims, fill=initial)
    return found if initial is None else pairwise(found, ops.cast_like(initial, found))


def _nan_extreme(
    op: Callable[..., Any],
    opposite: Callable[..., Any],
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
) -> Any:
    # The other extreme stands in for NaN, since an infinity would make floats of integers.
    is_nan = ops.isnan(a)
    numbers = ops.where(is_nan, opposite(_without_nan(a), fill=0), a)
    found, or_nan = (op(each, axis=axis, keepdims=keepdims) for each in (numbers, a))
    return ops.where(ops.all(is_nan, axis=axis, keepdims=keepdims), or_nan, found)


def _without_nan(a: Any) -> Any:
    return ops.where(ops.isnan(a), False, a)  # False is a zero that changes no dtype.


for _name in ("argmax", "argmin", "any", "all"):
    implements(getattr(np, _name))(partial(_plain, getattr(ops, _name)))
implements(np.max, np.amax)(partial(_extreme, ops.max, ops.maximum))
implements(np.min, np.amin)(partial(_extreme, ops.min, ops.minimum))
implements(np.prod)(partial(_accumulating, ops.prod))
implements(np.var)(partial(_spread, ops.var))
implements(np.std)(partial(_spread, ops.std))
implements(np.median)(partial(_plain, partial(ops.quantile, q=0.5)))
implements(np.nanmax)(partial(_nan_extreme, ops.max, ops.min))
implements(np.nanmin)(partial(_nan_extreme, ops.min, ops.max))


@implements(np.sum)
def sum_(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    terms = a if where is None else ops.where(where, a, False)
    return _accumulating(ops.sum, terms, axis, dtype, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Any:
    if where is None:
        return _accumulating(partial(ops.mean, fill=np.nan), a, axis, dtype, keepdims=keepdims)
    total = sum_(a, axis, np.float64, keepdims=keepdims, where=where)
    count = sum_(np.ones_like(a, bool), axis, keepdims=keepdims, where=where)
    return cast(total / count, DTypeOf(zero_of(a) * 1.0) if dtype is None else dtype)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ops.sum(ops.fill_null(a != 0, False), axis=axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ops.max(a, axis=axis, keepdims=keepdims) - ops.min(a, axis=axis, keepdims=keepdims)


@implements(np.nansum)
def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ops.sum(_without_nan(a), axis=axis, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    # Each sum has its own mask, since one that they shared would have to be built.
    total = sum_(a, axis, np.float64, keepdims=keepdims, where=~ops.isnan(a))
    count = count_nonzero(~ops.isnan(a), axis, keepdims=keepdims)
    return ops.cast_like(total / count, zero_of(a) * 1.0)


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ops.quantile(a, q, axis=axis, keepdims=keepdims)


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    fraction: Any = np.divide(q, 100) if isinstance(q, list | tuple) else q / 100
    return ops.quantile(a, fraction, axis=axis, keepdims=keepdims)


@implements(np.average)
def average(a: Any, axis: int | None = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    if axis is not None:  # A vector of weights lies along the axis.
        shape, axes = ops.shape(weights), axis_numbers(a)
        is_kept = (ops.size(shape) > 1) | (axes == axes[axis])
        weights = ops.reshape(weights, ops.where(is_kept, shape, 1))
    total = ops.sum(ops.multiply(a, 1.0) * weights, axis=axis, keepdims=keepdims)
    return total / ops.sum(ops.cast_like(weights, total), axis=axis, keepdims=keepdims)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    a, axis = flat_if_none(cast(a, dtype), axis)
    return cast(ops.cumsum(a, axis=axis), dtype)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    along: dict[str, Any] = {"axis": axis, "keepdims": keepdims}
    if ord not in (None, "fro") and axis is None:  # Of a matrix, these orders mean other norms.
        x = ops.ensure_rank(x, rank=1)
    elif ord == "nuc" or (ord not in (None, "fro") and isinstance(axis, tuple)):
        raise TypeError(f"np.linalg.norm has no ord={ord!r} for matrices in a plan")
    x = x * 1.0
    if ord in (None, "fro", 2):
        return ops.sqrt(ops.sum(x * x, **along))
    if ord == 0:
        return ops.sum(ops.where(x != 0, True, x), **along)
    if ord == 1:
        return ops.sum(abs(x), **along)
    if abs(ord) == np.inf:
        return ops.max(abs(x), fill=0, **along) if ord > 0 else ops.min(abs(x), **along)
    return ops.sum(abs(x) ** float(ord), **along) ** (1 / float(ord))


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, *, ddof: int = 1) -> Any:
    given = [ops.astype(each, np.float64) for each in (m, y) if each is not None]
    variables = vstack([each if rowvar else each.T for each in given])
    centred = variables - ops.mean(variables, axis=1, keepdims=True)
    return squeeze(centred @ centred.T / ops.maximum(centred.shape[1] - ddof, 0))


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = np.atleast_2d(cov(x, y, rowvar))
    deviations = ops.sqrt(diagonal(covariance))
    return squeeze(ops.clip(covariance / deviations[:, None] / deviations, -1, 1))
