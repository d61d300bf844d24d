"""What a rule knows of a value: its dtype and shape, and never its entries."""

import weakref
from math import prod
from typing import Any

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import Value

from ..resources.lane import Lane

# By the identity of a stored column's offsets, which never change, and for as long as they live.
_LONGEST_STORED: dict[int, int] = {}


class RaggedAxis:
    """`count` sequences, of `total` steps in all.

    Only a value that exists has `offsets`, or one that will share them. Without them, the lengths
    are taken to be whatever the op needs, and the sizes that follow from them are bounds.
    """

    __slots__ = ("_is_stored", "_lane", "_longest", "count", "may_be_fewer", "offsets", "total")

    def __init__(
        self,
        count: int,
        total: int,
        offsets: Tensor | None = None,
        lane: Lane | None = None,
        is_stored: bool = False,
    ) -> None:
        self.count, self.total, self.offsets = count, total, offsets
        # Whether entries decide the number of sequences too, so that `count` is a bound.
        self.may_be_fewer = False
        self._lane, self._is_stored = lane, is_stored
        self._longest = _LONGEST_STORED.get(id(offsets))

    @classmethod
    def even(cls, count: int, length: int) -> "RaggedAxis":
        axis = cls(count, count * length)
        axis._longest = length if count else 0
        return axis

    def _read_offsets(self) -> Tensor:
        assert self.offsets is not None
        if self._lane:  # A stored table can have so many that one pass is real work.
            self._lane.spend(2 * self.offsets.nbytes)
        return self.offsets

    def lengths(self) -> Tensor:
        offsets = self._read_offsets()
        lengths: Tensor = offsets[1:] - offsets[:-1]
        return lengths

    @property
    def longest(self) -> int:
        if self._longest is None:
            if self.offsets is None:
                return self.total
            self._longest = int(self.lengths().max()) if self.count else 0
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
        return np.array_equal(self._read_offsets(), other.offsets)


class Spec:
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
        # As a value's own, so with None on the ragged axis.
        self.shape: tuple[Any, ...] = (
            flat_shape if ragged is None else (ragged.count, None, *flat_shape[1:])
        )
        self.ndim = len(self.shape)
        self.size = prod(flat_shape)

    @classmethod
    def of(cls, value: Value, lane: Lane | None = None, is_stored: bool = False) -> "Spec":
        if not isinstance(value, Ragged):
            return cls(value.dtype, value.shape, is_stored=is_stored)
        values, offsets = value.values, value.offsets
        axis = RaggedAxis(len(offsets) - 1, len(values), offsets, lane, is_stored)
        return cls(values.dtype, values.shape, axis, is_stored=is_stored)

    @classmethod
    def sequences(cls, dtype: DType, count: int, most_steps: int, element: Shape = ()) -> "Spec":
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

    def with_dtype(self, dtype: DType) -> "Spec":
        return Spec(dtype, self.flat_shape, self.ragged, is_bound=self.is_bound)

    def flattened(self) -> "Spec":
        return Spec(self.dtype, (self.size,))

    def as_tensor(self, name: str, purpose: str = "") -> "Spec":
        """Refuses a ragged value, unless its sequences have one length."""
        if self.ragged is None:
            return self
        length = self.ragged.common_length
        if length is None:
            lengths = self.ragged.lengths()
            row = int(np.argmax(lengths != lengths[0]))
            raise invalid_input(
                f"<{name}> must be a tensor{purpose and ' '}{purpose}, but row 0 has length "
                f"{lengths[0]} and row {row} has {lengths[row]}; pad it with unpack"
            )
        shape = (self.ragged.count, length, *self.flat_shape[1:])
        return Spec(self.dtype, shape, is_stored=self.is_stored)

    def as_ragged(self, name: str) -> "Spec":
        if self.ragged is not None:
            return self
        if self.ndim < 2:
            raise invalid_input(
                f"<{name}> must be a batch of sequences: ragged, or of rank 2 or more"
            )
        axis = RaggedAxis.even(*self.flat_shape[:2])
        return Spec(self.dtype, (axis.total, *self.flat_shape[2:]), axis)

    def holding(self, entries: Tensor) -> Value:
        """The value with these entries, for an exact spec whose offsets are at hand."""
        tensor = entries.reshape(self.flat_shape)
        if self.ragged is None:
            return tensor
        assert self.ragged.offsets is not None
        return Ragged._trusted(tensor, self.ragged.offsets)

    def describes(self, value: Value) -> bool:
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
        return f"{self.dtype} {self.shape}".replace("None", "ragged")


def check_same_batch(x: Spec, other: Spec, name: str) -> None:
    if other.ndim == 0 or other.batch != x.batch:
        raise invalid_input(f"<{name}> needs a row for each of the {x.batch} of <x>")


def check_integers(x: Spec, name: str) -> None:
    """Floats pass, since only their entries tell whether they are whole."""
    if x.dtype.kind == "b":
        raise invalid_input(f"<{name}> must hold integers, not booleans")
