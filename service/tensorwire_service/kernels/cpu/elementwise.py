"""NumPy's own elementwise loops, split over the pool."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor, is_half, promote

from ...resources.work import Work

_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
_ENOUGH_SLABS = 16


def split_slabs(work: Work, task: Callable[[Any], None], shape: Shape, cost: float) -> None:
    """Call task(index) with indices that together cover an array of this shape."""
    if not (shape and work.is_worth_splitting(cost)):
        work.lane.spend(cost)
        task(...)
        return
    long_enough = (axis for axis, size in enumerate(shape) if size >= _ENOUGH_SLABS)
    axis = next(long_enough, shape.index(max(shape)))
    before = (slice(None),) * axis
    work.split(lambda start, stop: task((*before, slice(start, stop))), shape[axis], cost)


def _cost(out: Tensor, *operands: Tensor, moves_bits: bool = False) -> int:
    """NumPy converts halves one at a time, and steps slowly along short or strided rows."""
    tensors = (out, *operands)
    if not moves_bits and any(is_half(x.dtype) for x in tensors):
        return out.size * 64
    is_plain = all(x.ndim == 0 or (x.flags.c_contiguous and x.size == out.size) for x in tensors)
    return out.size * sum(x.itemsize for x in tensors) * (1 if is_plain else 2)


def apply(work: Work, ufunc: np.ufunc, operands: Sequence[Tensor], out: Tensor) -> None:
    """Compute in out's dtype."""

    def task(index: Any) -> None:
        whole = index is ...
        slabs = [x if whole else np.broadcast_to(x, out.shape)[index] for x in operands]
        with np.errstate(all="ignore"):
            ufunc(*slabs, out=out[index], dtype=out.dtype, casting="unsafe")

    if out.size:
        split_slabs(work, task, out.shape, _cost(out, *operands))


def combined(
    work: Work, ufunc: np.ufunc, operands: Sequence[Tensor], shape: Shape, dtype: DType
) -> Tensor:
    out = work.budget.empty(shape, dtype)
    apply(work, ufunc, operands, out)
    return out


def copy_into(work: Work, out: Tensor, source: Tensor) -> None:
    """Copy or cast between arrays of one shape."""

    def task(index: Any) -> None:
        with np.errstate(all="ignore"):
            np.copyto(out[index], source[index], casting="unsafe")

    if out.size:
        split_slabs(work, task, out.shape, _cost(out, source, moves_bits=out.dtype == source.dtype))


def copied(work: Work, x: Tensor, dtype: DType | None = None) -> Tensor:
    out = work.budget.empty(x.shape, x.dtype if dtype is None else dtype)
    copy_into(work, out, x)
    return out


def contiguous(work: Work, x: Tensor, dtype: DType | None = None) -> Tensor:
    """x in C order and aligned, copied only if it is not."""
    flags = x.flags
    ready = flags.c_contiguous and flags.aligned and (dtype is None or x.dtype == dtype)
    return x if ready else copied(work, x, dtype)


def joined_layout(xs: list[Tensor], axis: int) -> tuple[Shape, DType, list[tuple[slice, ...]]]:
    """The shape and dtype of a concatenation, and where each tensor goes in it."""
    bounds = list(accumulate((x.shape[axis] for x in xs), initial=0))
    shape = (*xs[0].shape[:axis], bounds[-1], *xs[0].shape[axis + 1 :])
    places = [(*[slice(None)] * axis, slice(*pair)) for pair in pairwise(bounds)]
    return shape, promote(x.dtype for x in xs), places


def joined(work: Work, xs: list[Tensor], axis: int) -> Tensor:
    shape, dtype, places = joined_layout(xs, axis)
    out = work.budget.empty(shape, dtype)

    def task(start: int, stop: int) -> None:
        for i in range(start, stop):
            copy_into(work, out[places[i]], xs[i])

    work.split(task, len(xs), 2 * out.nbytes)
    return out


def fill_rows(_work: Work, rows: Tensor, chosen: Tensor | None, value: Tensor) -> None:
    """`chosen` is a mask, or None for all."""
    rows[... if chosen is None else chosen] = value


def flat_bits(work: Work, x: Tensor) -> Tensor:
    """x as the flat signed integers that kernels move and order."""
    return contiguous(work, x).ravel().view(_BITS[x.itemsize])
