"""Checks indices that were made on the device, without bringing them to the host."""

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor

from ...resources.context import ExecContext
from .casts import contiguous
from .counts import Counts, count_at, counts, quotient
from .memory import MEMORY
from .runtime import Array, kernel, thread_number
from .tensor import DeviceTensor, empty

_RAISE, _CLIP, _WRAP = range(3)
_MODES = {"raise": _RAISE, "clip": _CLIP, "wrap": _WRAP}


def checked_positions(
    ctx: ExecContext, indices: DeviceTensor, size: int | Tensor, mode: str
) -> DeviceTensor | None:
    """An index that is out of range becomes 0, and is noted in `MEMORY.refusals`."""
    sizes = np.asarray(size, INT64)
    if indices.dtype.kind not in "iu" or not np.can_cast(indices.dtype, INT64) or not sizes.all():
        return None
    out = empty(ctx, indices.shape, INT64)
    if out.size:
        given = contiguous(ctx, indices).pointer(indices.dtype)
        limits = counts(sizes), out.size // sizes.size, _MODES[mode]
        flag = MEMORY.refusals.flag(is_needed=mode == "raise")
        _check(ctx, out.size, given, *limits, out.size, out.pointer(), flag)
    return out


@kernel()
def _check(
    indices: Array, sizes: Counts, share: int, mode: int, count: int, out: Array, flag: Array
) -> None:
    """Each size applies to the next `share` indices."""
    at = thread_number()
    if at >= count:
        return
    index, size = np.int64(indices[at]), count_at(sizes, quotient(at, share))
    if 0 <= index < size:
        out[at] = index
    elif mode == _RAISE and not -size <= index < 0:
        out[at], flag[0] = 0, 1
    elif mode == _CLIP:
        out[at] = min(max(index, 0), size - 1)
    else:
        out[at] = index % size
