"""What the implementations share: their registration, and lazy stand-ins for shapes and dtypes."""

import dis
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from .. import ops
from .._core.expressions import NUMPY_FUNCTIONS, Operators
from .._core.lazy import Lazy

F = TypeVar("F", bound=Callable[..., Any])


def implements(*functions: Callable[..., Any]) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        NUMPY_FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class DTypeOf(Lazy):
    """`x.dtype`, which serves as another function's `dtype`."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __repr__(self) -> str:
        return f"{self.x!r}.dtype"


class PerAxis(Lazy):
    """A tuple with an item for each axis of `x`, whose rank is not known yet."""

    def __init__(self, x: Any, item: Callable[[Any, int], Any], name: str) -> None:
        self.x, self._item, self._name = x, item, name

    def __getitem__(self, axis: int) -> Any:
        return self._item(self.x, axis.__index__())

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Python does not tell an iterable how many names `n, d = x.shape` has, but its code does.
        frame = sys._getframe(1)
        opcode, rank = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        if dis.opname[opcode] != "UNPACK_SEQUENCE":
            raise TypeError(f"the length of {self!r} is not known until the plan runs; index it")
        checked = ops.ensure_rank(self.x, rank=rank)
        return iter([self._item(checked, axis) for axis in range(rank)])

    def __repr__(self) -> str:
        return self._name.format(repr(self.x))


class Sizes(Lazy):
    """A shape of unknown length, such as `x.shape[1:] + (4,)`, as a vector."""

    def __init__(self, vector: Any) -> None:
        self.vector = vector

    def __repr__(self) -> str:
        return repr(self.vector)

    def __add__(self, other: "Sizes | tuple[Any, ...]") -> "Sizes":
        return Sizes(ops.concat(self.vector, size_vector(other)))

    def __radd__(self, other: tuple[Any, ...]) -> "Sizes":
        return Sizes(ops.concat(size_vector(other), self.vector))


class Shape(PerAxis, Sizes):
    def __init__(self, x: Any) -> None:
        PerAxis.__init__(self, x, lambda x, axis: ops.size(x, axis=axis), "{}.shape")
        Sizes.__init__(self, ops.shape(x))

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)
        start, stop = key.start or 0, key.stop
        if key.step is None and (start < 0) == (stop is None or stop < 0):
            return tuple(self[axis] for axis in range(start, stop or 0))
        return Sizes(self.vector[key])


def sizes(shape: Any) -> Any:
    """Convert a shape in any of NumPy's spellings to an op's attribute."""
    if isinstance(shape, Sizes):
        return shape.vector
    return list(shape) if isinstance(shape, tuple | list | np.ndarray) else [shape]


def size_vector(shape: Any) -> Any:
    given = sizes(shape)
    if isinstance(given, Operators):
        return given
    return ops.stack(given) if given else np.empty(0, np.int64)


def cast(x: Any, dtype: Any) -> Any:
    """A dtype of None leaves `x` as it is."""
    if isinstance(dtype, DTypeOf):
        return ops.cast_like(x, dtype.x)
    return x if dtype is None else ops.astype(x, np.dtype(dtype))


def zero_of(x: Any) -> Any:
    """One zero of `x`'s dtype. A step whose result serves only for its dtype cannot be fused."""
    return ops.cast_like(0, x)


def at_least(x: Any, rank: int) -> Any:
    """Give `x` leading axes of size 1 up to this rank. A weak number becomes an array."""
    return ops.where(np.ones((1,) * rank, bool), x, x)


def flat(x: Any) -> Any:
    return ops.reshape(x, [-1])


def flat_if_none(x: Any, axis: int | None) -> tuple[Any, int]:
    return (flat(x), 0) if axis is None else (x, axis)


def axis_numbers(x: Any) -> Any:
    return ops.arange(ops.size(ops.shape(x)))
