"""Copies by CuPy, and casts by the interpreter, since CuPy's flush subnormal floats to zero."""

from typing import Any

from tensorwire._core.dtypes import BOOL, DType

from ...resources.context import ExecContext
from ..formula import one_cast
from ..results import joined_layout
from .interpreter import evaluate
from .runtime import xp
from .tensor import AnyTensor, DeviceTensor, empty, fetched


def contiguous(ctx: ExecContext, x: AnyTensor, dtype: DType | None = None) -> DeviceTensor:
    x = fetched(x)
    is_ready = x.bits.flags.c_contiguous and (dtype is None or dtype == x.dtype)
    return x if is_ready else copied_as(ctx, x, dtype)


def copied_as(ctx: ExecContext, x: AnyTensor, dtype: DType | None = None) -> DeviceTensor:
    if dtype is not None and dtype != x.dtype:
        return evaluate(ctx, one_cast(x.dtype, dtype), [x], x.shape, dtype)
    out = empty(ctx, x.shape, x.dtype)
    xp.copyto(out.bits, fetched(x).bits)
    return out


def canonical_bools(ctx: ExecContext, x: AnyTensor) -> DeviceTensor:
    return evaluate(ctx, one_cast(x.dtype, BOOL), [x], x.shape, BOOL)


def joined(ctx: ExecContext, xs: list[Any], axis: int) -> DeviceTensor:
    shape, dtype, places = joined_layout(xs, axis)
    out = empty(ctx, shape, dtype)
    for x, place in zip(xs, places, strict=True):
        ctx.deadline.check()
        out.bits[place] = (fetched(x) if x.dtype == dtype else copied_as(ctx, x, dtype)).bits
    return out
