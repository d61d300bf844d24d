"""Axes: their range, and a value seen along one."""

from math import prod

import numpy as np

from tensorwire._core.dtypes import BOOL, DType, Shape, Tensor
from tensorwire._core.errors import invalid_attribute
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.drivers import canonical_bools, contiguous
from ...kernels.layout import EvenSegments, Segments, even_offsets
from ...resources.context import ExecContext
from .operands import as_tensor, entries
from .tensor_type import TensorType

# The offsets of so few segments are kept with a rule's answer, and counted in no budget.
_MOST_OFFSETS_KEPT = 128


def checked_axis(axis: int, rank: int, name: str = "x") -> int:
    if not -rank <= axis < rank:
        valid = f"use {-rank} to {rank - 1}" if rank else "it has no axes"
        raise invalid_attribute(f"axis={axis} is out of range for <{name}>: {valid}")
    return axis % rank


class Along:
    """A value as segments along one axis, and the way back to its shape. A rule makes it.

    `size` is the length of the axis, or None for the ragged axis. An axis of None takes all
    entries as one fiber.
    """

    def __init__(self, x: TensorType, axis: int | None) -> None:
        self.axis = None if axis is None else checked_axis(axis, x.ndim)
        self._rank, self._is_boolean = x.ndim, x.dtype == BOOL
        if self.axis == 0:
            x = x.as_tensor("x", "for axis 0")
        self._ragged = None if axis is None else x.ragged
        self.offsets = self._ragged.offsets if self._ragged else None
        shape = x.flat_shape
        self.size: int | None
        self.before: Shape
        self.after: Shape
        if self.axis is None:
            self.before, self.size, self.after = (), x.size, ()
        elif self._ragged and self.axis == 1:
            self.before, self.size, self.after = (x.batch,), None, shape[1:]
        else:
            at = self.axis - (self._ragged is not None)
            self.before, self.size, self.after = shape[:at], shape[at], shape[at + 1 :]
        self.inner = prod(self.after)
        # How many segments there are.
        self.count = prod(self.before) if self.inner or self.size is None else 0
        self._kept_offsets: dict[int, Tensor] = {}

    @property
    def place(self) -> str:
        return "in <x>" if self.axis is None else f"on axis {self.axis} of <x>"

    def resized_type(self, dtype: DType, size: int) -> TensorType:
        """With the axis at a new size, which for the ragged axis is the most of each sequence."""
        if self.size is not None:
            return TensorType(dtype, (*self.before, size, *self.after), self._ragged)
        assert self._ragged
        most_steps = min(self._ragged.total, self.count * size)
        return TensorType.sequences(dtype, self.count, most_steps, self.after)

    def reduced_type(self, dtype: DType, keepdims: bool) -> TensorType:
        if self.axis is None:
            return TensorType(dtype, (1,) * self._rank * keepdims)
        shape = (*self.before, *(1,) * keepdims, *self.after)
        return TensorType(dtype, shape, None if self.size is None else self._ragged)

    def even_offsets(self, ctx: ExecContext, length: int) -> Tensor:
        """With this many rows in each segment. A tiny call would notice making them anew."""
        offsets = self._kept_offsets.get(length)
        if offsets is None:
            offsets = even_offsets(ctx, self.count, length)
            if self.count <= _MOST_OFFSETS_KEPT:
                offsets.flags.writeable = False
                self._kept_offsets[length] = offsets
        return offsets

    def in_order(self, ctx: ExecContext, x: Value) -> Tensor:
        """The entries, contiguous, one segment after another. This may copy them."""
        return contiguous(ctx, entries(x))

    def segments(self, ctx: ExecContext, x: Value) -> Segments:
        """This may copy the value, so call it once."""
        data = self.in_order(ctx, x)
        if self._is_boolean:
            data = canonical_bools(ctx, data)
        if self.size is None:
            assert self.offsets is not None
            return Segments(data.reshape(len(data), self.inner), self.offsets)
        offsets = self.even_offsets(ctx, self.size)
        return Segments(data.reshape(self.count * self.size, self.inner), offsets)

    def to_reduce(self, ctx: ExecContext, x: Value) -> Segments | EvenSegments:
        """As `segments`, but with no offsets where all have one length."""
        segments = self.as_stored(ctx, x)
        if self._is_boolean:
            return segments._replace(matrix=canonical_bools(ctx, segments.matrix))
        return segments

    def as_stored(self, ctx: ExecContext, x: Value) -> Segments | EvenSegments:
        """As `to_reduce`, for a driver that takes any byte but 0 as true."""
        data = self.in_order(ctx, x)
        if self.size is None:
            assert self.offsets is not None
            return Segments(data.reshape(len(data), self.inner), self.offsets)
        return EvenSegments(data.reshape(self.count * self.size, self.inner), self.count, self.size)

    def resized(self, rows: Tensor, size: int | Tensor | None = None) -> Value:
        """A result with the axis at a new size, which for the ragged axis is new offsets."""
        if self.size is None:
            offsets = self.offsets if size is None else size
            assert isinstance(offsets, np.ndarray)
            return Ragged._trusted(rows.reshape(len(rows), *self.after), offsets)
        tensor = rows.reshape((*self.before, self.size if size is None else int(size), *self.after))
        return tensor if self.offsets is None else Ragged._trusted(tensor, self.offsets)


class AlongSeveral(Along):
    """Several axes, or none, seen as one, for a reduction. `axis` is None."""

    def __init__(self, x: TensorType, axes: list[int]) -> None:
        if axes and axes[0] < 2:
            x = x.as_tensor("x", "to reduce axis 0 or 1 with another")
        super().__init__(x, None)
        self._axes, self._ragged, self._shape = axes, x.ragged, x.flat_shape
        # These are axes of `entries`.
        self.flat_axes = [axis - (x.ragged is not None) for axis in axes]
        # The axes move to stand before the last of them. Neighbours need no move, and so no copy.
        end = max(self.flat_axes, default=-1) + 1
        kept = [axis for axis in range(end) if axis not in self.flat_axes]
        self._order = [*kept, *self.flat_axes, *range(end, len(self._shape))]
        self.before, self.after = tuple(self._shape[axis] for axis in kept), self._shape[end:]
        self.size, self.inner = prod(self._shape[axis] for axis in self.flat_axes), prod(self.after)
        self.count = prod(self.before) if self.inner else 0

    @property
    def place(self) -> str:
        return f"on axes {self._axes} of <x>"

    @property
    def is_scattered(self) -> bool:
        """Whether `in_order` has entries to move."""
        return self._order != sorted(self._order) and 0 not in self._shape

    def entries(self, x: Value) -> Tensor:
        return entries(x) if self._ragged else as_tensor(x)

    def reduced_type(self, dtype: DType, keepdims: bool) -> TensorType:
        ones = tuple(1 if axis in self.flat_axes else n for axis, n in enumerate(self._shape))
        return TensorType(dtype, ones if keepdims else (*self.before, *self.after), self._ragged)

    def in_order(self, ctx: ExecContext, x: Value) -> Tensor:
        data = self.entries(x)
        return contiguous(ctx, np.moveaxis(data, self._order, [*range(data.ndim)]))


def along_axes(x: TensorType, axis: int | list[int] | None) -> Along:
    """For a reduction, which may take a list of axes."""
    if not isinstance(axis, list):
        return Along(x, axis)
    axes = sorted(checked_axis(each, x.ndim) for each in axis)
    if len(set(axes)) < len(axes):
        raise invalid_attribute(f"axis={axis} names an axis of <x> twice")
    if len(axes) == x.ndim:
        return Along(x, None)
    return Along(x, axes[0]) if len(axes) == 1 else AlongSeveral(x, axes)
