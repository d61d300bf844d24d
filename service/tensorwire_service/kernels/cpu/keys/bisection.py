"""Finds where values belong in sorted segments, exactly, whatever the dtypes of the two."""

import numpy as np

from tensorwire._core.dtypes import BOOL, FLOAT64, INT64, DType, Tensor, is_float

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...layout import stretches
from ...ordering import Order, order_of
from ..jit import Counts, CountsOut, Items, kernel
from ..parallel.split import segment_at
from ..pointwise.drivers import flat_bits
from ..simd.order import key_of

# So many searches go down a level together, so that their cache misses overlap.
_SEARCHES_AT_ONCE = 64
_PROBE_COST = 8
# A value is held in a few dtypes, with the masks of their comparisons.
_BYTES_TO_CONVERT = 48


def bisection_cost(entries: int, values: int) -> int:
    return _PROBE_COST * values * (1 + entries.bit_length())


def insertion_places(
    ctx: ExecContext, x: Tensor, offsets: Tensor, values: Tensor, slots: Tensor, right: bool
) -> Tensor:
    """Does `np.searchsorted` in segment s of x, for values[slots[s] : slots[s + 1]].

    Both are flat and contiguous. The values take the dtype of x, since x may be a whole column.
    """
    out = ctx.budget.empty(values.shape, INT64)
    x = x.view(np.uint8) if x.dtype == BOOL else x
    bits, order = flat_bits(ctx, x), order_of(x.dtype)
    at_once = min(len(values), ctx.pool.threads * TUNING.stretch)
    ctx.budget.reserve(at_once * (1 + x.itemsize if values.dtype == x.dtype else _BYTES_TO_CONVERT))

    def task(start: int, stop: int) -> None:
        for part in stretches(ctx, stop, start):
            near, goes_after = _neighbours(values[part], x.dtype, right)
            sought = flat_bits(ctx, near), flat_bits(ctx, goes_after)
            _bisect(ctx, bits, offsets, order, *sought, slots, part.start, out[part])

    ctx.split(task, len(values), bisection_cost(len(x) // max(len(offsets) - 1, 1), len(values)))
    return out


def _neighbours(values: Tensor, dtype: DType, right: bool) -> tuple[Tensor, Tensor]:
    """Gives a neighbour of each value in `dtype`, and whether the value goes after its equals."""
    if values.dtype == dtype:
        return values, np.full(len(values), right)
    with np.errstate(all="ignore"):
        if is_float(values.dtype):
            values = values.astype(FLOAT64)
        elif values.dtype == BOOL:
            values = values.astype(np.uint8)
        convert = _as_floats if is_float(dtype) else _as_integers
        near, is_below, is_above = convert(values, dtype)
    return near, ~is_above if right else is_below


def _as_floats(values: Tensor, dtype: DType) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the rounded values, and the masks of those that fell and those that rose."""
    wide = values.astype(FLOAT64, copy=False)
    near = wide.astype(dtype)
    back = near.astype(FLOAT64, copy=False)
    fell, rose = back < wide, back > wide
    if values.dtype.kind in "iu" and values.itemsize == 8:  # Even float64 may have rounded these.
        is_past = wide >= np.iinfo(values.dtype).max + 1
        whole, is_kept = wide.astype(values.dtype), back == wide
        fell |= is_kept & ~is_past & (whole < values)
        rose |= is_kept & (is_past | (whole > values))
    return near, fell, rose


def _as_integers(values: Tensor, dtype: DType) -> tuple[Tensor, Tensor, Tensor]:
    """As `_as_floats`. NaN falls to the greatest integer, and so stays above them all."""
    limits, whole = np.iinfo(dtype), np.floor(values)
    is_low, is_high = whole < limits.min, ~(whole < limits.max + 1)
    near = whole.astype(dtype)
    near[is_low], near[is_high] = limits.min, limits.max
    return near, is_high | ((whole < values) & ~is_low), is_low


@kernel(warm=["int32 int32 int8", "int64 int64 int8"])
def _bisect(
    bits: Items,
    offsets: Counts,
    order: Order,
    sought: Items,
    goes_after: Items,
    slots: Counts,
    start: int,
    out: CountsOut,
) -> None:
    stop = start + len(out)
    for segment in range(segment_at(slots, start), segment_at(slots, stop - 1) + 1):
        entries = bits[offsets[segment] : offsets[segment + 1]]
        first, end = max(slots[segment], start) - start, min(slots[segment + 1], stop) - start
        for top in range(first, end, _SEARCHES_AT_ONCE):
            places = out[top : min(top + _SEARCHES_AT_ONCE, end)]
            for i in range(len(places)):
                places[i] = 0
            # Each answer is among this many places, from places[i] on.
            candidates = len(entries) + 1
            while candidates > 1:
                half = candidates // 2
                for i in range(len(places)):
                    key = key_of(sought[np.uint64(top + i)], order)
                    probe = key_of(entries[np.uint64(places[i] + half - 1)], order)
                    passes = (probe < key) | ((probe == key) & goes_after[np.uint64(top + i)])
                    places[i] += half * passes
                candidates -= half
