"""Quantiles of fibers, read from a sorted copy."""

from collections.abc import Sequence

import numpy as np

from tensorwire._core.dtypes import FLOAT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments
from ..indexing.segments import to_fibers
from ..pointwise.drivers import contiguous
from ..sort.sorting import sort

# A result takes some twenty NumPy passes, and has up to twelve temporaries of 8 bytes at once.
_RESULT_COST, _RESULT_BYTES = 256, 96


def quantiles(
    ctx: ExecContext, segments: Segments, fractions: Sequence[float], dtype: DType
) -> Tensor:
    """Gives a row for each fraction, with a column for each fiber."""
    out = ctx.budget.empty((len(fractions), segments.batch * segments.inner), FLOAT64)
    if not out.size:
        return contiguous(ctx, out, dtype)
    fibers, q = to_fibers(ctx, segments), np.array(fractions, FLOAT64)[:, None]
    ordered = sort(ctx, fibers, False).ravel() if fibers.matrix.size else np.zeros(1)
    at_once = max(TUNING.stretch // 8 // len(q), 1)
    ctx.budget.reserve(min(out.size, ctx.pool.threads * at_once * len(q)) * _RESULT_BYTES)

    def task(start: int, stop: int) -> None:
        for first in range(start, stop, at_once):
            end = min(first + at_once, stop)
            out[:, first:end] = _interpolated(ordered, fibers.offsets[first : end + 1], q)

    ctx.split(task, fibers.batch, out.size * _RESULT_COST)
    return contiguous(ctx, out, dtype)


def _interpolated(ordered: Tensor, offsets: Tensor, q: Tensor) -> Tensor:
    starts, lasts = offsets[:-1], offsets[1:] - 1
    place = (lasts - starts) * q
    below = np.floor(place)
    share, at = place - below, starts + below.astype(np.int64)
    with np.errstate(all="ignore"):
        low, high, last = (
            ordered.take(each, mode="clip").astype(FLOAT64) for each in (at, at + 1, lasts)
        )
        gap = high - low
        # These are NumPy's steps, which never pass either neighbour.
        between = np.where(share < 0.5, low + gap * share, high - gap * (1 - share))
        if not (is_finite := np.isfinite(gap)).all():
            between = np.where(is_finite, between, low * (1 - share) + high * share)
    # NaN sorts last.
    return np.where(np.isnan(last) | (lasts < starts), np.nan, np.where(share > 0, between, low))
