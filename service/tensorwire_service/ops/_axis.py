"""Axes: their range, and a value seen along one."""

from math import prod

import numpy as np

from tensorwire._core.dtypes import BOOL, Shape, Tensor
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.numbers import Scalar
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..kernels.drivers import contiguous, fill_rows, truths
from ..kernels.layout import Segments, even_offsets
from ..resources.work import Work
from ._operands import as_tensor, entries, scalar_as


def checked_axis(axis: int, rank: int, name: str = "x") -> int:
    if not -rank <= axis < rank:
        valid = f"use {-rank} to {rank - 1}" if rank else "it has no axes"
        raise invalid_attribute(f"axis={axis} is out of range for <{name}>: {valid}")
    return axis % rank


class Along:
    """A value as segments along one axis, and the way back to its shape.

    `size` is the length of the axis, or None for the ragged axis. An axis of None takes all
    entries as one lane.
    """

    def __init__(self, work: Work, x: Value, axis: int | None) -> None:
        self._work = work
        self.axis = None if axis is None else checked_axis(axis, x.ndim)
        self._rank = x.ndim
        if self.axis == 0:
            x = as_tensor(x, "x", "for axis 0")
        self._entries = entries(x)
        self._offsets = x.offsets if isinstance(x, Ragged) and axis is not None else None
        shape = self._entries.shape
        self.size: int | None
        self.before: Shape
        self.after: Shape
        if self.axis is None:
            self.before, self.size, self.after = (), self._entries.size, ()
        elif self._offsets is not None and self.axis == 1:
            self.before, self.size, self.after = (len(x),), None, shape[1:]
        else:
            at = self.axis - (self._offsets is not None)
            self.before, self.size, self.after = shape[:at], shape[at], shape[at + 1 :]

    def segments(self) -> Segments:
        """This may copy the value, so call it once."""
        data, inner = contiguous(self._work, self._entries), prod(self.after)
        if data.dtype == BOOL:
            data = truths(self._work, data)
        if self.size is None:
            assert self._offsets is not None
            return Segments(data.reshape(len(data), inner), self._offsets)
        count = prod(self.before) if inner else 0
        offsets = even_offsets(self._work, count, self.size)
        return Segments(data.reshape(count * self.size, inner), offsets)

    @property
    def place(self) -> str:
        return "in <x>" if self.axis is None else f"on axis {self.axis} of <x>"

    def resized(self, rows: Tensor, size: int | Tensor | None = None) -> Value:
        """A result with the axis at a new size, which for the ragged axis is new offsets."""
        if self.size is None:
            offsets = self._offsets if size is None else size
            assert isinstance(offsets, np.ndarray)
            return Ragged._trusted(rows.reshape(len(rows), *self.after), offsets)
        return self._shaped(rows, (self.size if size is None else int(size),))

    def reduced(self, rows: Tensor, keepdims: bool) -> Value:
        if self.axis is None:
            return rows.reshape((1,) * self._rank * keepdims)
        return self._shaped(rows, (1,) * keepdims)

    def _shaped(self, rows: Tensor, middle: Shape) -> Value:
        tensor = rows.reshape((*self.before, *middle, *self.after))
        if self._offsets is None or self.size is None:
            return tensor
        return Ragged._trusted(tensor, self._offsets)

    def fill_empty(self, rows: Tensor, fill: Scalar | None) -> None:
        """Give each empty segment's result, or refuse."""
        if self.size is None:
            assert self._offsets is not None
            fill_empty_rows(self._work, rows, self._offsets, fill)
        elif fill is not None:
            value = scalar_as(rows.dtype, fill, "fill")
            if not self.size:
                fill_rows(self._work, rows, None, value)
        elif not self.size:
            raise invalid_input(f"there are no entries {self.place}, so row 0 is empty; give fill")


def fill_empty_rows(work: Work, rows: Tensor, offsets: Tensor, fill: Scalar | None) -> None:
    is_empty = offsets[1:] == offsets[:-1]
    if fill is not None:
        fill_rows(work, rows, is_empty, scalar_as(rows.dtype, fill, "fill"))
    elif is_empty.any():
        raise invalid_input(f"row {is_empty.argmax()} of <x> is empty; give fill")
