"""Quantiles of fibers: by sorting or, for one quantile of fibers of one length, by partitioning."""

from collections.abc import Sequence

import numpy as np

from tensorwire._core.dtypes import FLOAT64, INT64, DType, Tensor

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import Segments, longest_of
from ..indexing.segments import to_fibers
from ..pointwise.drivers import contiguous
from .sorting import sort

# A result takes some twenty NumPy passes, and has up to twelve temporaries of 8 bytes at once.
_RESULT_COST, _RESULT_BYTES = 256, 96
_PARTITION_COST = 16
# NumPy partitions narrower items one at a time, which is slower than our sort.
_NARROWEST_PARTITIONED = 4


def quantiles(
    ctx: ExecContext, segments: Segments, fractions: Sequence[float], dtype: DType
) -> Tensor:
    """Gives a row for each fraction, with a column for each fiber."""
    out = ctx.budget.empty((len(fractions), segments.batch * segments.inner), FLOAT64)
    if out.size:
        fibers = to_fibers(ctx, segments)
        entries, length = fibers.matrix, longest_of(ctx, fibers.offsets)
        is_even = 0 < entries.size == length * fibers.batch and length <= TUNING.max_bucket
        if len(fractions) == 1 and is_even and entries.itemsize >= _NARROWEST_PARTITIONED:
            _by_partitioning(ctx, entries.reshape(-1, length), fractions[0], out[0])
        else:
            _by_sorting(ctx, fibers, np.array(fractions, FLOAT64)[:, None], out)
    return contiguous(ctx, out, dtype)


def _by_partitioning(ctx: ExecContext, rows: Tensor, q: float, out: Tensor) -> None:
    count, length = rows.shape
    below, share = divmod((length - 1) * q, 1)
    at, at_once = int(below), max(TUNING.sort_batch_items // length, 1)
    ctx.budget.reserve(min(count, ctx.pool.threads * at_once) * (rows[0].nbytes + _RESULT_BYTES))

    def task(start: int, stop: int) -> None:
        for first in range(start, stop, at_once):
            part = slice(first, min(first + at_once, stop))
            parted = np.partition(rows[part], at)
            # Any NaN is among these last entries, and is then their least.
            high = parted[:, min(at + 1, length - 1) :].min(axis=1)
            out[part] = _between(parted[:, at], high, np.array(share), np.isnan(high))

    ctx.split(task, count, rows.size * _PARTITION_COST + count * _RESULT_COST)


def _by_sorting(ctx: ExecContext, fibers: Segments, q: Tensor, out: Tensor) -> None:
    ordered = sort(ctx, fibers, False).ravel() if fibers.matrix.size else np.zeros(1)
    at_once = max(TUNING.sort_batch_items // len(q), 1)
    ctx.budget.reserve(min(out.size, ctx.pool.threads * at_once * len(q)) * _RESULT_BYTES)

    def task(start: int, stop: int) -> None:
        for first in range(start, stop, at_once):
            end = min(first + at_once, stop)
            starts, lasts = fibers.offsets[first:end], fibers.offsets[first + 1 : end + 1] - 1
            below = np.floor(place := (lasts - starts) * q)
            at = starts + below.astype(INT64)
            low, high, last = (ordered.take(each, mode="clip") for each in (at, at + 1, lasts))
            with np.errstate(invalid="ignore"):  # NaN sorts last.
                has_none = np.isnan(last) | (lasts < starts)
            out[:, first:end] = _between(low, high, place - below, has_none)

    ctx.split(task, fibers.batch, out.size * _RESULT_COST)


def _between(low: Tensor, high: Tensor, share: Tensor, has_none: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        low, high = low.astype(FLOAT64), high.astype(FLOAT64)
        gap = high - low
        # These are NumPy's steps, which never pass either neighbour.
        between = np.where(share < 0.5, low + gap * share, high - gap * (1 - share))
        if not (is_finite := np.isfinite(gap)).all():
            between = np.where(is_finite, between, low * (1 - share) + high * share)
    return np.where(has_none, np.nan, np.where(share > 0, between, low))
