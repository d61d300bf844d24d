"""Private copies of a column or an index, which are changed only while nothing views them.

A copy maps its file copy-on-write, so all processes share the pages that have not changed.
"""

import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from mmap import PAGESIZE
from time import monotonic
from typing import Generic, TypeVar

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.errors import error

from ...resources.tuning import TUNING
from ..fs.mapping import ALIGNMENT, SourceFile, Stamp, mapped_privately
from ..locks import STATE_LOCK
from ..wal.patch import spread
from .accounting import Account, Charge

T = TypeVar("T")

# Two take turns under steady load. A burst needs more, which go once they are idle so long.
_ALWAYS_KEPT, _MOST_KEPT, _IDLE_SECONDS = 2, 16, 10
# A copy in a scratch file has room for a quarter more.
_SPILLED_SPARE_SHARE = 4


def _mapped_copy(array: Tensor, source: SourceFile | None, spare: int) -> Tensor | None:
    """The contiguous array's bytes, and then so many more."""
    if source and array.nbytes >= TUNING.min_mapped_copy_bytes:
        # A file goes with its version, which a request may outlast.
        with suppress(FileNotFoundError), source.path.open("rb", buffering=0) as file:
            if Stamp.of(file.fileno()) == source.stamp:
                whole = np.frombuffer(mapped_privately(file, spare), np.uint8)
                return whole[source.stamp.size - array.nbytes :]
    return None


class CowArray:
    """A private copy of an array, whose first axis can change. Pages are claimed as they change.

    The methods may move the array, so they give it anew.
    """

    def __init__(
        self, array: Tensor, source: SourceFile | None, account: Account, spare: int | None = None
    ) -> None:
        self.array = array
        self._account = account
        self._charge = Charge(account)
        # For each page of a mapped copy, whether it is claimed. None if all is, or nothing need be.
        self._is_claimed: Tensor | None = None
        spare = array.nbytes if spare is None else spare
        if (memory := _mapped_copy(array, source, spare)) is None:
            self._move(array.nbytes + spare)
        else:
            self._use(memory)
            if account.memory.memory_pool:
                self._is_claimed = np.zeros(len(memory) // PAGESIZE + 2, bool)

    def resize(self, length: int) -> None:
        shape, dtype = (length, *self.array.shape[1:]), self.array.dtype
        nbytes = prod(shape) * dtype.itemsize
        if nbytes > len(self._memory):
            self._move(2 * nbytes, least=nbytes)
        self.array = self._memory[:nbytes].view(dtype).reshape(shape)

    def extend(self, more: Tensor) -> None:
        if len(more):
            length = len(self.array)
            self.resize(length + len(more))
            self.for_writing(length, len(self.array))[length:] = more

    def for_writing(self, starts: Tensor | int, stops: Tensor | int) -> Tensor:
        """The array, in which these ranges of rows may now be written."""
        if self._is_claimed is not None:
            row, offset = self.array[:1].nbytes, self._memory.ctypes.data % PAGESIZE
            firsts = np.atleast_1d(offset + row * starts) // PAGESIZE
            pages = spread(firsts, (offset + row * stops - 1) // PAGESIZE + 1 - firsts)
            if len(fresh := pages[~self._is_claimed[pages]]):
                self._is_claimed[fresh] = True
                self._claim(PAGESIZE * len(np.unique(fresh)))
        return self.array

    def for_writing_anywhere(self, nbytes: int) -> Tensor:
        """The array, of whose pages so many bytes more may now be written."""
        if self._is_claimed is not None:
            self._claim(min(nbytes, len(self._memory) - self._charge.claimed))
        return self.array

    def _claim(self, nbytes: int) -> None:
        if not self._charge.try_reserve(nbytes):
            try:
                self._spill(self.array.nbytes)
            except OSError as cause:
                _claim_instead(self._charge, nbytes, cause)

    def _move(self, nbytes: int, least: int = 0) -> None:
        charge = Charge(self._account)
        if not charge.try_reserve(nbytes):
            try:
                return self._spill(max(least, self.array.nbytes))
            except OSError as cause:
                _claim_instead(charge, nbytes, cause)
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        return self._copy_to(memory[-memory.ctypes.data % ALIGNMENT :][:nbytes], charge)

    def _spill(self, nbytes: int) -> None:
        charge = Charge(self._account)
        self._copy_to(charge.scratch(nbytes + nbytes // _SPILLED_SPARE_SHARE + PAGESIZE), charge)

    def _copy_to(self, memory: Tensor, charge: Charge) -> None:
        memory[: self.array.nbytes] = self.array.reshape(-1).view(np.uint8)
        self._use(memory)
        self._charge, self._is_claimed = charge, None

    def _use(self, memory: Tensor) -> None:
        self._memory = memory
        self.array = memory[: self.array.nbytes].view(self.array.dtype).reshape(self.array.shape)


def _claim_instead(charge: Charge, nbytes: int, cause: OSError) -> None:
    """For when the data folder is read-only or full."""
    if not charge.try_reserve(nbytes, is_last_resort=True):
        raise error(
            "overloaded",
            "the table's changes since its last compaction fit neither in max_memory_bytes nor in "
            f"the data folder ({cause.strerror}); raise that limit, or make room there",
        )


class Pin:
    """Lives for as long as any view that it has given, or any view of such a view."""

    def __init__(self, contents: object) -> None:
        self._contents = contents  # Their memory stays claimed for as long.

    def view(self, array: Tensor) -> Tensor:
        """A read-only view of a contiguous array."""
        # Over a memoryview, as a mapped file is, since only then does a GPU keep its upload.
        return np.frombuffer(np.asarray(_Lent(array, self)).data, array.dtype).reshape(array.shape)


class _Lent:
    def __init__(self, array: Tensor, lease: Pin) -> None:
        self._kept = array, lease
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (array.nbytes,),
            "data": (array.ctypes.data, True),
        }


@dataclass(eq=False)
class Buffer(Generic[T]):
    contents: T
    # How many of its column's patches it has had, and the rows that the column then had.
    patches: int
    rows: int
    lease: weakref.ref[Pin] | None = None
    lent_at: float = field(default_factory=monotonic)

    @property
    def is_free(self) -> bool:
        return self.lease is None or self.lease() is None


class BufferSet(Generic[T]):
    """A copy is taken out while it changes, so a change that fails halfway is never seen."""

    def __init__(self) -> None:
        self._copies: list[Buffer[T]] = []

    def nearest(self, patches: int, *, may_be_later: bool) -> Buffer[T] | None:
        free = [c for c in self._copies if c.is_free and (may_be_later or c.patches <= patches)]
        return min(free, key=lambda copy: abs(copy.patches - patches), default=None)

    def lent(self, patches: int) -> tuple[Buffer[T], Pin] | None:
        """One that is in use after just so many patches, and so can be shared."""
        for copy in self._copies:
            if copy.patches == patches and copy.lease and (lease := copy.lease()):
                return copy, lease
        return None

    def take(self, copy: Buffer[T]) -> None:
        with STATE_LOCK:
            self._copies = [each for each in self._copies if each is not copy]

    def drop_idle(self) -> None:
        with STATE_LOCK:
            before = self._copies
            self._copies = [each for each in before if not each.is_free]
        del before  # Unmapping takes time, so it happens outside the lock.

    def lend(self, copy: Buffer[T]) -> Pin:
        lease, now = Pin(copy.contents), monotonic()
        copy.lease, copy.lent_at = weakref.ref(lease), now
        with STATE_LOCK:
            before = self._copies
            self._copies = [
                each
                for place, each in enumerate([copy, *before][:_MOST_KEPT])
                if place < _ALWAYS_KEPT or now - each.lent_at < _IDLE_SECONDS
            ]
        return lease
