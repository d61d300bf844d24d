"""Copies, casts and the arithmetic of positions: by our loops if they suit, and else by NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor, is_float, is_half

from ....resources.context import ExecContext
from ....resources.tuning import TUNING
from ...formula import one_cast, one_operation
from ...results import joined_layout
from ..parallel.split import split_slabs
from .copying import copy_in_tiles, join_rows
from .interpreter import evaluate

_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
# NumPy converts an item from or to a half in software.
_HALF_COST = 64
# Up to this many parts of a join are each shared among threads. More are handed out whole.
_FEW_PARTS = 16


def _cost(out: Tensor, *operands: Tensor, moves_bits: bool = False) -> int:
    """NumPy converts halves one at a time, and steps slowly along short or strided rows."""
    tensors = (out, *operands)
    if not moves_bits and any(is_half(x.dtype) for x in tensors):
        return out.size * _HALF_COST
    is_plain = all(x.ndim == 0 or (x.flags.c_contiguous and x.size == out.size) for x in tensors)
    return out.size * sum(x.itemsize for x in tensors) * (1 if is_plain else 2)


def apply_into(ctx: ExecContext, ufunc: np.ufunc, operands: Sequence[Tensor], out: Tensor) -> None:
    """Compute in out's dtype."""

    def task(index: Any) -> None:
        whole = index is ...
        slabs = [x if whole else np.broadcast_to(x, out.shape)[index] for x in operands]
        with np.errstate(all="ignore"):
            ufunc(*slabs, out=out[index], dtype=out.dtype, casting="unsafe")

    if out.size:
        split_slabs(ctx, task, out.shape, _cost(out, *operands))


def apply_ufunc(
    ctx: ExecContext, ufunc: np.ufunc, operands: Sequence[Tensor], shape: Shape, dtype: DType
) -> Tensor:
    operation = "true_divide" if ufunc is np.true_divide else ufunc.__name__
    formula = one_operation(operation, tuple(x.dtype for x in operands), dtype)
    return evaluate(ctx, formula, operands, shape, dtype)


def copy_into(ctx: ExecContext, out: Tensor, source: Tensor) -> None:
    """Copy or cast between arrays of one shape."""

    def task(index: Any) -> None:
        with np.errstate(all="ignore"):
            np.copyto(out[index], source[index], casting="unsafe")

    moves_bits = out.dtype == source.dtype
    if moves_bits and out.nbytes >= TUNING.min_tiled_copy_bytes and copy_in_tiles(ctx, out, source):
        return
    if out.size:
        split_slabs(ctx, task, out.shape, _cost(out, source, moves_bits=moves_bits))


def copied(ctx: ExecContext, x: Tensor, dtype: DType | None = None) -> Tensor:
    if dtype is not None and dtype != x.dtype and is_float(dtype):
        return evaluate(ctx, one_cast(x.dtype, dtype), [x], x.shape, dtype)
    out = ctx.budget.empty(x.shape, x.dtype if dtype is None else dtype)
    copy_into(ctx, out, x)
    return out


def converted(ctx: ExecContext, x: Tensor, dtype: DType) -> Tensor:
    """Casts a tile on the calling thread. The caller has reserved its memory."""
    if x.dtype == dtype:
        return x
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return converted(ctx, x.T, dtype).T
    return copied(ctx.for_tile(), x, dtype)


def contiguous(ctx: ExecContext, x: Tensor, dtype: DType | None = None) -> Tensor:
    flags = x.flags
    ready = flags.c_contiguous and flags.aligned and (dtype is None or x.dtype == dtype)
    return x if ready else copied(ctx, x, dtype)


def joined(ctx: ExecContext, xs: list[Tensor], axis: int) -> Tensor:
    shape, dtype, places = joined_layout(xs, axis)
    out = ctx.budget.empty(shape, dtype)
    if out.nbytes >= TUNING.min_tiled_copy_bytes and join_rows(ctx, out, xs, axis):
        return out

    def task(start: int, stop: int) -> None:
        for i in range(start, stop):
            copy_into(ctx, out[places[i]], xs[i])

    if ctx.is_worth_splitting(2 * out.nbytes) and len(xs) > _FEW_PARTS:
        ctx.split(task, len(xs), 2 * out.nbytes)
    else:  # Each copy spends its own cost.
        task(0, len(xs))
    return out


def fill_rows(ctx: ExecContext, rows: Tensor, chosen: Tensor | None, value: Tensor) -> None:
    def task(index: Any) -> None:
        if chosen is None:
            rows[index] = value
        else:
            rows[index][chosen if index is ... else chosen[index[0]]] = value

    if chosen is None or chosen.any():
        split_slabs(ctx, task, rows.shape, rows.nbytes)


def flat_bits(ctx: ExecContext, x: Tensor) -> Tensor:
    """Gives x as the flat signed integers that kernels move and order."""
    return contiguous(ctx, x).ravel().view(_BITS[x.itemsize])
