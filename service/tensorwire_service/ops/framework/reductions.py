"""The rule that the ops which reduce an axis share, and what they do about empty segments."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, DType, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.values import Value

from ...kernels.drivers import extremes, fill_rows, is_in_gpu_worker, reduce_axes, sums
from ...kernels.layout import tabulated
from ...resources.context import ExecContext
from .axis import Along, AlongSeveral, along_axes
from .inference import Inferred
from .operands import scalar_as
from .stretches import first_where
from .tensor_type import TensorType

How: TypeAlias = Literal["sum", "mean", "max", "min", "argmax", "argmin"]


class Reduction(NamedTuple):
    how: How
    along: Along
    out: TensorType
    # What an empty segment gives. Without it, only a sum may have one.
    fill: Tensor | None

    def of(self, ctx: ExecContext, x: Value) -> Value:
        along, how = self.along, self.how
        if type(along) is AlongSeveral and along.is_scattered and not is_in_gpu_worker(ctx):
            return self.out.holding(reduce_axes(ctx, along.entries(x), along.flat_axes, how))
        segments = along.to_reduce(ctx, x)
        if how in ("sum", "mean"):
            return self.result(ctx, sums(ctx, segments, mean=how == "mean"))
        largest, wants_places = how in ("max", "argmax"), how in ("argmax", "argmin")
        values, places = extremes(ctx, segments, largest, wants_places=wants_places)
        return self.result(ctx, places if wants_places else values)

    def result(self, ctx: ExecContext, rows: Tensor) -> Value:
        """From a kernel's row for each segment."""
        along = self.along
        if along.size is None and self.how != "sum":
            assert along.offsets is not None
            fill_empty_rows(ctx, rows, along.offsets, self.fill)
        elif along.size == 0 and self.fill is not None:
            fill_rows(ctx, rows, None, self.fill)
        return self.out.holding(rows)


def reducing(
    how: How,
    x: TensorType,
    dtype: DType,
    axis: int | list[int] | None,
    keepdims: bool,
    fill: Scalar | None,
) -> Inferred[Reduction]:
    along = along_axes(x, axis)
    if fill is None and along.size == 0 and how != "sum":
        raise invalid_input(f"there are no entries {along.place}, so row 0 is empty; give fill")
    out = along.reduced_type(dtype, keepdims)
    reduction = Reduction(how, along, out, None if fill is None else scalar_as(dtype, fill, "fill"))
    return Inferred(out, cost=x.nbytes + out.nbytes, scratch=0, details=reduction)


def fill_empty_rows(ctx: ExecContext, rows: Tensor, offsets: Tensor, fill: Tensor | None) -> None:
    starts, ends = offsets[:-1], offsets[1:]

    def is_empty(part: slice) -> Tensor:
        return np.asarray(starts[part] == ends[part])

    if (row := first_where(ctx, len(starts), is_empty)) is None:
        return
    if fill is None:
        raise invalid_input(f"row {row} of <x> is empty; give fill")
    fill_rows(ctx, rows, tabulated(ctx, len(starts), is_empty, BOOL), fill)
