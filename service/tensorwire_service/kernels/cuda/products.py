"""Matrix products by CuPy, tile by tile, so that a table is never converted whole."""

import numpy as np

from tensorwire._core.dtypes import FLOAT32, INT64, DType, Tensor, is_float, is_half

from ...resources.context import ExecContext
from ..cpu import backend as on_cpu
from ..layout import Exclusions, even_offsets, lengths_of
from ..results import product_shape
from .casts import contiguous, joined
from .interpreter import computed
from .moving import pick, take, take_runs
from .runtime import Array, sized, xp
from .tensor import AnyTensor, DeviceTensor, empty, fetched, segments_of
from .topk import best_entries, kept

_TILE_ITEMS = sized(1 << 26, 96)
_TILE_SIDE = sized(4096, 3)

Best = tuple[DeviceTensor, DeviceTensor]


def multiplied(ctx: ExecContext, x: AnyTensor, y: AnyTensor, dtype: DType) -> AnyTensor:
    if not is_float(dtype):  # Such a plan comes here only if its rules could not foresee that.
        return on_cpu.multiplied(ctx, np.asarray(x), np.asarray(y), dtype)
    x, y = _widened(ctx, fetched(x), dtype), fetched(y)
    if y.dtype == dtype == x.dtype:
        return _product(ctx, x, y, dtype)
    out, width = empty(ctx, product_shape(x.shape, y.shape), dtype), _width(x)
    for left in range(0, out.shape[-1], width):
        used = slice(left, left + width)
        out.bits[..., used] = _product(ctx, x, y[..., used], dtype).bits
    return out


def _width(x: DeviceTensor) -> int:
    return max(_TILE_ITEMS // max(*x.shape[-2:], 1), _TILE_SIDE)


def _widened(ctx: ExecContext, x: DeviceTensor, dtype: DType) -> DeviceTensor:
    """Casts x to the dtype that a product of `dtype` is computed in. A transpose stays one."""
    computed_as = FLOAT32 if is_half(dtype) else dtype
    if x.dtype == computed_as:
        return x
    if x.bits.flags.f_contiguous:
        return contiguous(ctx, x.T, computed_as).T
    return contiguous(ctx, x, computed_as)


def _product(ctx: ExecContext, x: DeviceTensor, y: DeviceTensor, dtype: DType) -> DeviceTensor:
    """x is widened already."""
    ctx.deadline.check()
    out = empty(ctx, product_shape(x.shape, y.shape), x.dtype)
    if x.shape[-1]:
        xp.matmul(_floats(x), _floats(_widened(ctx, y, dtype)), out=_floats(out))
    else:
        out.bits.fill(0)
    return contiguous(ctx, out, dtype)


def _floats(x: DeviceTensor) -> Array:
    return x.bits.view(x.dtype)


def best_products(
    ctx: ExecContext,
    x: AnyTensor,
    y: AnyTensor,
    dtype: DType,
    slots: Tensor,
    largest: bool,
    exclusions: Exclusions | None,
) -> tuple[AnyTensor, AnyTensor]:
    if not is_float(dtype):
        x, y = np.asarray(x), np.asarray(y)
        return on_cpu.best_products(ctx, x, y, dtype, slots, largest, exclusions)
    found = slots if exclusions is None else exclusions.widened(ctx, slots)
    x, y, most = _widened(ctx, fetched(x), dtype), fetched(y), int(lengths_of(ctx, found).max())
    stripes = [
        _best_of_stripe(ctx, x[top : top + _TILE_SIDE], y, dtype, most, largest)
        for top in range(0, len(x), _TILE_SIDE)
    ]
    values, places = (joined(ctx, list(each), 0).ravel() for each in zip(*stripes, strict=True))
    if exclusions is None:
        return values, places
    starts = even_offsets(ctx, len(x), most)[:-1]
    values, places = (take_runs(ctx, each, starts, found) for each in (values, places))
    chosen = kept(ctx, exclusions, places, found, slots)
    return take(ctx, values, chosen), take(ctx, places, chosen)


def _best_of_stripe(
    ctx: ExecContext, x: DeviceTensor, y: DeviceTensor, dtype: DType, k: int, largest: bool
) -> Best:
    """Each tile's best are merged into the best so far, which come first and so win ties."""
    width = max(_width(x), k)
    values, places = _best_of_rows(ctx, _product(ctx, x, y[:, :width], dtype), k, largest)
    for left in range(width, y.shape[1], width):
        scores = _product(ctx, x, y[:, left : left + width], dtype)
        new_values, new_places = _best_of_rows(ctx, scores, min(k, scores.shape[1]), largest)
        del scores
        new_places = computed(ctx, ("add", new_places, left), new_places.shape, INT64)
        values, chosen = _best_of_rows(ctx, joined(ctx, [values, new_values], 1), k, largest)
        both = joined(ctx, [places, new_places], 1)
        rows = segments_of(both.reshape(-1, 1), even_offsets(ctx, len(both), both.shape[1]))
        places = pick(ctx, rows, chosen.reshape(-1, 1), even_offsets(ctx, len(x), k))
        places = places.reshape(len(x), k)
    return values, places


def _best_of_rows(ctx: ExecContext, matrix: DeviceTensor, k: int, largest: bool) -> Best:
    rows, columns = matrix.shape
    segments = segments_of(matrix.reshape(-1, 1), even_offsets(ctx, rows, columns))
    values, places = best_entries(ctx, segments, even_offsets(ctx, rows, k), largest, None)
    return values.reshape(rows, k), places.reshape(rows, k)
