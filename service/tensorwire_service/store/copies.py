"""Private copies of a column or an index, which are changed only while nothing views them.

A copy maps its file copy-on-write, so all processes share the pages that have not changed.
"""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from time import monotonic
from typing import Generic, TypeVar

import numpy as np

from tensorwire._core.dtypes import Tensor

from .index_file import ALIGNMENT
from .mapping import Source, Stamp, mapped_privately

T = TypeVar("T")

# Less than this is copied sooner than mapped.
_SMALLEST_MAPPED = 64 << 10
# Two take turns under steady load. A burst needs more, which go once they are idle so long.
_ALWAYS_KEPT, _MOST_KEPT, _IDLE_SECONDS = 2, 16, 10


def private_bytes(array: Tensor, source: Source | None, spare: int = 0) -> Tensor:
    """The contiguous array's bytes, and then so many more."""
    if source and array.nbytes >= _SMALLEST_MAPPED:
        # A file goes with its version, which a request may outlast.
        with suppress(FileNotFoundError), source.path.open("rb", buffering=0) as file:
            if Stamp.of(file.fileno()) == source.stamp:
                whole = np.frombuffer(mapped_privately(file, spare), np.uint8)
                return whole[source.stamp.size - array.nbytes :]
    memory = np.empty(array.nbytes + spare + ALIGNMENT, np.uint8)
    memory = memory[-memory.ctypes.data % ALIGNMENT :][: array.nbytes + spare]
    memory[: array.nbytes] = array.reshape(-1).view(np.uint8)
    return memory


class Growing:
    """A private copy of an array, whose first axis can change."""

    def __init__(self, array: Tensor, source: Source | None = None) -> None:
        self._memory = private_bytes(array, source, spare=array.nbytes)
        self.array: Tensor = self._memory[: array.nbytes].view(array.dtype).reshape(array.shape)

    def resize(self, length: int) -> Tensor:
        shape, dtype = (length, *self.array.shape[1:]), self.array.dtype
        nbytes = prod(shape) * dtype.itemsize
        if nbytes > len(self._memory):
            self._memory = private_bytes(self.array, None, spare=nbytes)
        self.array = self._memory[:nbytes].view(dtype).reshape(shape)
        return self.array

    def extend(self, more: Tensor) -> None:
        length = len(self.array)
        self.resize(length + len(more))[length:] = more


class Lease:
    """Lives for as long as any view that it has given, or any view of such a view."""

    def view(self, array: Tensor) -> Tensor:
        """A read-only view of a contiguous array."""
        # Over a memoryview, as a mapped file is, since only then does a GPU keep its upload.
        return np.frombuffer(np.asarray(_Lent(array, self)).data, array.dtype).reshape(array.shape)


class _Lent:
    def __init__(self, array: Tensor, lease: Lease) -> None:
        self._kept = array, lease
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (array.nbytes,),
            "data": (array.ctypes.data, True),
        }


@dataclass(eq=False)
class Copy(Generic[T]):
    contents: T
    # How many of its column's patches it has had, and the rows that the column then had.
    patches: int
    rows: int
    lease: weakref.ref[Lease] | None = None
    lent_at: float = field(default_factory=monotonic)

    @property
    def is_free(self) -> bool:
        return self.lease is None or self.lease() is None


class Copies(Generic[T]):
    """One that is taken is no longer here, so a change that fails halfway is never seen."""

    def __init__(self) -> None:
        self._copies: list[Copy[T]] = []

    def nearest(self, patches: int, *, may_be_later: bool) -> Copy[T] | None:
        free = [c for c in self._copies if c.is_free and (may_be_later or c.patches <= patches)]
        return min(free, key=lambda copy: abs(copy.patches - patches), default=None)

    def lent(self, patches: int) -> tuple[Copy[T], Lease] | None:
        """One that is in use after just so many patches, and so can be shared."""
        for copy in self._copies:
            if copy.patches == patches and copy.lease and (lease := copy.lease()):
                return copy, lease
        return None

    def take(self, copy: Copy[T]) -> None:
        self._copies = [each for each in self._copies if each is not copy]

    def lend(self, copy: Copy[T]) -> Lease:
        lease, now = Lease(), monotonic()
        copy.lease, copy.lent_at = weakref.ref(lease), now
        self._copies = [
            each
            for place, each in enumerate([copy, *self._copies][:_MOST_KEPT])
            if place < _ALWAYS_KEPT or now - each.lent_at < _IDLE_SECONDS
        ]
        return lease
