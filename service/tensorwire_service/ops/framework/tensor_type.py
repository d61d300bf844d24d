"""What a rule knows of a value: its dtype and shape, and never its entries."""

import weakref
from math import prod
from typing import Any

from tensorwire._core.dtypes import NAMES, DType, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ...kernels.layout import longest_of
from ...resources.context import UNCOUNTED, ExecContext
from .stretches import first_where

# The key is the id of a stored column's offsets, which never change. An entry dies with them.
_LONGEST_STORED: dict[int, int] = {}
# The type of so few sequences holds nothing of its request, so a prepared step may keep it.
FEW_SEQUENCES = 8


class RaggedAxis:
    """`count` sequences, of `total` steps in all.

    Only a value that exists has `offsets`, or one that will share them. Without them, the lengths
    are taken to be whatever the op needs, and the sizes that follow from them are bounds. A table
    can have so many that reading them is real work, which is counted in `ctx`.
    """

    __slots__ = ("_ctx", "_is_stored", "_longest", "count", "may_be_fewer", "offsets", "total")

    def __init__(
        self,
        count: int,
        total: int,
        offsets: Tensor | None = None,
        ctx: ExecContext | None = None,
        is_stored: bool = False,
    ) -> None:
        self.count, self.total, self.offsets = count, total, offsets
        # Whether entries decide the number of sequences too, so that `count` is a bound.
        self.may_be_fewer = False
        self._ctx, self._is_stored = ctx, is_stored
        self._longest = _LONGEST_STORED.get(id(offsets))

    @classmethod
    def even(cls, count: int, length: int) -> "RaggedAxis":
        axis = cls(count, count * length)
        axis._longest = length if count else 0
        return axis

    @property
    def longest(self) -> int:
        if self._longest is None:
            if self.offsets is None:
                return self.total
            assert self._ctx
            self._longest = longest_of(self._ctx, self.offsets)
            if self._is_stored:  # Embeddings that pandas saved are ragged, and asked on every call.
                _LONGEST_STORED[id(self.offsets)] = self._longest
                weakref.finalize(self.offsets, _LONGEST_STORED.pop, id(self.offsets), None)
        return self._longest

    @property
    def common_length(self) -> int | None:
        """The length that all the sequences have, if they do."""
        length, spare = divmod(self.total, self.count or 1)
        return length if self.offsets is None or (not spare and self.longest == length) else None

    def all_have_length(self, length: int) -> bool:
        return self.offsets is None or not self.count or self.common_length == length

    def matches(self, other: "RaggedAxis") -> bool:
        if self.count != other.count:
            return False
        if self.offsets is None or other.offsets is None or self.offsets is other.offsets:
            return True
        return self.total == other.total and self.first_difference(other) is None

    def length_of(self, row: int) -> int:
        assert self.offsets is not None
        return int(self.offsets[row + 1] - self.offsets[row])

    def first_difference(self, other: "RaggedAxis") -> int | None:
        """The first row whose length is not the other's, of as many rows."""
        assert self._ctx and self.offsets is not None and other.offsets is not None
        ours, theirs = self.offsets[1:], other.offsets[1:]
        return first_where(self._ctx, self.count, lambda part: ours[part] != theirs[part])

    def first_uneven(self) -> int | None:
        """The first row whose length is not that of row 0."""
        assert self._ctx and self.offsets is not None
        starts, ends, first = self.offsets[:-1], self.offsets[1:], self.length_of(0)
        return first_where(self._ctx, self.count, lambda part: ends[part] - starts[part] != first)


class TensorType:
    """A tensor of shape `flat_shape`, or a ragged value whose `values` have that shape.

    With `is_bound`, entries decide the sizes, and these are the most that they can be.
    """

    __slots__ = ("dtype", "flat_shape", "is_bound", "is_stored", "ndim", "ragged", "shape", "size")

    def __init__(
        self,
        dtype: DType,
        flat_shape: Shape,
        ragged: RaggedAxis | None = None,
        *,
        is_bound: bool = False,
        is_stored: bool = False,
    ) -> None:
        self.dtype, self.flat_shape, self.ragged = dtype, flat_shape, ragged
        self.is_bound = is_bound
        # Whether it is a table's column, whose indexes cost a request nothing.
        self.is_stored = is_stored
        # Like a value's shape, this has None on the ragged axis.
        self.shape: tuple[Any, ...] = (
            flat_shape if ragged is None else (ragged.count, None, *flat_shape[1:])
        )
        self.ndim = len(self.shape)
        self.size = prod(flat_shape)

    @classmethod
    def of(
        cls, value: Value, ctx: ExecContext | None = None, is_stored: bool = False
    ) -> "TensorType":
        if not isinstance(value, Ragged):
            return cls(value.dtype, value.shape, is_stored=is_stored)
        values, offsets = value.values, value.offsets
        if len(value) <= FEW_SEQUENCES:
            offsets, ctx = offsets.copy(), UNCOUNTED
        axis = RaggedAxis(len(value), len(values), offsets, ctx, is_stored)
        return cls(values.dtype, values.shape, axis, is_stored=is_stored)

    @classmethod
    def sequences(
        cls, dtype: DType, count: int, most_steps: int, element: Shape = ()
    ) -> "TensorType":
        """A ragged result whose lengths the entries decide, with at most so many steps in all."""
        return cls(dtype, (most_steps, *element), RaggedAxis(count, most_steps), is_bound=True)

    @property
    def nbytes(self) -> int:
        """Of the entries alone: offsets are often shared."""
        return self.size * self.dtype.itemsize

    @property
    def batch(self) -> int:
        size: int = self.shape[0]
        return size

    def with_dtype(self, dtype: DType) -> "TensorType":
        return TensorType(dtype, self.flat_shape, self.ragged, is_bound=self.is_bound)

    def flattened(self) -> "TensorType":
        return TensorType(self.dtype, (self.size,))

    def as_tensor(self, name: str, purpose: str = "") -> "TensorType":
        """Refuses a ragged value, unless its sequences have one length."""
        if self.ragged is None:
            return self
        length = self.ragged.common_length
        if length is None:
            row, length_of = self.ragged.first_uneven() or 0, self.ragged.length_of
            raise invalid_input(
                f"<{name}> must be a tensor{purpose and ' '}{purpose}, but row 0 has length "
                f"{length_of(0)} and row {row} has {length_of(row)}; pad it with unpack"
            )
        shape = (self.ragged.count, length, *self.flat_shape[1:])
        return TensorType(self.dtype, shape, is_stored=self.is_stored)

    def as_ragged(self, name: str) -> "TensorType":
        if self.ragged is not None:
            return self
        if self.ndim < 2:
            raise invalid_input(
                f"<{name}> must be a batch of sequences: ragged, or of rank 2 or more"
            )
        axis = RaggedAxis.even(*self.flat_shape[:2])
        return TensorType(self.dtype, (axis.total, *self.flat_shape[2:]), axis)

    def holding(self, entries: Tensor) -> Value:
        """The value with these entries, for an exact type whose offsets are at hand."""
        tensor = entries.reshape(self.flat_shape)
        if self.ragged is None:
            return tensor
        assert self.ragged.offsets is not None
        return Ragged._trusted(tensor, self.ragged.offsets)

    def describes(self, value: Value) -> bool:
        if value.shape == self.flat_shape and self.ragged is None:  # The usual case, quickly.
            return value.dtype == self.dtype
        if isinstance(value, Ragged):
            if self.ragged is None or len(value) > self.ragged.count:
                return False
            if len(value) < self.ragged.count and not self.ragged.may_be_fewer:
                return False
            value = value.values
        elif self.ragged is not None:
            return False
        if value.dtype != self.dtype:
            return False
        if not self.is_bound or value.ndim != len(self.flat_shape):
            return value.shape == self.flat_shape
        return all(size <= most for size, most in zip(value.shape, self.flat_shape, strict=True))

    def __repr__(self) -> str:
        return f"{NAMES.get(self.dtype, self.dtype)} {self.shape}".replace("None", "ragged")


def check_same_batch(x: TensorType, other: TensorType, name: str) -> None:
    if other.ndim == 0 or other.batch != x.batch:
        raise invalid_input(f"<{name}> needs a row for each of the {x.batch} of <x>")


def check_integers(x: TensorType, name: str) -> None:
    """Floats pass, since only their entries tell whether they are whole."""
    if x.dtype.kind == "b":
        raise invalid_input(f"<{name}> must hold integers, not booleans")
