"""Checks indices that were made on the device, without bringing them to the host."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.context import ExecContext
from .casts import contiguous
from .counts import Counts, count_at, counts
from .runtime import Array, kernel, thread_number
from .tensor import DeviceTensor, empty, fetched

_RAISE, _CLIP, _WRAP = range(3)
_MODES = {"raise": _RAISE, "clip": _CLIP, "wrap": _WRAP}


def checked_positions(
    ctx: ExecContext, indices: DeviceTensor, size: int | Tensor, mode: str
) -> DeviceTensor | None:
    """Gives None if the host has to check: an index is out of range, or beyond int64."""
    if indices.dtype.kind not in "iu" or not np.can_cast(indices.dtype, INT64):
        return None
    out, sizes = empty(ctx, indices.shape, INT64), np.asarray(size, INT64)
    if not out.size:
        return out
    flag = fetched(np.zeros(1, INT64))
    limits = (counts(sizes), out.size // sizes.size, _MODES[mode])
    _check(ctx, out.size, contiguous(ctx, indices).numbers, *limits, out.size, out.flat, flag.flat)
    return None if np.asarray(flag).any() else out


@kernel()
def _check(
    indices: Array, sizes: Counts, share: int, mode: int, count: int, out: Array, flag: Array
) -> None:
    """Each size applies to the next `share` indices."""
    at = thread_number()
    if at >= count:
        return
    index, size = np.int64(indices[at]), count_at(sizes, at // share)
    if size == 0 or (mode == _RAISE and not -size <= index < size):
        flag[0] = 1
    elif mode == _CLIP:
        out[at] = min(max(index, 0), size - 1)
    else:
        out[at] = index % size
